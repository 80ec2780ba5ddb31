"""`tune`, `serve` and `eval` on a real llama.cpp server, with the official client."""

import json
import re
import subprocess
import sys

import pytest
import real_server
from proxy import Proxy, policy_of, proxy_for
from support import read_jsonl

import thinkshape as ts
from thinkshape.core import thinking

CAP = 16
# Its template opens the thinking. With no cache, llama.cpp's logits do not depend on the calls before.
OPTIONS = ("--chat-template", real_server.THINKING_TEMPLATE, "--no-cache-prompt")
# This model writes stray tags, which `eval` reads in hindsight, as no stream can.
NO_TAGS = {"logit_bias": [["<", False], ["</", False]]}
LOOPING = {"logit_bias": [[" characteristics", 100]]}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with real_server.serving(tmp_path_factory.mktemp("llama"), *OPTIONS) as url:
        yield url


def problems(folder, count, wording="{} + 1?"):
    rows = [
        {"question": wording.format(number), "answer": str(number + 1), "kind": "text"}
        for number in range(count)
    ]
    (path := folder / "problems.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def assert_equal_to_eval(proxy, url, policy, folder, cap=CAP, extra_body=NO_TAGS):
    out, server = folder / "outputs.jsonl", {"extra_body": extra_body}
    ts.evaluate(url, problems(folder, 1), out=out, policy=policy, max_tokens=cap, server=server)
    [row] = read_jsonl(out)
    parts = thinking.split(row["completion"], row["thinking_open"])
    asked = {"messages": [{"role": "user", "content": row["question"]}], "max_tokens": cap, "temperature": 0}
    for stream in (True, False):
        got = proxy.ask(stream, **asked, extra_body=extra_body)
        assert (got.content, got.finish_reason) == (parts.reply or "", row["finish_reason"])
        assert got.tokens == row["tokens"] + row["discarded_tokens"]
        # A stream has also shown the thinking that was given up.
        assert got.thinking.startswith(parts.thinking) if stream else got.thinking == parts.thinking
    return row | {"reply": parts.reply}


def test_what_tune_chose_is_served_by_the_command(url, tmp_path):
    candidate = "early-exit:every=3,confidence=0,repeats=1,reply=forced"
    options = {"margin": 80, "hard_cap": True, "candidate": candidate, "concurrency": 1}
    long = problems(tmp_path, 12, "Explain {} + 1.")
    tuned = ts.tune(url, long, out=tmp_path / "tuned", max_tokens=2 * CAP, **options)
    assert tuned.chosen == {"all": "early-exit"}, tuned.sentence
    command = [sys.executable, "-m", "thinkshape", "serve", url, "--policy", tuned.policy, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            proxy = Proxy(re.search(r" at (\S+)/v1 ", process.stderr.readline())[1])
            assert assert_equal_to_eval(proxy, url, tuned.policy, tmp_path)["reply"]
            assert "SmolLM2" in proxy.client.models.list().data[0].id
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("name", "settings", "calls"),
    [
        ("no-thinking", {}, 1),
        ("concise", {}, 1),
        ("draft-first", {"confidence": 0.01}, 1),
        ("draft-first", {"tokens": 1}, 2),
        ("early-exit", {"every": 3, "confidence": 0, "repeats": 1}, 3),
        ("thinking-budget", {"tokens": 3}, 2),
        ("loop-stop", {}, 2),
    ],
)
def test_each_decoding_answers_as_in_eval(url, tmp_path, name, settings, calls):
    policy, path = policy_of(name, **settings), tmp_path / "policy.yaml"
    path.write_text(policy.text())
    loop = {"cap": 56, "extra_body": LOOPING} if name == "loop-stop" else {}
    with proxy_for(url, policy) as proxy:
        row = assert_equal_to_eval(proxy, url, path, tmp_path, **loop)
    assert row.get("calls", 1) == calls
