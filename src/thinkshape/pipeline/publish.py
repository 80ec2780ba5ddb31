"""The top of the run folder, derived from the stages that are done."""

import os
import shutil
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from thinkshape.data.files import write_jsonl
from thinkshape.pipeline.plan import Plan
from thinkshape.pipeline.plan.evaluation_stages import OUTPUTS
from thinkshape.runs.loading import recipe_text
from thinkshape.runs.recipe import Recipe
from thinkshape.runs.store import FORMAT, Store, write_json, write_text

VARIANT = "default"
REMOVED = "overlap.jsonl"
LIBRARIES = ("thinkshape", "torch", "transformers", "trl", "peft", "datasets", "math-verify", "openai")


def publish_recipe(recipe: Recipe, plan: Plan, store: Store) -> None:
    manifest = {
        "format": FORMAT,
        "versions": {library: _version(library) for library in LIBRARIES},
        "seed": recipe.seed,
        "data": plan.setup.problems.summary(),
        "served": plan.setup.engines.served_names,
        "variants": {VARIANT: {stage.label: f"stages/{stage.name}" for stage in plan.stages}},
    }
    write_json(store.root / "run.json", manifest)
    write_text(store.root / "recipe.yaml", recipe_text(recipe))
    if removed := plan.setup.problems.removed:
        write_jsonl(store.root / REMOVED, removed)
    else:
        (store.root / REMOVED).unlink(missing_ok=True)


def publish_results(plan: Plan, store: Store) -> list[dict[str, Any]]:
    results = [
        {"variant": VARIANT, **row._asdict()} | summary | {"outputs": f"stages/{stage.name}/{OUTPUTS}"}
        for row, stage in plan.evaluations.items()
        if (summary := store.summary(stage))
    ]
    write_json(store.root / "results.json", {"format": FORMAT, "results": results})
    return results


def publish_model(plan: Plan, store: Store) -> Path | None:
    """`model/` is the last model trained so far."""
    model, draft = store.root / "model", store.root / ".model.tmp"
    done = [stage for stage in plan.setup.trained.values() if store.summary(stage)]
    marker = model / ".stage"
    if done and marker.exists() and marker.read_text(encoding="utf-8") == done[-1].name:
        return model
    for stale in (model, draft):
        shutil.rmtree(stale, ignore_errors=True)
    if not done:
        return None
    shutil.copytree(store.folder(done[-1]) / "model", draft, copy_function=_link_weights)
    write_text(draft / marker.name, done[-1].name)
    return draft.replace(model)


def _version(library: str) -> str | None:
    """A run that only calls a server needs no engines."""
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def _link_weights(source: str, target: str) -> None:
    """Weights take no second helping of disk where links work. Small files are copies, and safe to edit."""
    if source.endswith(".safetensors"):
        with suppress(OSError):
            return os.link(source, target)
    shutil.copy2(source, target)
    return None
