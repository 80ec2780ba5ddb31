"""The values here are those of the papers, and our readings in docs/papers.md."""

import json
from collections import Counter

import pytest

import thinkshape as ts
from thinkshape.core.errors import Unavailable
from thinkshape.decoding import make_decoding
from thinkshape.methods import make_method
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.runs.loading import load_recipe, variant_recipes
from thinkshape.training.trainer import grpo_config

GOT = {"got-r1-4b": "4B", "got-r1-8b": "8B", "got-r1-14b": "14B", "got-r1-ablation": "4B"}
DISCO = {"disco-7b": ("7B", 256), "disco-32b": ("32B", 512), "disco-ablation": ("7B", 256)}
GRAPH = '<think>graph TD\nA["2 * 3 = 6"] --> C["6 + 4 = 10"]\nB["2 * 2 = 4"] --> C</think>\\boxed{10}'
TAGGED = "<think>\\possibleAnswer{9} \\thoughtchange{Wait} \\possibleAnswer{10}</think>\\boxed{10}"


def has(settings, **values):
    return {key: getattr(settings, key) for key in values} == values


def terms(recipe, text):
    method = make_method(recipe.method.name, recipe.method.options, None)
    score = method.score(ts.Problem("?", "10"), ts.Completion(text, tokens=50, max_tokens=100))
    return {name: round(value, 6) for name, value in score.terms.items() if value}


@pytest.mark.parametrize("name", GOT)
def test_got_r1(name):
    recipe = load_recipe(name)
    assert recipe.model == f"Qwen/Qwen3-{GOT[name]}"
    assert terms(recipe, GRAPH) == {"task": 0.1, "graph": 0.1, "format": 0.1, "length": -0.025}
    assert [source.source for source in recipe.data.train] == ["gsm8k", "math"]
    assert has(recipe.traces, model="base", replace=True) and recipe.hardware.strategy == "zero3"
    assert has(recipe.sft, epochs=1, batch_size=128, learning_rate=2e-5, schedule="cosine", warmup=0.05)
    assert has(recipe.sft, max_tokens=8192, lora=None)
    assert has(recipe.grpo, steps=165, group_size=5, learning_rate=1e-6, schedule="cosine", beta=0.04)
    assert has(recipe.grpo, prompts_per_step=128, lora=None, engine={"activation_checkpointing": True})
    assert has(recipe.evaluate, temperature=0, max_tokens=8192, samples=1)
    benchmarks = ["gsm8k"] if "ablation" in name else ["gsm8k", "ifeval", "truthfulqa", "winogrande"]
    assert [source.source for source in recipe.data.test] == benchmarks


