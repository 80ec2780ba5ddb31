import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import public_file, read_jsonl

import thinkshape as ts
from thinkshape.core.loops import PHRASE_WORDS, is_looping, loop_start
from thinkshape.decoding.interventions import InitialTruncation, RepetitionElimination
from thinkshape.methods import prompt_for
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.local import LocalModel

CIRCLE = " ".join(f"again{n}" for n in range(20))
FRESH = " ".join(f"word{n}" for n in range(500))


def test_every_real_loop_is_cut_to_a_beginning_that_does_not_loop():
    rows = read_jsonl(public_file("traces/overflow_loops.jsonl.gz"))
    assert len(rows) == 62
    for row in rows:
        kept = RepetitionElimination().cut(ts.Completion(row["response"]), None)
        assert row["response"].startswith(kept) and 0 < len(kept) < len(row["response"])
        assert not is_looping(kept)


def test_finished_traces_seldom_count_as_loops():
    rows = read_jsonl(public_file("traces/math_gsm8k_traces.jsonl.gz"))
    assert len(rows) == 216 and sum(is_looping(row["response"]) for row in rows) <= 2


@given(st.integers(0, 40), st.integers(1, 40), st.sampled_from([" ", "\n", " \t", "\u00a0", "\x1c"]))
def test_the_cut_is_where_the_second_turn_begins(lead, period, space):
    circle = [f"c{n}" for n in range(period)]
    once = space.join([*(f"w{n}" for n in range(lead)), *circle]) + space
    assert loop_start(once + space.join(circle * (8 + PHRASE_WORDS))) == len(once)


def test_a_phrase_must_recur_often_enough():
    assert loop_start(f"{CIRCLE} " * 7) is None and loop_start(f"{CIRCLE} " * 7, min_repeats=7)
    assert loop_start(f"{FRESH} {FRESH} " + f"{CIRCLE} " * 8) > 2 * len(FRESH)


@pytest.fixture
def evaluate(cli, fake_server, tmp_path):
    """The first call writes `first`, and a continuation writes `then`."""

    def run(first, decoding, *options, then=" So it is 4.\n</think>\n\\boxed{4}"):
        fake_server.reply = lambda body: then if "prompt" in body else first
        (tmp_path / "one.csv").write_text("question,answer\nTwo and two?,4\n")
        arguments = [
            "--on",
            "one.csv",
            "--max-tokens",
            201,
            "--decoding",
            decoding,
            "--out",
            "o.jsonl",
            "--json",
        ]
        status, out, err = cli("eval", fake_server.url, *arguments, *options)
        assert status == 0, err
        return json.loads(out), read_jsonl(tmp_path / "o.jsonl")[0]

    return run


@pytest.mark.parametrize("kind", ["llama.cpp", "vllm"])
def test_initial_truncation_drops_a_fifth_and_bills_it(evaluate, fake_server, cli, kind):
    fake_server.kind = kind
    result, output = evaluate(f"<think>\n{FRESH}", "initial-truncation")
    first, second = fake_server.answered
    assert "Two and two?" in second["prompt"] and second["temperature"] == first["temperature"] == 0
    assert second["prompt"].split("<think>")[1].split() == FRESH.split()[40:200]
    assert (result["accuracy"], result["overflows"], result["decoding"]) == (1, 0, "initial-truncation")
    assert (result["discarded_tokens"], output["tokens"]) == (40, 161 + 7)
    scored = json.loads(cli("score", "o.jsonl", "--json")[1])
    assert all(scored[key] == result[key] for key in {"discarded_tokens", *(scored.keys() & result.keys())})


def test_repetition_elimination_keeps_one_turn_and_leaves_greedy_decoding(evaluate, fake_server):
    result, output = evaluate("<think>\nTo begin: " + f"{CIRCLE} " * 30, "repetition-elimination")
    assert output["completion"] == f"<think>\nTo begin: {CIRCLE} So it is 4.\n</think>\n\\boxed{{4}}"
    assert (result["accuracy"], result["loops"], result["discarded_tokens"]) == (1, 0, 201 - 23)
    assert fake_server.answered[1]["temperature"] == 0.6


@pytest.mark.parametrize(
    ("first", "decoding"),
    [
        ("<think>\n" + f"{CIRCLE} " * 9 + "</think>\\boxed{4}", "repetition-elimination"),
        ("<think>\nShort.</think>\\boxed{4}", "initial-truncation"),
        (f"<think>\n{FRESH}", "repetition-elimination"),
    ],
    ids=["a loop that ended", "finished", "an overflow with no loop"],
)
def test_other_generations_are_left_alone(evaluate, fake_server, first, decoding):
    result, _ = evaluate(first, decoding)
    assert len(fake_server.answered) == 1 and result["discarded_tokens"] == 0


def test_every_token_of_several_continuations_is_billed(evaluate, fake_server):
    options = ["--decoding-set", "continuations=3", "--decoding-set", "share=0.5"]
    result, output = evaluate(f"<think>\n{FRESH}", "initial-truncation", *options, then=f" {FRESH}")
    assert output["tokens"] + output["discarded_tokens"] == result["usage"]["completion_tokens"] == 4 * 201
    assert output["prompt_tokens"] == result["usage"]["prompt_tokens"] and result["overflows"] == 1


def test_a_server_that_cannot_continue_says_so_before_any_call(cli, fake_server):
    fake_server.kind = "hosted"
    status, _, err = cli("eval", fake_server.url, "--on", "generated", "--decoding", "initial-truncation")
    assert status == 2 and "cannot continue" in err and not fake_server.requests


def test_a_local_model_goes_on_from_its_cut_thinking(trained_run):
    model = LocalModel(Checkpoint(trained_run.model, "float32"))
    request = prompt_for(ts.GraphMethod(), None).request(ts.load_problems("generated", limit=1)[0], 22)
    (first,) = model.generate([request])
    result = InitialTruncation().decode(request, model, model)
    kept = InitialTruncation().cut(first, model)
    (more,) = model.generate([ts.Request(request.messages, 22, prefix=kept)])
    assert first.finish_reason == "length" and kept.startswith("<think>\n") and first.text.endswith(kept[8:])
    assert result.text == kept + more.text and result.discarded_tokens == 4
    assert result.tokens + result.discarded_tokens == first.tokens + more.tokens


def test_a_small_context_gets_the_room_that_the_cut_made(tiny_model):
    model = LocalModel(Checkpoint(tiny_model, "float32"))
    request = ts.Request([{"role": "user", "content": "Why?"}], 400)

    class Rambling:
        """The real model's limits, with a first text that is sure to overflow."""

        def generate(self, requests):
            if requests[0].prefix:
                return model.generate(requests)
            return [ts.Completion(" has" * 400, tokens=400, finish_reason="length")]

    result = InitialTruncation().decode(request, Rambling(), model)
    assert 78 <= result.discarded_tokens <= 82 and 400 < result.tokens < model.checkpoint.context_length
