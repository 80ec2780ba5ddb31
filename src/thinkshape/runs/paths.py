"""The paths in a recipe, made absolute so that the saved recipe works anywhere."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from thinkshape.data.benchmarks import named_set
from thinkshape.data.files import expand_home
from thinkshape.data.problems import GENERATED
from thinkshape.methods.plugins import locate
from thinkshape.runs.recipe import RULES, Recipe


def with_full_paths(recipe: Recipe, folder: Path) -> Recipe:
    """Paths are looked for beside the recipe, then in the working folder."""

    def full(name: str, means_path: Callable[[Path], bool] = os.path.exists) -> str:
        relative = expand_home(name)
        found = (path for path in (folder / relative, relative) if name and means_path(path))
        return name if name in (GENERATED, RULES) else next((os.path.abspath(path) for path in found), name)  # noqa: PTH100

    def full_source(name: str, copies: str | None) -> str:
        return full(name, lambda path: os.path.exists(path) and not named_set(name, copies, at=path))  # noqa: PTH110

    values = recipe.model_dump()
    teacher, data = values["teacher"], values["data"]
    for choice in filter(None, (values, teacher, teacher["edges"], values["traces"])):
        choice["model"] = choice["model"] and full(choice["model"])
    for component in filter(None, (values["method"], values["verifier"])):
        component["name"] = locate(component["name"], folder)
    for place in filter(None, (data, *data["train"], *data["grpo"], data["validation"], *data["test"])):
        if place.get("folder"):
            place["folder"] = full(place["folder"])
        if place.get("source"):
            place["source"] = full_source(place["source"], place["folder"] or data["folder"])
    return Recipe.model_validate(values)


def changed_values(before: Recipe, after: Recipe) -> dict[str, Any]:
    """The overrides that turn one recipe into another of the same shape."""
    return dict(_changes(before.model_dump(exclude_none=True), after.model_dump(exclude_none=True), ""))


def _changes(before: dict[str, Any], after: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in after.items():
        if isinstance(value, dict):
            yield from _changes(before[key], value, f"{prefix}{key}.")
        elif value != before[key]:
            yield f"{prefix}{key}", value
