"""The commands and recipes, against a server that fails on demand."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
from fake_server import FakeServer, prompt_of
from support import read_jsonl

import thinkshape as ts

PROBLEMS = [
    {
        "id": f"p{n}",
        "question": f"A crate holds {n} bags of 7 pears. Ann adds 13. How many?",
        "answer": 7 * n + 13,
    }
    for n in range(14, 26)
]


def trace(n):
    working = f"The bags hold {n} * 7 = {7 * n}. With Ann's, {7 * n} + 13 = {7 * n + 13}."
    doubt = f"So it is {7 * n + 13}. Wait, let me look again. Yes."
    return f"<think>\n{working} {doubt}\n</think>\n\\boxed{{{7 * n + 13}}}"


def expert(body):
    """Solves the problems, and answers both teachers' calls."""
    prompt = prompt_of(body)
    n = int(re.search(r"holds (\d+) bags", prompt)[1])
    wanted = body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
    steps = [f"in bags: {n} * 7 = {7 * n}", f"all pears: {7 * n} + 13 = {7 * n + 13}"]
    if "nodes" in wanted:
        return json.dumps({"nodes": [{"id": i, "content": s} for i, s in zip("AB", steps, strict=True)]})
    if "edges" in wanted:
        return json.dumps({"edges": [{"source": "A", "target": "B"}]})
    return trace(n)


@pytest.fixture
def server(fake_server, tmp_path):
    fake_server.reply = expert
    for name, rows in {
        "bare": PROBLEMS,
        "traced": [row | {"trace": trace(int(row["id"][1:]))} for row in PROBLEMS],
    }.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return fake_server


def annotating(server, *more, file="traced.jsonl"):
    return [
        "annotate",
        file,
        "--method",
        "graph",
        "--teacher",
        server.url,
        "--out",
        "rows.jsonl",
        "--json",
        *more,
    ]


def asked_twice(server):
    prompts = [json.dumps(body, sort_keys=True) for body in server.answered]
    return len(prompts) - len(set(prompts))


def test_eval_survives_faults_and_keeps_to_its_concurrency(cli, server, tmp_path):
    server.faults += [429, 500, "timeout", "html", "broken json", "drop", "no choices"]
    server.delay = 0.05
    options = ["--concurrency", 3, "--server", "timeout=1", "--json"]
    status, out, _ = cli("eval", server.url, "--on", "bare.jsonl", *options)
    result = json.loads(out)
    assert (status, result["n"], result["accuracy"], result["tokens_estimated"]) == (0, 12, 1, False)
    assert result["thinking_tokens"] > result["reply_tokens"] > 0 and result["usage"]["calls"] == 12
    assert [row["id"] for row in read_jsonl(tmp_path / result["outputs"])] == [row["id"] for row in PROBLEMS]
    assert len(server.answered) == 12 and 3 <= server.peak <= 4  # The one that timed out is still held.


@pytest.mark.parametrize("command", [["eval", "--on"], ["annotate", "--method", "graph", "--out", "r.jsonl"]])
def test_a_refusal_of_one_request_names_its_problem(cli, server, command):
    server.faults += [(400, {"error": {"message": "Bad characters"}})]
    where = (
        ["traced.jsonl", server.url] if command[0] == "eval" else ["traced.jsonl", "--teacher", server.url]
    )
    status, _, err = cli(*command, *where, "--concurrency", 1)
    assert status == 2 and "problem p14" in err and "Bad characters" in err


def test_ask_shows_a_served_models_thinking(cli, server):
    status, out, _ = cli("ask", server.url, PROBLEMS[0]["question"])
    assert status == 0 and re.search(r"Thinking\nThe bags hold.*\nReply\n\\boxed\{111\}", out)


