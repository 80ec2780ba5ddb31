"""Guesses at several values, of which one may hit the answer."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from thinkshape.core.arithmetic import written_numbers
from thinkshape.core.tags import Span
from thinkshape.methods.diversity.reward.legs import Leg
from thinkshape.methods.diversity.reward.values import Value

FEWEST_WRONG_GUESSES = 2
REACH = 200

_EARLIER_SENTENCES = re.compile(r"\A.*[.!?]\s", re.DOTALL)
_MATH = re.compile(r"[\d=]")


def without_sweep(
    legs: list[Leg], value_of: Callable[[Leg, Span], Value], answer: Value
) -> tuple[list[Leg], int]:
    """The legs without the tags of a sweep, the lucky one included, and how many those are."""
    guesses = [_guesses(leg, value_of) for leg in legs]
    if len({value for found in guesses for value in found.values()} - {answer}) < FEWEST_WRONG_GUESSES:
        return legs, 0
    kept = [
        replace(leg, candidates=[span for span in leg.candidates if span not in found])
        for leg, found in zip(legs, guesses, strict=True)
    ]
    return kept, sum(map(len, guesses))


def _guesses(leg: Leg, value_of: Callable[[Leg, Span], Value]) -> dict[Span, Value]:
    """A guess has no maths before it in its sentence, and does not restate the last numbers."""
    guesses = {}
    for previous, span in pairwise([Span("", 0, 0), *leg.candidates]):
        before = leg.text[max(previous.end, span.start - REACH) : span.start]
        numbers = written_numbers(leg.text[span.start : span.end])
        restates = bool(numbers) and written_numbers(before)[-len(numbers) :] == numbers
        if not (restates or _MATH.search(_EARLIER_SENTENCES.sub("", before, count=1))):
            guesses[span] = value_of(leg, span)
    return guesses
