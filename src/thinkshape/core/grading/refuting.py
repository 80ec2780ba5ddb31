"""Proof that two values differ, which spares most wrong answers the wait for sympy."""

import re
from fractions import Fraction
from itertools import pairwise
from math import inf

from thinkshape.core.grading.bounds import bounds
from thinkshape.core.grading.numerals import read_number

_INEQUALITY = re.compile(r"<(?!-)|(?<!^)(?<!-)>")  # Not an arrow.
_MATRIX = re.compile(r"\\begin\{[pb]matrix\}[^&]*&.*\\end\{[pb]matrix\}")
_INTERVAL = re.compile(r" ?([(\[]) ?([^,]+?) ?, ?([^,]+?) ?([)\]]) ?")

End = Fraction | float
Interval = tuple[End, bool, End, bool]  # Each end, and whether it belongs.


def surely_differ(answer: str, reference: str) -> bool:
    """False says nothing."""
    given, wanted = bounds(answer), bounds(reference)
    if given is not None and wanted is not None:
        return bool(abs(given - wanted).a > 0)
    if given is not None or wanted is not None:
        other = answer if given is None else reference
        return bool(_INEQUALITY.search(other.rpartition("=")[2]) or _MATRIX.fullmatch(other))
    return _regions_differ(_intervals(answer), _intervals(reference))


def _regions_differ(given: list[Interval], wanted: list[Interval]) -> bool:
    ends = sorted({end for low, _, high, _ in given + wanted for end in (low, high) if abs(end) != inf})
    if not (given and wanted and ends):
        return False
    points = [ends[0] - 1, *ends, ends[-1] + 1, *((a + b) / 2 for a, b in pairwise(ends))]
    return any(_holds(given, point) != _holds(wanted, point) for point in points)


def _holds(region: list[Interval], point: End) -> bool:
    return any(
        low < point < high or (has_low and point == low) or (has_high and point == high)
        for low, has_low, high, has_high in region
    )


def _intervals(text: str) -> list[Interval]:
    """Empty unless the text is a union of intervals between plain numbers."""
    region = []
    for part in text.split(r"\cup"):
        if not (found := _INTERVAL.fullmatch(part)):
            return []
        low, high = (
            {r"\infty": inf, r"-\infty": -inf}.get(end, read_number(end)) for end in found.group(2, 3)
        )
        if low is None or high is None or low >= high:
            return []
        region.append((low, found[1] == "[", high, found[4] == "]"))
    return region
