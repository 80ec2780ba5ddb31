"""A dry run's tokens and memory."""

import json
import shutil

import pytest
import tiny
import torch

import thinkshape as ts
from thinkshape.cpu.hardware import has_int8
from thinkshape.models.hardware import has_native_bfloat16


@pytest.fixture
def large_model(tiny_model, tmp_path):
    """The shapes of a model of about 200 billion parameters, and no weights."""
    folder = shutil.copytree(tiny_model, tmp_path / "large", ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((folder / "config.json").read_text())
    config |= {"hidden_size": 32768, "intermediate_size": 65536, "num_hidden_layers": 20, "head_dim": 8192}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_memory_follows_the_weights_the_optimiser_and_the_sharding(large_model, tmp_path):
    def bytes_a_parameter(**overrides):
        needs = ts.run(tiny.recipe(large_model), tmp_path / "run", overrides=overrides, dry_run=True).needs
        parameters = 20 * (4 * 32768**2 + 3 * 32768 * 65536)
        return [
            needs[stage]["memory"] / parameters for stage in ("sft", "grpo", "evaluate base on generated")
        ]

    assert bytes_a_parameter() == pytest.approx([16, 20, 4], abs=0.5)
    assert bytes_a_parameter(hardware={"processes": 4}) == pytest.approx([20, 24, 4], abs=0.5)
    assert bytes_a_parameter(hardware={"processes": 4, "strategy": "zero3"})[:2] == pytest.approx(
        [5, 6 + 4], abs=0.5
    )
    lora = {"sft.lora": True, "grpo.lora": True, "precision": "bfloat16"}
    # GRPO may have to start from float32 weights, which keep what SFT taught.
    assert bytes_a_parameter(**lora) == pytest.approx([2, 4, 2], abs=0.5)
    evaluated = 1 if has_int8() else 2 if has_native_bfloat16() and torch.cuda.is_available() else 4
    assert bytes_a_parameter(**{"evaluate.precision": "int8"}) == pytest.approx([16, 20, evaluated], abs=0.5)


def test_trained_tokens_are_near_those_of_the_real_stage(tiny_model, tmp_path):
    recipe = tiny.recipe(tiny_model, grpo=None, evaluate=None)
    ts.run(recipe, tmp_path, until="annotate")
    estimate = ts.run(recipe, tmp_path, dry_run=True).needs["sft"]["trained_tokens"]
    done = tmp_path / ts.run(recipe, tmp_path).stages[-1]["folder"] / "done.json"
    assert estimate == pytest.approx(json.loads(done.read_text())["summary"]["tokens"], rel=0.2)


def test_trained_tokens_follow_the_epochs_and_the_cap(tiny_model, tmp_path):
    def tokens(**overrides):
        needs = ts.run(tiny.recipe(tiny_model), tmp_path, overrides=overrides, dry_run=True).needs
        return torch.tensor([needs[stage]["trained_tokens"] for stage in ("sft", "grpo")])

    more = tokens(**{"sft.epochs": 2, "grpo.max_tokens": 108}) - tokens()
    assert more.tolist() == [tokens()[0], 2 * 4 * 100]
