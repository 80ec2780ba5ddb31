"""After an upgrade, grades are made again, and models are reused and labelled."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tiny
from fake_server import prompt_of
from support import read_jsonl

import thinkshape as ts
from thinkshape.core.fingerprint import fingerprint
from thinkshape.data.files import write_jsonl
from thinkshape.models.local import LocalModel
from thinkshape.tasks import GRADER_REVISION


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "released/format_1", tmp_path / "stored") / "run"


def done(result, place):
    return json.loads((result.folder / result.stages[place]["folder"] / "done.json").read_text())


def test_old_grades_are_made_again_from_the_saved_text(stored, monkeypatch):
    outputs = stored / "stages/evaluate-73fe427be1/outputs.jsonl"
    rows = read_jsonl(outputs)
    rows[0] |= {"completion": f"\\boxed{{{rows[0]['answer']}}}", "finish_reason": "stop"}
    outputs.write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.setattr(LocalModel, "step", None)
    result = ts.run(stored)
    assert result.results[-1]["accuracy"] == pytest.approx(1 / 3)
    assert [row["correct"] for row in read_jsonl(outputs)] == [True, False, False]
    assert done(result, -1)["made_by"]["grader"] == GRADER_REVISION


def test_an_old_model_is_reused_and_keeps_the_label_of_what_made_it(stored, cli):
    manifest = json.loads((stored / "run.json").read_text())
    manifest["versions"]["thinkshape"] = "0.0.9"
    (stored / "run.json").write_text(json.dumps(manifest))
    for _ in range(2):
        result = ts.run(stored)
        assert result.stages[2]["status"] == "reused"
        assert "revision 1 of the reward" in result.stages[2]["outdated"]
        assert done(result, 2)["made_by"] == {"thinkshape": "0.0.9"}
        assert "revision 1 of the reward" in result.report.read_text()
    assert "revision 1 of the reward" in cli("run", stored)[1]


def test_retraining_is_asked_for_once_and_keeps_the_old_model(stored, cli):
    retrained = json.loads(cli("run", stored, "--retrain", "--json")[1])["stages"]
    assert [stage["status"] for stage in retrained] == ["ran", "ran", "ran", "reused", "ran", "ran"]
    again = ts.run(stored)
    assert [stage["folder"] for stage in again.stages] == [stage["folder"] for stage in retrained]
    assert not any("outdated" in stage for stage in again.stages)
    assert done(again, 2)["made_by"]["reward"] == ts.GraphMethod().revision
    assert (stored / "stages/grpo-edd1c1f7fd/model/model.safetensors").is_file()


@pytest.mark.parametrize(("stage", "full", "with_lora"), [("sft", 2e-5, 2e-4), ("grpo", 1e-6, 1e-5)])
def test_the_default_rate_follows_lora_also_in_a_saved_recipe(tiny_model, tmp_path, stage, full, with_lora):
    recipe = tiny.recipe(tiny_model, evaluate=None, sft={"batch_size": 16})
    recipe["grpo" if stage == "sft" else "sft"] = None
    results = [ts.run(recipe, tmp_path), ts.run(tmp_path, overrides={f"{stage}.lora": True})]
    logs = [read_jsonl(tmp_path / result.stages[-1]["folder"] / "metrics.jsonl") for result in results]
    assert [log[0]["learning_rate"] for log in logs] == pytest.approx([full, with_lora])


@pytest.mark.parametrize(
    ("model", "cap"), [("HuggingFaceTB/SmolLM2-135M-Instruct", 1024), ("HuggingFaceTB/SmolLM3-3B", 8192)]
)
def test_grpo_and_evaluation_give_a_model_that_thinks_room(tmp_path, model, cap):
    grpo = {"steps": 1, "prompts_per_step": 1, "group_size": 2}
    result = ts.run(tiny.recipe(model, sft=None, grpo=grpo, evaluate={}), tmp_path, dry_run=True)
    assert 2 * cap < result.needs["grpo"]["trained_tokens"] < 2 * (cap + 200)
    assert result.estimates["evaluate base on generated"]["max_completion_tokens"] == 4 * 32_768


def test_a_stored_recipe_with_a_retired_weight_opens(stored):
    recipe = (stored / "recipe.yaml").read_text()
    retired = "name: diversity\n  weights: {waste: -1, accuracy: 3}"
    variants = "variants:\n  mild: {method.weights.waste: 0, seed: 1}\n"
    (stored / "recipe.yaml").write_text(recipe.replace("name: graph", retired) + variants)
    assert any("mild" in stage["stage"] for stage in ts.run(stored, dry_run=True).stages)


def as_released(result):
    """The first release saved no revisions: in its stages' names, in done.json or in run.json."""
    for file in result.folder.glob("stages/*/done.json"):
        saved = json.loads(file.read_text())
        assert file.parent.name.endswith(fingerprint(saved["inputs"])[:10])
        file.write_text(json.dumps({key: saved[key] for key in ("inputs", "summary", "seconds")}))


OLD_DEFAULTS = {
    "sft.own_prompt_share": 0,
    "sft.learning_rate": 2e-5,
    "grpo.learning_rate": 1e-6,
    "grpo.max_tokens": 1024,
    "traces.max_tokens": 4096,
    "traces.own_system_message": False,
}


