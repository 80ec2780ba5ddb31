import json
import subprocess
import sys

import pytest
import tiny
from support import public_file, read_jsonl

import thinkshape as ts
from thinkshape.cli.display import show_completion
from thinkshape.runs.loading import builtin_recipes, load_recipe


def test_the_light_commands_load_no_engine(tmp_path):
    script = """
import sys, thinkshape
from thinkshape.cli.main import app
app("annotate generated --limit 3 --method graph --out rows.jsonl".split(), standalone_mode=False)
app("score rows.jsonl --method graph".split(), standalone_mode=False)
print("loaded:", [name for name in ("torch", "transformers", "trl", "datasets") if name in sys.modules])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "100.0%" in done.stdout and "loaded: []" in done.stdout


@pytest.mark.parametrize("name", builtin_recipes())
def test_init_writes_each_recipe(cli, name):
    assert name in cli("init")[1]
    assert cli("init", name)[0] == 0
    assert load_recipe(f"{name}.yaml") == load_recipe(name)


def test_a_run_ends_with_a_table_and_an_example(cli, trained_run):
    status, out, err = cli("run", trained_run.folder)
    assert status == 0 and "done already" in err
    assert all(
        part in out for part in ("accuracy", "base", "sft", "grpo", "Thinking", "what it finds", "Reply")
    )


def test_json_is_all_that_a_training_run_prints(cli, tiny_model, tmp_path):
    (tmp_path / "tiny.yaml").write_text(json.dumps(tiny.recipe(tiny_model)))
    status, out, err = cli(
        "run", "tiny.yaml", "--json", "--set", "sft.max_tokens=130", "--set", "sft.overlong=drop"
    )
    assert status == 0 and json.loads(out)["folder"] == "runs/tiny"
    assert "over-long example" in err


def test_eval_ask_and_score_agree_with_the_run(cli, trained_run, tmp_path):
    expected = trained_run.results[-1]
    outputs = read_jsonl(trained_run.folder / expected["outputs"])
    options = ["--max-tokens", 100, "--precision", "float32", "--json"]

    result = json.loads(cli("eval", trained_run.folder, "--on", "generated", "--limit", 12, *options)[1])
    assert read_jsonl(tmp_path / result["outputs"]) == outputs

    asked = json.loads(cli("ask", trained_run.model, outputs[0]["question"], *options)[1])
    assert asked["text"] == outputs[0]["completion"] and asked["thinking"].startswith("graph TD")

    scored = json.loads(
        cli("score", result["outputs"], "--method", "graph", "--out", "again.jsonl", "--json")[1]
    )
    totals = scored.keys() & expected.keys()  # The rest of `score` says where the tokens go.
    assert {"n", "accuracy", "thinking_tokens", "reply_tokens", "overflows", "loops"} <= totals
    assert {key: scored[key] for key in totals} == {key: expected[key] for key in totals}
    assert read_jsonl(tmp_path / "again.jsonl") == outputs


def test_annotate_writes_rows_and_reasons(cli, tmp_path):
    (tmp_path / "in.csv").write_text(
        "question,answer,solution\n"
        "4 bags of 6 and 3 more?,27,In bags: 4 * 6 = 24. All: 24 + 3 = 27.\n"
        "4 bags of 6?,25,In bags: 4 * 6 = 25.\n"
    )
    summary = json.loads(cli("annotate", "in.csv", "--method", "graph", "--out", "rows.jsonl", "--json")[1])
    (kept,), (rejected,) = read_jsonl(tmp_path / "rows.jsonl"), read_jsonl(tmp_path / "rows.rejected.jsonl")
    assert summary == {"read": 2, "kept": 1, "rejected": {rejected["reason"]: 1}}
    assert [message["role"] for message in kept["messages"]] == ["system", "user", "assistant"]
    (again,) = ts.load_problems(tmp_path / "rows.jsonl")
    assert ts.GraphMethod().annotate(again) == kept["messages"][-1]["content"]


def test_score_counts_cut_offs_runaways_and_missing_references(cli, tmp_path):
    rows = [
        {"answer": "4", "response": "two twos</think>\\boxed{4}"},
        {"answer": "4", "response": "perhaps \\boxed{4}, but"},
        {"answer": "4", "response": "</think>\\boxed{9^{9^{9^{9}}} - 9^{9^{9}}}"},
        {"answer": None, "response": "</think>" + "one more time and " * 50},
    ]
    (tmp_path / "outputs.json").write_text(json.dumps(rows))
    summary = json.loads(cli("score", "outputs.json", "--thinking-open", "--json")[1])
    counts = {key: summary[key] for key in ("n", "ungraded", "overflows", "loops", "timeouts")}
    assert counts == {"n": 4, "ungraded": 1, "overflows": 1, "loops": 1, "timeouts": 1}
    assert summary["accuracy"] == pytest.approx(1 / 3) and summary["tokens_estimated"]
    assert summary["accuracy_interval"] == pytest.approx([0.0615, 0.7923], abs=1e-4)


def test_score_finds_the_real_loops(cli):
    assert json.loads(cli("score", public_file("traces/overflow_loops.jsonl.gz"), "--json")[1])["loops"] >= 60


def test_model_text_is_not_obeyed_by_the_terminal(capsys):
    show_completion("[bold]a[/b] :smile:</think>\x1b[2Jb", thinking_open=True)
    assert capsys.readouterr().out.splitlines() == ["Thinking", "[bold]a[/b] :smile:", "Reply", "\\x1b[2Jb"]
