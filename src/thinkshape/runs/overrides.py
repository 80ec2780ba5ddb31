"""A recipe as plain values: its short forms written out, and single keys replaced."""

import copy
from collections.abc import Mapping
from typing import Any

from thinkshape.core.errors import UserError


def with_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Keys are dotted paths, such as `sft.learning_rate`."""
    recipe = copy.deepcopy(dict(values))
    _expand(recipe)
    for path, value in overrides.items():
        _assign(recipe, path, copy.deepcopy(value))
        _expand(recipe)
    return recipe


def _expand(recipe: dict[str, Any]) -> None:
    for key in ("method", "verifier"):
        if key in recipe:
            recipe[key] = _long_form(recipe[key], "name")
    for stage in (recipe.get("sft"), recipe.get("grpo")):
        if isinstance(stage, dict) and isinstance(stage.get("lora"), bool):
            stage["lora"] = {} if stage["lora"] else None
    data = recipe.get("data")
    if not isinstance(data, dict):
        return
    for key, value in data.items():
        if key == "test":
            sources = value if isinstance(value, list) else [value]
            data[key] = [_long_form(source, "source") for source in sources if source is not None]
        else:
            data[key] = _long_form(value, "source")


def _long_form(value: Any, key: str) -> Any:
    return {key: value} if isinstance(value, str) else value


def _assign(recipe: dict[str, Any], path: str, value: Any) -> None:
    key, _, rest = path.partition(".")
    if not rest:
        recipe[key] = value
        return
    if not recipe.get(key):
        recipe[key] = {}
    # A path through a list, such as `data.test.limit`, reaches every item.
    for inner in recipe[key] if isinstance(recipe[key], list) else [recipe[key]]:
        if not isinstance(inner, dict):
            raise UserError(f"Cannot set `{path}`: `{key}` is a single value. Set `{key}` itself.")
        _assign(inner, rest, value)
