"""What a run hands over: the adapter, the sampling defaults and the card."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from huggingface_hub import ModelCard
from huggingface_hub.utils import filter_repo_objects
from peft import AutoPeftModelForCausalLM, PeftModel
from transformers import AutoModelForCausalLM, GenerationConfig

import thinkshape as ts
from thinkshape.models.checkpoint import Checkpoint

# Its rewards differ within every group, so that GRPO moves even a model that is never right.
METHOD = """
import thinkshape as ts
class Odd(ts.GraphMethod):
    def __init__(self, notes=None, api_key=None): super().__init__()
    def score(self, problem, completion):
        return ts.Score({"task": sum(map(ord, ts.Completion.of(completion).text)) % 97 / 97})
"""


@pytest.fixture
def recipe(tiny_model, tmp_path):
    (tmp_path / "odd.py").write_text(METHOD)
    values = tiny.recipe(tiny_model, method={"name": f"{tmp_path}/odd.py:Odd"}, evaluate=None)
    values["sft"] |= {"batch_size": 8, "lora": {"rank": 4, "alpha": 12, "modules": ["q_proj", "up_proj"]}}
    values["grpo"] |= {"learning_rate": 1e-2, "lora": {"rank": 2, "alpha": 3, "last_layers": 1}}
    return values | {"general_check": False}


def logits(model):
    with torch.no_grad():
        return model(torch.arange(10, 40)[None]).logits


def assert_reproduces(base, result):
    merged = logits(AutoModelForCausalLM.from_pretrained(result.model))
    for stage in result.folder.glob("stages/sft-*/model"):
        if result.stages[-1]["stage"] == "grpo":
            assert (logits(AutoModelForCausalLM.from_pretrained(stage)) - merged).abs().max() > 1e-3
    start = AutoModelForCausalLM.from_pretrained(base)
    assert (logits(start) - merged).abs().max() > 1e-3
    torch.testing.assert_close(logits(PeftModel.from_pretrained(start, result.adapter)), merged)
    torch.testing.assert_close(logits(AutoPeftModelForCausalLM.from_pretrained(result.adapter)), merged)


def test_the_adapter_is_the_model_until_a_stage_trains_all_weights(recipe, tiny_model, tmp_path):
    folder = tmp_path / "run"
    assert_reproduces(tiny_model, ts.run(recipe, folder, until="sft", overrides={"grpo": None}))
    both = ts.run(recipe, folder)
    assert both.adapter == folder / "adapter"
    assert_reproduces(tiny_model, both)
    config = json.loads((both.adapter / "adapter_config.json").read_text())
    assert config["r"] == 6 and isinstance(config["target_modules"], list)
    assert not any(config[key] for key in ("rank_pattern", "alpha_pattern", "modules_to_save", "use_dora"))

    assert ts.run(recipe, folder, overrides={"grpo.lora": None}).adapter is None
    assert not (folder / "adapter").exists() and not (folder / "replaced").exists()


def test_lora_after_full_training_has_no_adapter_for_the_base(trained_run):
    assert trained_run.adapter is None and not (trained_run.folder / "adapter").exists()


def test_the_last_copy_of_an_adapter_is_kept(recipe, tmp_path):
    first = ts.run(recipe | {"grpo": None}, tmp_path / "run")
    shutil.rmtree(first.folder / first.stages[1]["folder"] / "adapter")
    assert ts.run(first.folder).adapter == first.adapter
    assert ts.run(first.folder, overrides={"sft.lora": None}).adapter is None
    assert (first.folder / "replaced/adapter/adapter_model.safetensors").is_file()


@pytest.mark.filterwarnings("ignore:.*(tie|embedding)")
def test_an_adapter_on_tied_embeddings_is_the_model_too(recipe, tiny_model, tmp_path):
    base = shutil.copytree(tiny_model, tmp_path / "tied")
    config = AutoModelForCausalLM.from_pretrained(base).config
    config.tie_word_embeddings = True
    AutoModelForCausalLM.from_config(config).save_pretrained(base)
    changes = {
        "model": str(base),
        "sft.lora.modules": ["embed_tokens"],
        "grpo.lora.modules": ["embed_tokens"],
    }
    assert_reproduces(base, ts.run(recipe, tmp_path / "run", overrides=changes))


def test_sampling_defaults_are_kept_for_servers_and_ignored_here(trained_run):
    kept = GenerationConfig.from_pretrained(trained_run.model)
    checkpoint = Checkpoint(trained_run.model)
    assert (kept.do_sample, kept.top_k, kept.repetition_penalty) == (True, 5, 1.3)
    assert checkpoint.chat.end_of_turn in kept.eos_token_id
    assert not checkpoint.load().generation_config.do_sample


def test_the_documented_upload_has_the_card_and_nothing_private(recipe, tiny_model, tmp_path, monkeypatch):
    hub = tmp_path / "hub/models--acme--tiny"
    shutil.copytree(tiny_model, hub / "snapshots" / (commit := "ab" * 20))
    (hub / "refs").mkdir()
    (hub / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "falcon.csv").write_text("question,answer\nHow many?,2\nHow few?,1\n")
    private = {
        "system": "You work for Initech.",
        "method.notes": "gpu-box.internal",
        "method.api_key": "hunter2",
        "server.extra_body.user": "peter",
        "sft.engine.run_name": "skunkworks",
    }
    changes = {"model": "acme/tiny", "grpo": None, "general_check": True, "evaluate.max_tokens": 8}
    drafts = [{"name": "draft-first", "model": str(tiny_model)}, {"name": "draft-first", "tokens": 4}]
    changes |= private | {"data.test": str(tmp_path / "falcon.csv"), "evaluate.controls": drafts}
    result = ts.run(recipe, tmp_path / "run", overrides=changes)

    manual = (Path(__file__).parents[2] / "docs/shipping.md").read_text()
    *_, folder, flag, pattern = shlex.split(re.search("hf upload [^`\n]*", manual)[0])
    assert (Path(folder).name, flag) == ("model", "--exclude")
    uploaded = tmp_path / "uploaded"
    uploaded.mkdir()
    for name in filter_repo_objects([each.name for each in result.model.iterdir()], ignore_patterns=pattern):
        content = shutil.copy(result.model / name, uploaded / name).read_bytes()
        secrets = (*private.values(), str(tmp_path.parent), "falcon")
        assert not [text for text in secrets if text.encode() in content]
    assert Checkpoint(uploaded).load() is not None

    card = ModelCard.load(uploaded / "README.md")
    assert (card.data.base_model, card.data.library_name) == ("acme/tiny", "transformers")
    said = (commit, "learning_rate: 0.005", result.verdicts[0]["sentence"], result.general[0]["sentence"])
    assert [text for text in said if text not in card.text] == []
    assert json.loads((result.adapter / "adapter_config.json").read_text())["revision"] == commit

    # The verdict follows the run, and the user's own words stay.
    with (result.model / "README.md").open("a") as readme:
        readme.write("Licence: ours.\n")
    ts.run(recipe, result.folder, overrides=changes | {"evaluate": None, "general_check": False})
    text = (result.model / "README.md").read_text()
    assert "no verdict" in text and "not checked" in text
    assert said[2] not in text and text.endswith("Licence: ours.\n")
    assert text.count("library_name") == 1


def test_a_local_base_is_not_named(trained_run, tiny_model):
    card = ModelCard.load(trained_run.model / "README.md")
    assert card.data.base_model is None and tiny_model.name not in card.content
    assert trained_run.verdicts[0]["sentence"] in card.text
