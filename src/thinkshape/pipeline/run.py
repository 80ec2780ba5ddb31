"""A whole run: plan it, complete the stages that are not done, and publish what there is."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from thinkshape.core.errors import UserError, did_you_mean
from thinkshape.pipeline.annotate import describe_yield
from thinkshape.pipeline.plan import Plan
from thinkshape.pipeline.publish import publish_model, publish_recipe, publish_results
from thinkshape.progress import note
from thinkshape.runs.loading import RecipeSource, load_recipe
from thinkshape.runs.store import Stage, Store, Summary

STAGE_KINDS = ("annotate", "sft", "grpo", "evaluate")


@dataclass(frozen=True)
class RunResult:
    """`results` are the rows of `results.json`. Each of `stages` has `stage`, `folder` and `status`:
    "ran", "reused" or "pending". `model` is None until a stage has trained one."""

    folder: Path
    model: Path | None
    results: list[dict[str, Any]]
    stages: list[dict[str, str]]


def run(
    recipe: RecipeSource,
    out: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    until: str | None = None,
    dry_run: bool = False,
) -> RunResult:
    """Run a recipe: a built-in name, a YAML file or a mapping. Running it again resumes.

    `overrides` has dotted keys, such as {"sft.epochs": 2}. `until` is the last kind of stage to run.
    `dry_run` checks the recipe and lists its stages, and writes nothing.
    """
    if until is not None and until not in STAGE_KINDS:
        raise UserError(f"There is no stage {until!r}.{did_you_mean(until, STAGE_KINDS)}")
    checked = load_recipe(recipe, overrides)
    store = Store(Path(out).expanduser() if out else _default_folder(recipe))
    store.check()
    plan = Plan(checked, store)
    wanted = STAGE_KINDS[: STAGE_KINDS.index(until or "evaluate") + 1]
    stages = [
        {"stage": stage.label, "folder": f"stages/{stage.name}", "status": _status(store, stage)}
        for stage in plan.stages
    ]
    if dry_run:
        return RunResult(store.root, None, [], stages)
    with store.locked():
        publish_recipe(checked, plan, store)
        try:
            for stage, entry in zip(plan.stages, stages, strict=True):
                if stage.kind in wanted:
                    entry["status"] = _complete(store, stage)
        finally:
            # Also after a failure, so that the folder never shows another recipe's model or results.
            model, results = publish_model(plan, store), publish_results(plan, store)
    return RunResult(store.root, model, results, stages)


def _default_folder(recipe: RecipeSource) -> Path:
    if isinstance(recipe, Mapping):
        return Path("runs/recipe")
    path = Path(recipe).expanduser()
    named = path.parent if path.name == "recipe.yaml" else path
    return named if (named / "run.json").exists() else Path("runs") / named.absolute().stem


def _status(store: Store, stage: Stage) -> str:
    return "pending" if store.summary(stage) is None else "reused"


def _complete(store: Store, stage: Stage) -> str:
    from thinkshape.backends.hardware import free_memory

    if (summary := store.summary(stage)) is not None:
        note(f"{stage.label}: done already; {_describe(stage, summary)}")
        return "reused"
    note(f"{stage.label}: {_describe(stage, store.complete(stage))}")
    free_memory()
    return "ran"


def _describe(stage: Stage, summary: Summary) -> str:
    if stage.kind == "annotate":
        return describe_yield(summary)
    if stage.kind == "evaluate":
        return f"{summary['accuracy']:.1%} of {summary['n']:,} right"
    if summary.get("stopped_early"):
        return f"STOPPED at step {summary['steps']:,}, with {summary['stopped_early']}"
    dropped = len(summary.get("dropped_overlong", ()))
    return f"{summary['steps']:,} steps" + (f", without {dropped:,} over-long example(s)" if dropped else "")
