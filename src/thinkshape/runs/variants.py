"""Variants: named sets of overrides, which is all that an ablation or a trained control is."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from thinkshape.core.errors import UserError, did_you_mean

CONTROL = "control"
READY_MADE: dict[str, dict[str, Any]] = {
    "short-prose": {CONTROL: True, "method": "short-prose", "grpo": None},
    "task-and-length": {
        CONTROL: True,
        "method": {"name": "plain", "weights": {"format": 0}},
        "teacher": "rules",
        "sft": None,
    },
}


def variants_by_name(written: Any) -> dict[str, Any]:
    """From a mapping of names, or from a list of names, one-name mappings and overrides with a `name`."""
    if isinstance(written, Mapping):
        written = [{name: overrides} for name, overrides in written.items()]
    variants: dict[str, Any] = {}
    for item in written if isinstance(written, list) else [written] if written else []:
        name, overrides = _named(item)
        if name in variants:
            raise UserError(f"Two variants are called {name!r}. Give each a name of its own.")
        if not name.strip() or "/" in name or ":" in name:
            raise UserError(f"A variant is called {name!r}. Give it a name, with no / or : in it.")
        variants[name] = copy.deepcopy(_changes(name, overrides))
    return variants


def set_in_variants(variants: dict[str, Any], path: str, value: Any) -> None:
    """`path` is a variant's name, which may hold dots, and then perhaps one of its keys."""
    known = [name for name in variants if f"{path}.".startswith(f"{name}.")]
    name = max(known, key=len, default=path.partition(".")[0])
    if key := path[len(name) + 1 :]:
        changes = variants.setdefault(name, {})
        changes.pop(key, None)  # Changes apply in order, and this one must come last.
        changes[key] = value
    elif value is not None:
        variants[name] = value
    elif variants.pop(name, None) is None:
        raise UserError(f"There is no variant {name!r} to remove.{did_you_mean(name, variants)}")


def dotted(overrides: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A mapping changes only the keys that it has, unless it names another method or source."""
    for key, value in overrides.items():
        path = prefix + (str(key).lower() if isinstance(key, bool) else str(key))
        if isinstance(value, Mapping) and value and not {"name", "source"} & value.keys():
            yield from dotted(value, f"{path}.")
        else:
            yield path, value


def _named(item: Any) -> tuple[str, Any]:
    if isinstance(item, str):
        return item, item
    if isinstance(item, Mapping) and isinstance(item.get("name"), str | int | float):
        return str(item["name"]), {key: value for key, value in item.items() if key != "name"}
    if isinstance(item, Mapping) and len(item) == 1:
        ((name, overrides),) = item.items()
        return str(name), overrides
    raise UserError(f"A variant has no name: {item!r:.80}. Write it as `my-name: {{grpo.steps: 10}}`.")


def _changes(name: str, overrides: Any) -> dict[str, Any]:
    """A variant with a ready-made one's name starts from that one."""
    if isinstance(overrides, str):
        if overrides not in READY_MADE:
            raise UserError(
                f"There is no ready-made variant {overrides!r}.{did_you_mean(overrides, READY_MADE)} "
                "One of your own is written as `my-name: {grpo.steps: 10}`."
            )
        overrides = READY_MADE[overrides]
    if not isinstance(overrides, Mapping | None):
        raise UserError(
            f"The variant {name} is {overrides!r:.80}. Give the keys that it changes, as in "
            f"`{name}: {{grpo.steps: 10}}`."
        )
    if name not in READY_MADE:
        return dict(overrides or {})
    own = dict(dotted(overrides or {}))
    return {key: value for key, value in READY_MADE[name].items() if key not in own} | own
