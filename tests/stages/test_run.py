import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from filelock import FileLock
from plain_model import plain_greedy
from safetensors.torch import load_file
from support import read_jsonl

import thinkshape as ts
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.local import LocalModel
from thinkshape.training.callbacks import StepLog

EXAMPLES = Path(__file__).parents[2] / "examples"


def ran(result):
    return [
        stage["stage"].removesuffix(" on generated") for stage in result.stages if stage["status"] == "ran"
    ]


def test_results_follow_from_the_saved_outputs(trained_run):
    saved = json.loads((trained_run.folder / "results.json").read_text())
    assert saved == {"format": 1, "results": trained_run.results, "verdicts": trained_run.verdicts}
    assert [row["model"] for row in saved["results"]] == ["base", "sft", "grpo"]
    for row in saved["results"]:
        outputs = read_jsonl(trained_run.folder / row["outputs"])
        assert row["n"] == len(outputs) == 12
        assert all(output["id"].startswith("test-") for output in outputs)
        assert row["accuracy"] == sum(ts.grade(o["completion"], o["answer"]) for o in outputs) / 12
        assert row["accuracy_interval"][0] <= row["accuracy"] < row["accuracy_interval"][1]
        assert row["thinking_tokens"] + row["reply_tokens"] == pytest.approx(
            sum(o["tokens"] for o in outputs) / 12
        )
        assert {"variant", "benchmark", "decoding", "discarded_tokens", "prompt_tokens"} <= row.keys()
    base, sft, _ = saved["results"]
    assert sft["overflows"] < base["overflows"] and sft["metrics"]["valid_graph"] > 0.5


def test_lora_is_merged_and_plain_transformers_writes_the_same(trained_run):
    before = load_file(trained_run.folder / trained_run.stages[1]["folder"] / "model/model.safetensors")
    after = load_file(trained_run.model / "model.safetensors")
    assert before.keys() == after.keys() and not list(trained_run.model.glob("adapter*"))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "layers.1." in name and "_proj" in name}
    for output in read_jsonl(trained_run.folder / trained_run.results[-1]["outputs"])[:5]:
        assert plain_greedy(trained_run.model, output["question"], 100) == output["completion"]


def test_whoever_can_read_the_run_can_read_its_weights(trained_run):
    modes = {file.stat().st_mode for file in trained_run.model.iterdir()}
    assert modes == {(trained_run.folder / "recipe.yaml").stat().st_mode}


def test_a_second_run_repeats_nothing_even_when_moved(trained_run, tmp_path, monkeypatch):
    moved = shutil.copytree(trained_run.folder, tmp_path / "moved")
    written = {path: path.stat().st_mtime_ns for path in (moved / "stages").rglob("*")}
    monkeypatch.setattr(Checkpoint, "load", lambda *_: pytest.fail("weights were loaded"))

    again = ts.run(moved)

    assert again.folder == moved and again.results == trained_run.results and not ran(again)
    assert written == {path: path.stat().st_mtime_ns for path in (moved / "stages").rglob("*")}


@pytest.mark.parametrize(
    ("change", "pending"),
    [
        ({"evaluate.batch_size": 1, "sft.save_minutes": 1, "grpo.engine.run_name": "other"}, []),
        ({"grpo.beta": 0.5}, ["grpo", "evaluate grpo"]),
        ({"method.reward": "paper"}, ["grpo", "evaluate sft", "evaluate grpo"]),
        ({"sft.epochs": 2}, ["sft", "grpo", "evaluate sft", "evaluate grpo"]),
        ({"evaluate.max_tokens": 9}, ["evaluate base", "evaluate sft", "evaluate grpo"]),
        ({"data.train.seed": 5}, ["annotate", "sft", "grpo", "evaluate sft", "evaluate grpo"]),
    ],
)
def test_a_change_redoes_only_what_depends_on_it(trained_run, change, pending):
    stages = ts.run(trained_run.folder, overrides=change, dry_run=True).stages
    assert [s["stage"].removesuffix(" on generated") for s in stages if s["status"] == "pending"] == pending


