"""What is validated, evaluated, trained on and handed over is what was trained."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest
import tiny
import torch
import trl
from peft import PeftModel
from support import read_jsonl
from transformers import AutoModelForCausalLM

import thinkshape as ts
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.local import LocalModel
from thinkshape.training.callbacks import StepLog

OWN = """
import os, pathlib
import thinkshape as ts

class Arbitrary(ts.PlainMethod):
    def score(self, problem, completion):
        return ts.Score({"task": sum(map(ord, completion.text)) % 7})

class OnlyTheStart:
    def verify(self, problem, reply):
        started = pathlib.Path(__file__).with_name(f"start-{os.environ.get('RANK')}")
        if problem.id.startswith("validation") and not started.exists():
            started.write_text(reply)
        return not problem.id.startswith("validation") or started.read_text() == reply
"""
VALIDATED = {"data.validation": {"source": "generated", "limit": 1}, "validation.max_tokens": 8}


@pytest.fixture(scope="module")
def base(tiny_model, tmp_path_factory):
    """In bfloat16, as most models are published."""
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("base") / "model")
    AutoModelForCausalLM.from_pretrained(folder, dtype="bfloat16").save_pretrained(folder)
    return folder


def run(base, folder, **overrides):
    (folder / "own.py").write_text(OWN)
    recipe = tiny.recipe(base, method=f"{folder}/own.py:Arbitrary", precision="bfloat16", evaluate=None)
    return ts.run(recipe, folder / "run", overrides=overrides)


def stage(result, kind):
    return result.folder / next(each["folder"] for each in result.stages if each["stage"] == kind)


def flat(model):
    """Every weight in float32, with any LoRA added in."""
    weights = []
    for name, module in model.named_modules():
        if "lora_" not in name and not name.endswith("base_layer") and hasattr(module, "weight"):
            change = module.get_delta_weight("default") if hasattr(module, "lora_A") else 0
            weights.append((module.weight.float() + change).detach().flatten().cpu())
    return torch.cat(weights)


def loaded(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize("lora", [False, True])
def test_small_updates_reach_the_next_stage_the_evaluation_and_the_user(base, tmp_path, monkeypatch, lora):
    seen = []
    for event in (StepLog.on_train_begin, StepLog.on_train_end):

        def watch(self, *given, stock=event, model, **named):
            seen.append(flat(model))
            stock(self, *given, **named)

        monkeypatch.setattr(StepLog, event.__name__, watch)
    result = run(base, tmp_path, **{"sft.learning_rate": 1e-5, "sft.lora": lora, "grpo.lora": lora})
    before_sft, after_sft, before_grpo, after_grpo = seen

    def share(weights, before, after):
        return float(1 - (weights - after).norm() / (after - before).norm())

    shares = {
        "next stage": share(before_grpo, before_sft, after_sft),
        "evaluated": share(flat(Checkpoint(result.model, "bfloat16").load()), before_grpo, after_grpo),
        "handed over": share(flat(loaded(result.model)), before_grpo, after_grpo),
    }
    assert min(shares.values()) > 0.99, shares
    readme = (result.model / "README.md").read_text()
    assert "--dtype float32" in readme and int(re.search(r"keeps (\d+)%", readme)[1]) < 95
    assert (stage(result, "grpo") / "adapter").exists() == lora
    assert not list(result.model.rglob("adapter*"))
    if lora:
        start = loaded(stage(result, "sft") / "model")
        adapted = PeftModel.from_pretrained(start, stage(result, "grpo") / "adapter", torch_device="cpu")
        assert share(flat(adapted), before_grpo, after_grpo) > 0.99


def test_a_large_update_runs_in_bfloat16_unless_its_measure_is_missing(base, tmp_path):
    model = run(base, tmp_path, grpo=None).model
    assert Checkpoint(model, "bfloat16").precision == Checkpoint(base, "bfloat16").precision == "bfloat16"
    assert "either format" in (model / "README.md").read_text()
    (model / "rounding.json").unlink()
    assert Checkpoint(model, "bfloat16").precision == "float32"


def test_validation_does_not_round_the_weights_that_it_measures(base, tmp_path, monkeypatch):
    formats, mixed, stock = [], [], LocalModel.generate

    def generate(self, requests):
        layer = self._weights.model.layers[0].mlp.up_proj
        with layer.register_forward_hook(lambda _, __, output: formats.append(output.dtype)):
            return stock(self, requests)

    monkeypatch.setattr(LocalModel, "generate", generate)
    monkeypatch.setattr(StepLog, "on_step_begin", lambda *_, model, **__: mixed.append(is_mixed(model)))
    run(base, tmp_path, grpo=None, **VALIDATED)
    assert set(formats) == {torch.float32} and set(mixed) == {True}


def is_mixed(model):
    return model.forward != model._original_forward


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("whole", {"sft.lora": True, "sft.learning_rate": 0.1}),
        ("whole", {"hardware.processes": 2}),
        ("resumed", {}),
        ("resumed with no log", {}),
    ],
)
def test_a_stage_that_does_harm_keeps_the_starting_weights(base, tmp_path, monkeypatch, capfd, case, changes):
    if "hardware.processes" in changes and torch.cuda.device_count() == 1:
        pytest.skip("two processes cannot share one GPU")
    settings = {"grpo": None, "precision": "float32", "verifier": f"{tmp_path}/own.py:OnlyTheStart"}
    settings |= VALIDATED | {"sft.save_minutes": 0, "validation.every": 2} | changes
    if case != "whole":
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):

            def stop(self, args, state, *_, **__):
                if state.global_step == 3:
                    raise KeyboardInterrupt

            patch.setattr(StepLog, "on_step_begin", stop)
            run(base, tmp_path, **settings)
    if case == "resumed with no log":
        next(tmp_path.glob("run/stages/sft-*/validation.jsonl")).unlink()
    result = run(base, tmp_path, **settings)

    summary = json.loads((stage(result, "sft") / "done.json").read_text())["summary"]
    assert (summary["steps"], summary["kept_step"], summary["validation_accuracy"]) == (4, 0, 1)
    log = read_jsonl(stage(result, "sft") / "validation.jsonl")
    assert (log[0], log[-1]) == ({"step": 0, "accuracy": 1}, {"step": 4, "accuracy": 0})
    assert torch.equal(flat(loaded(result.model)), flat(loaded(base)))
    assert "less accurate than the starting model" in capfd.readouterr().err


@pytest.mark.parametrize("version", ["1.19.2", "1.21.0", "1.200.0"])
def test_an_unchecked_trl_stops_a_run_before_any_work(base, tmp_path, monkeypatch, version):
    monkeypatch.setattr(trl, "__version__", version)
    for left_out in ("sft", "grpo"):
        with pytest.raises(ts.UserError, match=rf"{version} is installed.*pip install trl=="):
            run(base, tmp_path, **{left_out: None})
    assert not (tmp_path / "run").exists()
    reward = ts.trl_reward(ts.PlainMethod(reward="paper"))
    assert reward(["1+1?"], ["<think>a</think> \\boxed{2}"], answer=["2"]) == [1]


def test_pip_installs_only_the_checked_trl():
    from thinkshape.training.config import CHECKED_TRL

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"trl=={CHECKED_TRL}" in project["optional-dependencies"]["train"]
