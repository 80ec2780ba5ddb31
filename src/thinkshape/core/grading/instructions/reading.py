"""A problem's instructions, each bound to its settings."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from thinkshape.core.errors import UserError, did_you_mean
from thinkshape.core.grading.instructions.checks import CHECKS
from thinkshape.core.types import Problem

IDS = "instruction_id_list"
SETTINGS = "kwargs"


def read_instructions(problem: Problem) -> list[Callable[[str], bool]]:
    """A check of the reply for each instruction, or a UserError that says what the problem lacks."""
    which = f"Problem {problem.id!r}" if problem.id else "An ifeval problem"
    ids, settings = problem.meta.get(IDS), problem.meta.get(SETTINGS)
    if not isinstance(ids, list | tuple) or not ids:
        raise UserError(
            f"{which} has no instructions to check. Give it the lists `{IDS}` and `{SETTINGS}`, "
            "as columns or in `Problem.meta`."
        )
    if settings is None:
        raise UserError(
            f"{which} has `{IDS}` but no `{SETTINGS}`. Add that column or, to score outputs on IFEval's own "
            "prompts, use --on ifeval."
        )
    if not isinstance(settings, list | tuple) or len(settings) != len(ids):
        raise UserError(
            f"{which} has {len(ids)} instruction(s), so its `{SETTINGS}` must be a list of as many objects. "
            "Write {} for an instruction with no settings."
        )
    return [_bound(name, given, which) for name, given in zip(ids, settings, strict=True)]


def without_padding(settings: Any) -> Any:
    """Tables give each instruction the keys of all others, as null, and so turn whole numbers into floats."""
    if not isinstance(settings, Mapping):
        return {} if settings is None else settings
    return {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in settings.items()
        if not (value is None or (isinstance(value, float) and math.isnan(value)))
    }


def _bound(name: Any, given: Any, which: str) -> Callable[[str], bool]:
    if not isinstance(name, str) or name not in CHECKS:
        hint = did_you_mean(str(name), CHECKS) or " Only IFEval's 25 types can be checked: remove the row."
        raise UserError(f"{which} has the unknown instruction {name!r:.80}.{hint}")
    given, values = without_padding(given), {}
    for key, rule in _rules(name).items():
        if not isinstance(given, Mapping) or key not in given:
            raise UserError(f"{which}: {name} needs `{key}`. Add it to the instruction's `{SETTINGS}`.")
        try:
            values[key] = rule.validate_python(given[key])
        except ValidationError as error:
            fault = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise UserError(f"{which}: `{key}` of {name} is {given[key]!r:.60}. {fault}.") from None
    return partial(CHECKS[name], **values)


@cache
def _rules(name: str) -> dict[str, TypeAdapter[Any]]:
    _, *settings = inspect.signature(CHECKS[name]).parameters.values()
    return {setting.name: TypeAdapter(setting.annotation) for setting in settings}