def test_a_recipe_that_leaves_changed_defaults_unset_reuses_its_stages(
    tiny_model, fake_server, tmp_path, monkeypatch
):
    model = shutil.copytree(tiny_model, tmp_path / "base")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 40_000}))
    # Every completion ends at once, however high the cap.
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(640))}))
    write_jsonl(
        tmp_path / "sums.jsonl", [{"question": f"What is {n} + 0?", "answer": n} for n in range(1, 7)]
    )
    fake_server.reply = lambda body: (
        "<think>We add.</think> \\boxed{" + re.findall(r"is (\d) ", prompt_of(body))[0] + "}"
    )
    recipe = tiny.recipe(model, method="plain", evaluate=None, traces=fake_server.url)
    recipe |= {
        "data": {"train": str(tmp_path / "sums.jsonl"), "validation": 1},
        "filter": {"min": 0, "samples": 2},
    }
    recipe |= {
        "sft": {"lora": True},
        "grpo": {"lora": True, "steps": 1, "prompts_per_step": 1, "group_size": 2},
    }
    folder = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr("thinkshape.stages.setup.Setup.revisions", lambda *_, **__: {})
        patch.setattr(ts.GraphMethod, "rows_revision", 1)
        patch.setattr("thinkshape.stages.sft.ROOM_TO_THINK", 2048)
        as_released(ts.run(recipe, folder, overrides=OLD_DEFAULTS))

    def statuses(**options):
        return [stage["status"] for stage in ts.run(recipe, folder, dry_run=True, **options).stages]

    for source in (recipe, folder, recipe, folder):
        stages = ts.run(source, folder).stages
        assert [stage["status"] for stage in stages] == ["reused"] * 4
        assert [re.findall(r"old default `([\w.]+)", stage["outdated"]) for stage in stages] == [
            ["traces.max_tokens", "traces.own_system_message"],
            ["sft.learning_rate", "validation.max_tokens", "sft.own_prompt_share", "sft.no_thinking_share"],
            ["grpo.max_tokens"],
            ["grpo.learning_rate", "grpo.max_tokens"],
        ]
    assert statuses(retrain=True) == ["pending"] * 4
    for key, value, reused in [
        ("traces.max_tokens", 32_768, 0),
        ("traces.own_system_message", True, 0),
        ("sft.learning_rate", 2e-4, 1),
        ("validation.max_tokens", 32_768, 1),
        ("grpo.max_tokens", 8192, 2),
        ("grpo.learning_rate", 1e-5, 3),
    ]:
        assert statuses(overrides={key: value}) == ["reused"] * reused + ["pending"] * (4 - reused), key


def test_lost_sft_weights_do_not_have_an_old_grpo_stage_trained_again(tiny_model, tmp_path, monkeypatch):
    recipe = tiny.recipe(tiny_model, evaluate=None, sft={"lora": True})
    with monkeypatch.context() as patch:
        patch.setattr("thinkshape.stages.setup.Setup.revisions", lambda *_, **__: {})
        patch.setattr(ts.GraphMethod, "rows_revision", 1)
        as_released(ts.run(recipe, tmp_path, overrides={"sft.learning_rate": 2e-5}))
    shutil.rmtree(next(tmp_path.glob("stages/sft-*/model")))
    with pytest.raises(ts.UserError, match=r"lost its weights.*--retrain"):
        ts.run(recipe, tmp_path)
    assert ts.run(recipe, tmp_path, dry_run=True, retrain=True).stages[-1]["status"] == "pending"


def test_todays_stage_with_an_old_default_set_by_hand_does_not_stand_in(tiny_model, tmp_path):
    recipe = tiny.recipe(tiny_model, grpo=None, evaluate=None, sft={"lora": True})
    ts.run(recipe, tmp_path, overrides={"sft.learning_rate": 2e-5})
    assert ts.run(recipe, tmp_path, dry_run=True).stages[-1]["status"] == "pending"


def test_a_model_trained_with_a_retired_weight_is_reused(tiny_model, tmp_path, monkeypatch):
    recipe = tiny.recipe(tiny_model, method="diversity", sft=None, evaluate=None)
    first = ts.run(recipe, tmp_path)
    trained = tmp_path / first.stages[0]["folder"]
    saved, places = done(first, 0), []
    for waste in (0.2, 0):
        saved["inputs"]["method"]["options"] = {"weights": {"waste": waste}}
        places.append(f"stages/grpo-{fingerprint(saved['inputs'])[:10]}")
        (shutil.copytree(trained, tmp_path / places[-1]) / "done.json").write_text(json.dumps(saved))
    shutil.rmtree(trained)
    as_released(first)
    changes = {"method.weights.waste": 0.2, "variants.none": {"method.weights.waste": 0}}
    for result in (ts.run(recipe, tmp_path, overrides=changes), ts.run(tmp_path)):
        assert [(stage["folder"], stage["status"]) for stage in result.stages] == [
            (at, "reused") for at in places
        ]
        assert "`method.weights.waste: 0.2`" in result.stages[0]["outdated"]
    assert ts.run(recipe, tmp_path, dry_run=True).stages[0]["status"] == "reused"
    assert ts.run(tmp_path, dry_run=True, retrain=True).stages[0]["status"] == "pending"