@pytest.mark.parametrize("command", ["eval", "annotate"])
def test_a_server_that_goes_down_costs_nothing_twice(cli, server, command):
    arguments = (
        annotating(server) if command == "annotate" else ["eval", server.url, "--on", "bare.jsonl", "--json"]
    )
    server.faults += [None] * 5 + [500] * 100
    status, _, err = cli(*arguments, "--server", "retries=1", "--concurrency", 2)
    assert status == 2 and server.url in err and len(server.answered) == 5
    server.faults.clear()
    assert cli(*arguments)[0] == 0
    assert len(server.answered) == (24 if command == "annotate" else 12) and not asked_twice(server)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_job_goes_on(cli, server, tmp_path, how):
    server.delay = 0.2
    command = [sys.executable, "-m", "thinkshape", *annotating(server, "--concurrency", "2")]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job inherits ignoring it.
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL, preexec_fn=heed) as job:
        while len(server.requests) < 7 and job.poll() is None:
            time.sleep(0.01)
        job.send_signal(how)
    assert job.returncode and len(server.answered) < 24
    server.delay = 0
    assert json.loads(cli(*annotating(server))[1])["kept"] == 12
    # Only a kill loses the calls that are in flight.
    assert asked_twice(server) <= (2 if how == signal.SIGKILL else 0)


def test_more_rows_pay_only_for_the_new_ones(cli, server):
    cli(*annotating(server, "--limit", 4))
    estimate = json.loads(cli(*annotating(server, "--dry-run"))[1])
    summary = json.loads(cli(*annotating(server))[1])
    assert estimate["calls"] == summary["usage"]["calls"] == 16 and len(server.answered) == 24


def test_a_dry_run_calls_nothing_writes_nothing_and_bounds_the_cost(cli, server, tmp_path):
    before = set(tmp_path.iterdir())
    estimate = json.loads(cli(*annotating(server, "--dry-run"))[1])
    evaluation = json.loads(
        cli("eval", server.url, "--on", "bare.jsonl", "--max-tokens", 50, "--dry-run", "--json")[1]
    )
    assert "No call was made" in cli("eval", server.url, "--on", "bare.jsonl", "--dry-run")[1]
    assert not server.calls and set(tmp_path.iterdir()) == before
    assert (evaluation["calls"], evaluation["max_completion_tokens"]) == (12, 600)
    usage = json.loads(cli(*annotating(server))[1])["usage"]
    assert (estimate["calls"], estimate["max_calls"]) == (usage["calls"], 2 * usage["calls"])
    assert usage["completion_tokens"] <= estimate["max_completion_tokens"]
    assert 0.5 < estimate["prompt_tokens"] / usage["prompt_tokens"] < 2.5


def test_a_budget_stops_cleanly_and_is_never_passed(cli, server, tmp_path):
    status, out, err = cli(*annotating(server, "--token-budget", 2500, "--concurrency", 4))
    summary = json.loads(out)
    assert status == 3 and "token budget of 2,500" in err
    assert 0 < summary["usage"]["prompt_tokens"] + summary["usage"]["completion_tokens"] <= 2500
    assert 0 < summary["kept"] == len(read_jsonl(tmp_path / "rows.jsonl")) == 12 - summary["pending"] < 12
    assert json.loads(cli(*annotating(server))[1])["kept"] == 12 and not asked_twice(server)


def test_an_evaluation_that_is_stopped_reports_no_accuracy(cli, server):
    status, out, _ = cli("eval", server.url, "--on", "bare.jsonl", "--max-tokens", 60, "--token-budget", 400)
    assert (status, out) == (3, "") and 0 < len(server.answered) < 12


def test_edges_go_to_the_second_teacher_with_its_own_settings(cli, server):
    with FakeServer(expert, kind="hosted") as second:
        options = ["--edge-teacher", second.url, "--teacher-max-tokens", 777, "--teacher-thinking"]
        assert json.loads(cli(*annotating(server, *options))[1])["kept"] == 12
    for each, key in ((server, "nodes"), (second, "edges")):
        assert len(each.answered) == 12
        for body in each.answered:
            assert key in body["response_format"]["json_schema"]["schema"]["properties"]
            assert body["max_tokens"] == 777 and "chat_template_kwargs" not in body


def test_one_trace_that_is_too_long_is_rejected_alone(cli, server, tmp_path):
    long = {"question": PROBLEMS[0]["question"], "answer": 111, "trace": "Hm. " * 3000 + trace(14)}
    with (tmp_path / "traced.jsonl").open("a") as file:
        file.write(json.dumps(long))
    server.context = 2000
    summary = json.loads(cli(*annotating(server))[1])
    assert (summary["kept"], summary["rejected"]) == (12, {"too long for the teacher": 1})