def test_edited_data_is_not_served_from_the_store(tiny_model, tmp_path):
    data = tmp_path / "test.csv"
    recipe = tiny.recipe(tiny_model, data={"test": str(data)}, sft=None, grpo=None)
    for answer in "12":
        data.write_text(f"question,answer\nHow many?,{answer}\n")
        result = ts.run(recipe, tmp_path / "run")
        assert read_jsonl(result.folder / result.results[0]["outputs"])[0]["answer"] == answer


def test_until_stops_and_the_next_run_goes_on(tiny_model, tmp_path):
    recipe = tiny.recipe(tiny_model)
    first = ts.run(recipe, tmp_path, until="sft")
    assert ran(first) == ["annotate", "sft"] and first.model.is_dir() and not first.results
    assert ran(ts.run(recipe, tmp_path)) == ["grpo", "evaluate base", "evaluate sft", "evaluate grpo"]
    other = ts.run(recipe, tmp_path, overrides={"seed": 1}, until="annotate")
    assert other.model is None and [row["model"] for row in other.results] == ["base"]


def interrupt(monkeypatch, owner, name, call):
    """Ctrl-C at the given call of a method. Returns the list of calls, which goes on growing."""
    original, calls = getattr(owner, name), []

    def counted(*arguments, **named):
        calls.append(arguments)
        if len(calls) == call:
            raise KeyboardInterrupt
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_interrupted_training_resumes_to_the_same_weights(trained_run, tmp_path, monkeypatch, stage):
    recipe = tiny.recipe(trained_run.model, evaluate=None, **{"grpo" if stage == "sft" else "sft": None})
    overrides = {f"{stage}.save_minutes": 0, f"{stage}.learning_rate": 1e-3}
    overrides |= {"grpo.steps": 4, "grpo.max_tokens": 80} if stage == "grpo" else {}
    unbroken = ts.run(recipe, tmp_path / "unbroken", overrides=overrides)
    calls = interrupt(monkeypatch, StepLog, "on_step_begin", call=3)
    with pytest.raises(KeyboardInterrupt):
        ts.run(recipe, tmp_path / "broken", overrides=overrides)

    resumed = ts.run(recipe, tmp_path / "broken", overrides=overrides)

    assert len(calls) == 3 + 2
    log = read_jsonl(resumed.folder / resumed.stages[-1]["folder"] / "metrics.jsonl")
    assert [step["step"] for step in log] == [1, 2, 3, 4]
    torch.testing.assert_close(*(load_file(run.model / "model.safetensors") for run in (resumed, unbroken)))


def test_interrupted_evaluation_keeps_its_finished_calls(tiny_model, tmp_path, monkeypatch):
    recipe = tiny.recipe(tiny_model, sft=None, grpo=None, evaluate={"max_tokens": 8, "batch_size": 1})
    calls = interrupt(monkeypatch, LocalModel, "_completion", call=3)
    with pytest.raises(KeyboardInterrupt):
        ts.run(recipe, tmp_path)
    with (tmp_path / "calls/evaluate.jsonl").open("a") as journal:
        journal.write('{"key": "3", "completion": {"text": "cut sh')
    assert ts.run(recipe, tmp_path).results[0]["n"] == 4
    assert len(calls) == 3 + 2


def test_stage_names_stay_so_that_stored_runs_are_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "fingerprint", "any weights")
    monkeypatch.setattr("thinkshape.stages.setup.Setup.revisions", lambda *_, **__: {})
    monkeypatch.setattr(ts.GraphMethod, "rows_revision", 1)
    evaluate = {"max_tokens": 8, "own_system_message": False}
    recipe = tiny.recipe("HuggingFaceTB/SmolLM2-135M-Instruct", evaluate=evaluate)
    recipe["sft"]["own_prompt_share"] = 0
    names = [
        stage["folder"].removeprefix("stages/") for stage in ts.run(recipe, tmp_path, dry_run=True).stages
    ]
    assert names == [
        "annotate-922079b089",
        "sft-4608c26037",
        "grpo-a1a48d7ad1",
        "evaluate-260e8fcfd4",
        "evaluate-ad90c27971",
        "evaluate-6b78fdbf36",
    ]


