"""The checks on a model's nodes, made before the edges are paid for."""

from collections.abc import Sequence
from itertools import chain, product
from string import ascii_uppercase

from thinkshape.core.arithmetic import implied_numbers, read_calculations
from thinkshape.core.errors import Rejected
from thinkshape.core.types import Problem
from thinkshape.methods.graph.givens import CONSTANTS, read_givens
from thinkshape.methods.graph.steps import Step, forms
from thinkshape.methods.graph.teacher.prompts import Nodes

MAX_STEPS = 60
MAX_LABEL = 400

_IDS = [*ascii_uppercase, *map("".join, product("AB", ascii_uppercase))]


def named(labels: Sequence[str]) -> dict[str, str]:
    return dict(zip(_IDS, labels, strict=False))


def checked_steps(problem: Problem, reply: Nodes) -> dict[str, Step]:
    """The distinct steps, up to the one that gives the answer, under ids of our own."""
    labels = [label for label in dict.fromkeys(" ".join(n.content.split()) for n in reply.nodes) if label]
    if len(labels) > MAX_STEPS:
        raise Rejected("too many steps", f"Use at most {MAX_STEPS} steps.")
    if wordy := next((label for label in labels if len(label) > MAX_LABEL), None):
        raise Rejected("step too long", f'Shorten or split the step that begins "{wordy[:40]}".')
    steps = _up_to_answer([Step.read(label) for label in labels], problem.answer)
    for calculation in chain.from_iterable(step.calculations for step in steps):
        if not calculation.holds:
            raise Rejected(
                "false arithmetic",
                f'"{calculation.text}" is false. Follow the solution exactly, and write unknowns as letters.',
            )
    _check_working(steps, problem)
    return dict(zip(_IDS, steps, strict=False))


def _up_to_answer(steps: list[Step], answer: str) -> list[Step]:
    """What follows the answer is a check, or says it again."""
    ends = [position for position, step in enumerate(steps) if step.concludes(answer)]
    if not ends:
        raise Rejected("answer not reached", f'The last step must work out the answer, and end "= {answer}".')
    end = ends.pop()
    while not steps[end].calculations and ends[-1:] == [end - 1] and steps[end - 1].calculations:
        end = ends.pop()
    return steps[: end + 1]


def _check_working(steps: list[Step], problem: Problem) -> None:
    """The steps show maths if the trace does, and skip no calculation of the trace whose result they use."""
    worked = {found.value: found for found in read_calculations(problem.trace or "") if found.result}
    if worked and not any(step.calculations or step.variables or "=" in step.label for step in steps):
        raise Rejected("no working", "Show the maths of each step, with its numbers and its result.")
    known = set(read_givens(problem.question).numbers | CONSTANTS)
    for step in steps:
        for value in step.inputs:
            if value in worked and not forms(value) & known:
                raise Rejected(
                    "missing step", f'Add the step "{worked[value].text}" before its result is used.'
                )
        known |= step.outputs | implied_numbers(step.label)