def test_missing_traces_are_sampled_until_one_is_right(cli, server, tmp_path):
    tries = {}

    def shaky(body):
        n = int(re.search(r"holds (\d+) bags", prompt_of(body))[1])
        tries[n] = tries.get(n, 0) + 1
        return trace(n if tries[n] > n - 22 else 1)  # 23 needs two tries, 24 three, and 25 four.

    server.reply = shaky
    arguments = [
        "annotate",
        "bare.jsonl",
        "--method",
        "diversity",
        "--traces-from",
        server.url,
        "--samples",
        3,
    ]
    summary = json.loads(cli(*arguments, "--out", "rows.jsonl", "--json")[1])
    assert (summary["kept"], summary["rejected"]) == (11, {"no right sample": 1})
    assert [tries[n] for n in (22, 23, 24, 25)] == [1, 2, 3, 3]
    assert len({body["seed"] for body in server.answered}) == len(server.answered)
    assert "\\possibleAnswer{111}" in read_jsonl(tmp_path / "rows.jsonl")[0]["messages"][-1]["content"]


def test_a_model_teacher_samples_missing_traces_itself(cli, server):
    estimate = json.loads(cli(*annotating(server, "--dry-run", file="bare.jsonl"))[1])
    assert json.loads(cli(*annotating(server, file="bare.jsonl"))[1])["kept"] == 12
    assert estimate["calls"] == len(server.answered) == 36


def test_a_recipe_evaluates_a_server_without_torch_and_saves_no_key(server, tmp_path):
    server.key = "sk-a-secret-of-the-test"
    recipe = {
        "model": f"fake-model@{server.url}",
        "method": "plain",
        "data": {"test": "bare.jsonl"},
        "server": {"api_key_env": "OUR_KEY"},
        "evaluate": {"decodings": ["standard", "initial-truncation"]},
    }
    script = f"import sys, thinkshape\nthinkshape.run({recipe}, 'run')\nassert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"OUR_KEY": server.key}, check=True
    )
    results = json.loads((tmp_path / "run/results.json").read_text())["results"]
    assert [(row["decoding"], row["accuracy"]) for row in results] == [
        ("standard", 1),
        ("initial-truncation", 1),
    ]
    assert len(server.answered) == 12  # The decodings share their first calls.
    assert not any(server.key in path.read_text() for path in (tmp_path / "run").rglob("*") if path.is_file())


def test_a_recipes_teacher_is_estimated_budgeted_and_not_paid_twice(server, tiny_model, tmp_path):
    data = {"train": {"source": str(tmp_path / "traced.jsonl"), "limit": 8}}
    recipe = {"model": str(tiny_model), "method": "graph", "teacher": server.url, "data": data, "sft": {}}
    out = tmp_path / "run"
    assert ts.run(recipe, out, dry_run=True).estimates["annotate"]["calls"] == 16 and not server.requests
    with pytest.raises(ts.UserError, match="token budget"):
        ts.run(recipe, out, overrides={"token_budget": 2000}, until="annotate")
    assert server.answered and not list(out.rglob("done.json"))
    ts.run(recipe, out, until="annotate")
    result = ts.run(out, overrides={"data.train.limit": 12, "server.concurrency": 1}, until="annotate")
    assert len(read_jsonl(out / result.stages[0]["folder"] / "rows.jsonl")) == 12
    assert len(server.answered) == 24


def test_a_method_of_ones_own_gets_the_teacher(cli, server, tmp_path):
    (tmp_path / "own.py").write_text(
        "import thinkshape as ts\nclass Asks(ts.PlainMethod):\n    def annotate(self, problem, teacher):\n"
        "        request = ts.Request([{'role': 'user', 'content': problem.question}], max_tokens=99)\n"
        "        return teacher.generate([request, request])[1].text\n"
    )
    arguments = annotating(server, "--method", "own.py:Asks")
    assert json.loads(cli(*arguments)[1])["kept"] == len(server.answered) == 12


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--server", "timeot=3"], "`timeout`"),
        (["--decoding", "initial-truncaton"], "`initial-truncation`"),
        (["--decoding", "initial-truncation", "--decoding-set", "share=2"], "`share` is 2"),
        (["--server", "extra_body.max_tokens=3000"], "budgets would not see"),
        (["--out", "bare.jsonl/outputs.jsonl"], "Cannot write"),
    ],
)
def test_a_mistake_is_found_before_any_call_is_paid(cli, server, arguments, expected):
    status, _, err = cli("eval", server.url, "--on", "bare.jsonl", *arguments)
    assert status == 2 and expected in err and not server.requests


