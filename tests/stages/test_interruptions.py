"""One run that is broken off in every stage, against one that is not."""

import errno
import json
from collections import Counter
from datetime import date

import pytest
import tiny
from fake_server import FakeServer, prompt_of
from faults import run_into
from support import read_jsonl

import thinkshape as ts
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.generation import Batch
from thinkshape.models.saved_calls import SavedCalls
from thinkshape.runs.overrides import dump_yaml

PROBLEMS = ts.load_problems("generated", split="train", limit=12)
CALL = "thinkshape.models.saved_calls.SavedCalls.add"
STEP = "thinkshape.training.callbacks.StepLog.on_step_begin"
BREAKS = [
    ("annotate", CALL, 5),
    ("sft", STEP, 2),
    ("sft", "torch.save", 1),  # Half a checkpoint.
    ("sft", "thinkshape.training.merging.finish_model", 1),
    ("filter", CALL, 7),
    ("grpo", STEP, 2),
    ("evaluate", CALL, 7),
]
STATUS = {"SIGKILL": -9, "SIGINT": 130, "full disk": 2}


def solve(body):
    problem = next(problem for problem in PROBLEMS if problem.question in prompt_of(body))
    return f"<think>\n{problem.trace}\n</think>\n\\boxed{{{problem.answer}}}"


@pytest.fixture(scope="module")
def server():
    with FakeServer(solve) as server:
        yield server


@pytest.fixture(scope="module")
def unbroken(trained_run, server, tmp_path_factory):
    training = {"save_minutes": 0, "learning_rate": 1e-3, "lora": {"rank": 2}}
    recipe = tiny.recipe(
        trained_run.model,
        data={"train": {"source": "generated", "limit": 12}, "test": {"source": "generated", "limit": 10}},
        traces={"model": server.url, "replace": True},
        server={"concurrency": 1},
        sft=training | {"batch_size": 3},
        filter={"min": 0, "max": 1, "samples": 2, "batch_size": 3},
        grpo=training | {"steps": 3, "prompts_per_step": 2, "group_size": 3, "max_tokens": 60},
        evaluate={"models": ["grpo"], "max_tokens": 60, "batch_size": 2},
    )
    return ts.run(recipe, tmp_path_factory.mktemp("unbroken"))


def products(run):
    kinds = ("rows.jsonl", "model.safetensors", "pass_rates.jsonl", "outputs.jsonl", "results.json")
    return {file.relative_to(run): file.read_bytes() for file in run.rglob("*") if file.name in kinds}


@pytest.mark.parametrize("fault", STATUS)
def test_a_run_broken_in_every_stage_ends_as_an_unbroken_one(unbroken, server, tmp_path, fault):
    recipe, earlier = unbroken.folder / "recipe.yaml", len(server.requests)
    for place, (stage, function, call) in enumerate(BREAKS):
        status, errors = run_into(fault, function, call, "run", recipe, "--out", tmp_path, "--until", stage)
        assert status == STATUS[fault], errors
        assert ("The disk is full" in errors) == (fault == "full disk")
        assert not list(tmp_path.glob(f"stages/{stage}-*/done.json"))
        if function == STEP or "finish" in function:  # No more than the step in progress is lost.
            saved = [json.loads(file.read_text()) for file in tmp_path.rglob("trainer_state.json")]
            assert max(state["global_step"] for state in saved) == (1 if function == STEP else 3)
        if stage not in [later for later, *_ in BREAKS[place + 1 :]]:
            ts.run(recipe, tmp_path, until=stage)

    assert products(tmp_path) == products(unbroken.folder)
    assert not [
        file for file in tmp_path.rglob("*") if file.name.startswith("checkpoint") or ".tmp" in file.name
    ]
    for log in unbroken.folder.glob("stages/*/metrics.jsonl"):
        twin = tmp_path / log.relative_to(unbroken.folder)
        assert [step["loss"] for step in read_jsonl(twin)] == [step["loss"] for step in read_jsonl(log)]
    # A limit on the size of files leaves no use for the spare room, so the call in flight is lost.
    assert len(server.requests) - earlier == len(PROBLEMS) + (fault == "full disk")


def test_calls_in_flight_are_saved_as_the_disk_fills(cli, tmp_path, monkeypatch):
    append = SavedCalls._append

    def filling(saved, *line):
        if len(saved) >= 3 and not saved._spare.closed:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(saved, *line)

    with FakeServer(solve) as server:
        bare = [{"question": problem.question, "answer": problem.answer} for problem in PROBLEMS]
        (tmp_path / "bare.json").write_text(json.dumps(bare))
        command = [
            "annotate",
            "bare.json",
            "--method",
            "graph",
            "--traces-from",
            server.url,
            "--out",
            "o.jsonl",
        ]
        server.delay = 0.05
        with monkeypatch.context() as patch:
            patch.setattr(SavedCalls, "_append", filling)
            status, _, errors = cli(*command, "--concurrency", 3)
        assert (status, "The disk is full" in errors) == (2, True) and 3 < len(server.requests) < 12
        assert cli(*command)[0] == 0
        assert list(Counter(map(prompt_of, server.requests)).values()) == [1] * 12


def test_a_template_keeps_the_date_on_which_the_run_began(tmp_path, monkeypatch):
    monkeypatch.setattr(tiny, "TEMPLATE", "{{ strftime_now('%Y-%m-%d') }}" + tiny.TEMPLATE)
    recipe = tiny.recipe(tiny.build_model(tmp_path / "model"), sft=None, grpo=None)
    ts.run(recipe, tmp_path / "run", until="annotate")
    manifest = tmp_path / "run/run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"began": "2001-02-03"}))
    add, dates = Batch.add, []

    def noted(batch, job):
        dates.append(Checkpoint(tmp_path / "model").chat.decode(job.prompt)[:10])
        add(batch, job)

    monkeypatch.setattr(Batch, "add", noted)
    ts.run(recipe, tmp_path / "run")
    first_day = date.today().isoformat()
    ts.run(recipe, tmp_path / "another")
    assert dates[0] == "2001-02-03" and dates[-1] >= first_day


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        ({"question": "What is 5 + 1?"}, "annotate sft grpo"),
        ({"answer": "7"}, "annotate sft grpo"),
        ({"trace": "1 + 5 = 6"}, "annotate sft grpo"),
        ({"sft.learning_rate": 0.1}, "sft grpo"),
        ({"sft.engine.weight_decay": 0.1}, "sft grpo"),
        ({"seed": 1}, "sft grpo"),
        ({"method.reward": "paper"}, "grpo"),
        ({"grpo.beta": 0.5}, "grpo"),
        ({"sft.save_minutes": 1}, ""),
    ],
)
def test_a_changed_file_or_recipe_renames_the_stages_that_depend_on_it(tiny_model, tmp_path, change, stale):
    def stages(change):
        row = {"question": "What is 3 + 3?", "answer": "6", "trace": "3 + 3 = 6"}
        rows = [row | {key: change[key] for key in row.keys() & change}, row | {"question": "Add 3 and 3."}]
        (tmp_path / "train.json").write_text(json.dumps(rows))
        recipe = tiny.recipe(tiny_model, data={"train": "train.json"}, evaluate=None)
        (tmp_path / "recipe.yaml").write_text(dump_yaml(recipe))
        overrides = {key: change[key] for key in change.keys() - row}
        return ts.run(tmp_path / "recipe.yaml", tmp_path / "run", overrides=overrides, dry_run=True).stages

    assert [
        new["stage"] for old, new in zip(stages({}), stages(change), strict=True) if old != new
    ] == stale.split()
