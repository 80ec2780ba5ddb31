"""A recipe as plain values: its short forms written out, and single keys replaced."""

import copy
from collections.abc import Mapping
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.runs.variants import set_in_variants, variants_by_name

_SHORT_FORMS = {"method": "name", "verifier": "name", "teacher": "model", "traces": "model"}
_DECODING_KEYS = ("decodings", "controls")


def with_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Keys are dotted paths, such as `sft.learning_rate`."""
    recipe = copy.deepcopy(dict(values))
    _expand(recipe)
    for path, value in overrides.items():
        if path.startswith("variants."):
            set_in_variants(recipe.setdefault("variants", {}), path.partition(".")[2], copy.deepcopy(value))
        else:
            _assign(recipe, path, copy.deepcopy(value))
        _expand(recipe)
    return recipe


def _expand(recipe: dict[str, Any]) -> None:
    for key, first_key in _SHORT_FORMS.items():
        if key in recipe:
            recipe[key] = _long_form(recipe[key], first_key)
    if isinstance(teacher := recipe.get("teacher"), dict) and "edges" in teacher:
        teacher["edges"] = _long_form(teacher["edges"], "model")
    if isinstance(evaluate := recipe.get("evaluate"), dict):
        evaluate |= {key: _long_forms(evaluate[key], "name") for key in _DECODING_KEYS if key in evaluate}
        if isinstance(evaluate.get("margin"), str):
            evaluate["margin"] = evaluate["margin"].rstrip("% ")
    if "variants" in recipe:
        recipe["variants"] = variants_by_name(recipe["variants"])
    for key in ("filter", "attention"):
        if isinstance(recipe.get(key), bool):
            recipe[key] = {} if recipe[key] else None
    if "trackers" in recipe and not isinstance(recipe["trackers"], list):
        recipe["trackers"] = [recipe["trackers"]] if recipe["trackers"] else []
    for stage in (recipe.get("sft"), recipe.get("grpo")):
        if isinstance(stage, dict) and isinstance(stage.get("lora"), bool):
            stage["lora"] = {} if stage["lora"] else None
    data = recipe.get("data")
    if not isinstance(data, dict):
        return
    for key, value in data.items():
        if key in ("train", "grpo", "test"):
            data[key] = _long_forms(value, "source")
        elif key == "validation" and type(value) in (int, float):
            data[key] = {"hold_out": value}
        elif key == "validation":
            data[key] = _long_form(value, "source")


def _long_form(value: Any, key: str) -> Any:
    return {key: value} if isinstance(value, str) else value


def _long_forms(value: Any, key: str) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    return [_long_form(item, key) for item in items if item is not None]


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