def test_a_folder_in_use_or_not_ours_is_refused(tiny_model, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(ts.UserError, match="Another run"):
        ts.run(tiny.recipe(tiny_model), tmp_path)
    (tmp_path / "model").mkdir()
    with pytest.raises(ts.UserError, match="would replace its model"):
        ts.run(tiny.recipe(tiny_model), tmp_path)


def test_a_run_can_start_from_another_but_not_from_itself(trained_run, tmp_path):
    recipe = tiny.recipe(trained_run.folder, sft=None, grpo=None, evaluate={"max_tokens": 100})
    (base,) = ts.run(recipe, tmp_path, overrides={"data.test.limit": 12}).results
    assert base["prompt_tokens"] == trained_run.results[-1]["prompt_tokens"]
    with pytest.raises(ts.UserError, match="own result"):
        ts.run(recipe, trained_run.folder)


def test_a_single_sft_step_trains_and_overlap_is_pointed_out(tiny_model, tmp_path, capsys):
    recipe = tiny.recipe(tiny_model, sft={"learning_rate": 1e-3}, grpo=None)
    result = ts.run(recipe, tmp_path, overrides={"data.test.split": "train", "data.overlap": "keep"})
    before, after = (load_file(folder / "model.safetensors") for folder in (tiny_model, result.model))
    assert not torch.equal(before["lm_head.weight"], after["lm_head.weight"])
    assert "Warning: 4 of the 16 problems of `data.train` are also in generated" in capsys.readouterr().err


def test_a_method_in_a_package_keeps_its_null_option(tiny_model, tmp_path):
    package = tmp_path / "shapes_of_mine"
    package.mkdir()
    (package / "__init__.py").write_text("CAP = 3\n")
    (package / "capped.py").write_text(
        "import thinkshape as ts\nfrom . import CAP\n"
        "class Capped(ts.PlainMethod):\n    def __init__(self, cap=CAP): super().__init__()\n"
    )
    method = {"name": "shapes_of_mine.capped:Capped", "cap": None}
    (tmp_path / "own.yaml").write_text(json.dumps(tiny.recipe(tiny_model, method=method, grpo=None)))
    first = ts.run(tmp_path / "own.yaml", tmp_path / "run")
    assert "grpo" not in ran(first) and not ran(ts.run(first.folder))


def test_bfloat16_runs_end_to_end(tiny_model, tmp_path):
    result = ts.run(tiny.recipe(tiny_model, precision="bfloat16"), tmp_path, overrides={"grpo.lora": True})
    assert {weight.dtype for weight in load_file(result.model / "model.safetensors").values()} == {
        torch.float32
    }
    assert [row["n"] for row in result.results] == [4, 4, 4]


def test_own_method_and_verifier_run_end_to_end(trained_run, tmp_path):
    for name in ("checklist.py", "close_enough.py"):
        shutil.copy(EXAMPLES / name, tmp_path)
    recipe = tiny.recipe(
        trained_run.model,
        method={"name": "checklist:Checklist", "max_steps": 3},
        verifier={"name": "close_enough.py:CloseEnough", "tolerance": 1},
        sft={"learning_rate": 1e-4},
        evaluate={"max_tokens": 100},
    )
    (tmp_path / "own.yaml").write_text(json.dumps(recipe))

    result = ts.run(tmp_path / "own.yaml", tmp_path / "run")

    annotated, _, grpo = (result.folder / stage["folder"] for stage in result.stages[:3])
    system, _, target = read_jsonl(annotated / "rows.jsonl")[0]["messages"]
    assert "checklist" in system["content"] and "Put the number" in system["content"]
    assert target["content"].startswith("<think>\n- ")
    assert read_jsonl(annotated / "rows.rejected.jsonl")[0]["reason"] == "too few or too many steps"
    assert "terms/shape" in read_jsonl(grpo / "metrics.jsonl")[0]
    outputs = read_jsonl(result.folder / result.results[-1]["outputs"])
    assert any(o["correct"] and not ts.grade(o["completion"], o["answer"]) for o in outputs)

    with (tmp_path / "checklist.py").open("a") as source:
        source.write("# edited\n")
    assert ts.run(result.folder, dry_run=True).stages[0]["status"] == "pending"