def test_a_finished_run_needs_its_server_no_more(server, tmp_path):
    recipe = {"model": server.url, "method": "plain", "data": {"test": str(tmp_path / "bare.jsonl")}}
    recipe |= {"server": {"retries": 0}, "evaluate": {"decodings": ["standard", "initial-truncation"]}}
    estimates = ts.run(recipe, tmp_path / "run", dry_run=True).estimates.values()
    first = ts.run(recipe, tmp_path / "run")
    assert sum(estimate["calls"] for estimate in estimates) == first.usage["calls"] == 12
    server.close()
    assert ts.run(recipe, tmp_path / "run").results == first.results


def test_traces_that_are_replaced_are_not_called_missing(server, tiny_model, tmp_path, capsys):
    recipe = {"model": str(tiny_model), "method": "plain", "data": {"train": str(tmp_path / "bare.jsonl")}}
    recipe |= {"traces": {"model": server.url, "replace": True}, "sft": {}}
    ts.run(recipe, tmp_path / "run", until="annotate")
    assert len(server.requests) == 12 and "no trace" not in capsys.readouterr().err


def test_a_stop_while_sampling_keeps_the_rows_that_are_done(cli, server, tmp_path):
    arguments = [
        "annotate",
        "bare.jsonl",
        "--method",
        "plain",
        "--traces-from",
        server.url,
        "--out",
        "r.jsonl",
    ]
    assert "6 of 6 problems have no trace" in cli(*arguments, "--limit", 6)[2]
    status, out, _ = cli(*arguments, "--token-budget", 200, "--json")
    assert (status, json.loads(out)["pending"], len(read_jsonl(tmp_path / "r.jsonl"))) == (3, 6, 6)


def test_an_evaluation_leaves_the_saved_calls_of_another(cli, server):
    plain = ["eval", server.url, "--on", "bare.jsonl", "--max-tokens", 60]
    other = [*plain, "--server", "extra_body.top_p=0.5"]
    assert [cli(*arguments)[0] for arguments in ([*other, "--token-budget", 400], plain, other)] == [3, 0, 0]
    assert len(server.answered) == 24


@pytest.mark.parametrize("file", ["bare.jsonl", "traced.jsonl"])
def test_a_row_that_a_content_policy_refuses_is_rejected_alone(cli, server, file):
    server.faults += [(400, {"error": {"message": "Flagged by the content filter"}})]
    summary = json.loads(cli(*annotating(server, file=file))[1])
    assert (summary["kept"], summary["rejected"]) == (11, {"refused by the server": 1})


def test_each_server_gets_its_own_key_alone(cli, server, monkeypatch):
    server.key = "the-first-key"
    monkeypatch.setenv("FIRST_KEY", server.key)
    monkeypatch.setenv("SECOND_KEY", "the-second-key")
    with FakeServer(expert) as sampler, FakeServer(expert) as edges:
        edges.key = "the-second-key"
        options = ["--server", "api_key_env=FIRST_KEY", "--traces-from", sampler.url]
        options += ["--edge-teacher", edges.url, "--edge-server", "api_key_env=SECOND_KEY"]
        assert json.loads(cli(*annotating(server, *options, file="bare.jsonl"))[1])["kept"] == 12
    assert not any("-key" in headers["Authorization"] for _, headers in sampler.calls)


def test_one_refused_schema_does_not_switch_off_the_others(cli, server):
    server.faults += [None, *[(400, {"error": {"message": "Invalid schema for response_format"}})] * 2]
    cli(*annotating(server, "--concurrency", 1, "--limit", 2))
    assert server.answered[-1]["response_format"]["json_schema"]["strict"]


def test_equal_requests_are_paid_once_and_empty_replies_are_pointed_out(cli, server, tmp_path):
    (tmp_path / "same.csv").write_text("question,answer\n" + "Why?,1\n" * 8)
    server.reply, server.delay = lambda body: {"role": "assistant", "content": None}, 0.1
    assert "8 output(s) have an empty reply" in cli("eval", server.url, "--on", "same.csv")[1]
    assert len(server.answered) == 1
