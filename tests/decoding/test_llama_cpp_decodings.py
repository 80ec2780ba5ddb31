"""A control and a search through a real llama.cpp server."""

import json

import pytest
from support import read_jsonl


@pytest.fixture
def evaluate(cli, llama_server, tmp_path):
    def run(decoding, setting):
        arguments = ["--on", "generated", "--limit", 1, "--max-tokens", 16, "--out", "o.jsonl", "--json"]
        status, out, err = cli(
            "eval", llama_server, *arguments, "--decoding", decoding, "--decoding-set", setting
        )
        assert status == 0, err
        usage, (output,) = json.loads(out)["usage"], read_jsonl(tmp_path / "o.jsonl")
        assert output["tokens"] + output["discarded_tokens"] == usage["completion_tokens"]
        assert output["prompt_tokens"] == usage["prompt_tokens"]
        return usage["calls"], output

    return run


def test_a_budget_forces_the_reply(evaluate):
    calls, output = evaluate("thinking-budget", "tokens=6")
    assert (calls, output["thinking_tokens"]) == (2, 6) and 6 < output["tokens"] <= 16
    assert "</think>\nThe final answer is" in output["completion"]


def test_a_graph_of_thoughts_solves_scores_and_merges(evaluate):
    calls, output = evaluate("graph-of-thoughts", "solutions=2")
    assert calls == 5 and output["completion"].startswith("<think>\nSolution") and output["discarded_tokens"]