@pytest.mark.parametrize("name", DISCO)
def test_disco(name):
    recipe, (size, prompts) = load_recipe(name), DISCO[name]
    assert recipe.model == f"deepseek-ai/DeepSeek-R1-Distill-Qwen-{size}"
    assert terms(recipe, TAGGED) == {"task": 2, "diversity": 1.0, "format": 1}
    assert has(recipe.data.train[0], source="openr1-math", limit=962)
    assert (recipe.data.grpo[0].source, recipe.data.validation.hold_out) == ("deepscaler", 0.005 * 8000)
    assert has(recipe.sft, epochs=3, learning_rate=1e-5, max_tokens=32768, lora=None)
    assert recipe.sft.evaluation_prompt_share == 0
    assert has(recipe.filter, min=0.2, max=0.8, limit=8000, column=None)
    assert has(recipe.grpo, group_size=8, prompts_per_step=prompts, epochs=4, max_tokens=16384, beta=0.001)
    assert has(recipe.grpo, learning_rate=1e-6, temperature=1, lora=None)
    assert recipe.grpo.steps_for(8000) == 4 * (8000 // prompts)
    assert has(recipe.validation, keep="best", max_tokens=16384)
    assert has(recipe.evaluate, temperature=0, max_tokens=32768, samples=1)
    benchmarks = ["math500", "aime2024", "aime2025", "amc2023", "gpqa-diamond", "gsm8k"]
    assert [source.source for source in recipe.data.test] == benchmarks
    _, truncation, elimination = (make_decoding(d.name, d.options) for d in recipe.evaluate.decodings)
    assert has(truncation, share=0.2, continuations=1) and has(elimination, min_repeats=8, continuations=1)


@pytest.mark.parametrize("name", [*GOT, *DISCO])
def test_trl_is_given_the_papers_objective(name, tiny_model, tmp_path):
    grpo = load_recipe(name).grpo
    config = grpo_config(grpo, Checkpoint(tiny_model), tmp_path, 0, 8000)
    assert has(config, loss_type="grpo", epsilon=0.2, scale_rewards="group", beta=grpo.beta)
    assert config.generation_batch_size == grpo.prompts_per_step * grpo.group_size


def test_the_rows_of_got_r1s_ablation():
    recipes = variant_recipes(load_recipe("got-r1-ablation"))
    assert {
        name: (bool(each.sft), each.method.name, set(terms(each, GRAPH))) for name, each in recipes.items()
    } == {
        "full": (True, "graph", {"task", "graph", "format", "length"}),
        "task-reward": (True, "graph", {"task", "format"}),
        "graph-reward": (True, "graph", {"task", "graph", "format"}),
        "no-sft": (False, "graph", {"task", "graph", "format", "length"}),
        "prose": (True, "plain", {"task"}),
    }


def test_the_rows_of_discos_ablation():
    recipes = variant_recipes(load_recipe("disco-ablation"))
    assert {
        name: (bool(each.grpo), terms(each, TAGGED).get("diversity")) for name, each in recipes.items()
    } == {
        "full": (True, 1.0),
        "untagged-sft": (False, None),
        "no-diversity": (True, None),
        "no-candidates": (True, 0.1),
        "no-transitions": (True, 0.9),
    }


@pytest.fixture
def no_hub(monkeypatch):
    def unavailable(name):
        raise Unavailable("The hub cannot be reached.", str(name))

    monkeypatch.setattr(Checkpoint, "__init__", lambda _, name, *__: unavailable(name))
    monkeypatch.setattr("thinkshape.stages.setup.load_source", lambda source, *_, **__: unavailable(source))


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("got-r1-4b", {"annotate": 1, "sft": 1, "grpo": 1, "evaluate": 4 * (3 + 3), "attention": 1}),
        ("got-r1-ablation", {"annotate": 2, "sft": 2, "grpo": 5, "evaluate": 8}),
        ("disco-32b", {"annotate": 1, "sft": 1, "filter": 1, "grpo": 1, "evaluate": 6 * 3 * 3}),
        ("disco-ablation", {"annotate": 2, "sft": 2, "filter": 1, "grpo": 4, "evaluate": 6 * 7 * 3}),
    ],
)
def test_a_dry_run_prints_the_plan_with_no_hub_and_says_what_it_could_not_check(cli, no_hub, name, stages):
    plan = json.loads(cli("run", name, "--dry-run", "--json")[1])
    counts = Counter(stage["stage"].split(": ")[-1].split()[0] for stage in plan["stages"])
    assert counts.pop("general") == (5 if "ablation" in name else 1) and counts == stages
    assert {load_recipe(name).model, "gsm8k"} <= plan["unchecked"].keys() and not plan["estimates"]


@pytest.mark.parametrize("flags", [[], ["--dry-run", "--set", "model=Qwen/Qwen3-4"]])
def test_a_real_run_or_a_mistyped_name_gets_no_stand_in(cli, no_hub, flags):
    assert cli("run", "got-r1-4b", *flags)[0] == 2


@pytest.mark.parametrize(
    ("name", "changes", "stages"),
    [
        ("got-r1-ablation", {"traces": None}, {"annotate": 2, "sft": 2, "grpo": 5, "evaluate": 8}),
        (
            "disco-ablation",
            {"data.train.config": "diverse", "filter": {"min": 0, "samples": 2}, "data.validation": 2},
            {"annotate": 2, "sft": 2, "filter": 1, "grpo": 4, "evaluate": 21},
        ),
    ],
)
def test_an_ablation_runs_scaled_down_and_no_stage_runs_twice(tiny_model, tmp_path, name, changes, stages):
    small = {
        "model": str(tiny_model),
        "teacher": "rules",
        "data": {"train": {"source": "generated", "limit": 8}, "test": {"source": "generated", "limit": 2}},
        "sft": {"batch_size": 8},
        "grpo.steps": 1,
        "grpo.prompts_per_step": 1,
        "grpo.max_tokens": 4,
        "evaluate.max_tokens": 6,
        "general_check": False,
        "validation": {"max_tokens": 4} if "data.validation" in changes else None,
    }
    run = ts.run(name, tmp_path, overrides=small | changes)
    assert Counter(folder.name.partition("-")[0] for folder in (tmp_path / "stages").iterdir()) == stages
    assert [stage["status"] for stage in run.stages] == ["ran"] * sum(stages.values())
