"""Whether one side saves tokens without losing accuracy, from problems that both sides answered.

docs/compare.md gives the rule and the reasons for both intervals.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

DEFAULT_MARGIN_POINTS = 2.0
TAIL = 0.025
WEIGHTINGS = 20_000
RESAMPLES = 2_000
MOST_PROBLEMS = 1_000_000
_CELLS_AT_ONCE = 2_000_000
_ROUND_SIZES = [*range(2, 10), *(digits * 10**power for power in range(5) for digits in range(10, 100))]

Interval = tuple[float, float]


class Pair(NamedTuple):
    """One problem: the change in its share of right answers, and its mean tokens on each side."""

    change: float
    tokens_before: float
    tokens_after: float


@dataclass(frozen=True)
class Comparison:
    """Shares run from 0 to 1. `problems_needed` is None unless more problems would likely settle it."""

    verdict: str
    n: int
    margin: float
    accuracy_change: float
    accuracy_interval: Interval
    token_ratio: float | None
    token_ratio_interval: Interval | None
    problems_needed: int | None


def compare_pairs(pairs: Sequence[Pair], margin: float, *, with_size: bool = True) -> Comparison:
    changes = Counter(round(pair.change, 9) for pair in pairs)
    # Sorted, so that the order of the rows does not change the resamples.
    tokens = np.array(sorted(pair[1:] for pair in pairs), dtype=float)
    before, after = tokens.sum(axis=0)
    ratio = float(after / before) if before else None
    accuracy, cost = _change_interval(changes), _ratio_interval(tokens)
    verdict = _verdict(accuracy, cost, margin)
    change = math.fsum(pair.change for pair in pairs) / len(pairs)
    expected = _balanced(changes) if is_on_margin(change, margin) else changes
    is_open = with_size and verdict == "inconclusive"
    needed = _problems_needed(expected, len(pairs), ratio, cost, margin) if is_open else None
    return Comparison(verdict, len(pairs), margin, change, accuracy, ratio, cost, needed)


def is_on_margin(change: float, margin: float) -> bool:
    """As with 1 lost of 50. No size settles such a loss, so the size is given for no loss."""
    return math.isclose(change, -margin)


def _balanced(changes: Counter[float]) -> dict[float, float]:
    """As many flips, but half of them each way."""
    return {sign * size: (changes[size] + changes[-size]) / 2 for size in changes for sign in (1, -1)}


def _verdict(accuracy: Interval, cost: Interval | None, margin: float) -> str:
    (low, high), (cheapest, dearest) = accuracy, cost or (0.0, math.inf)
    if low >= -margin and (dearest < 1 or low > 0):
        return "pass"
    return "fail" if high < -margin or (cheapest >= 1 and high <= 0) else "inconclusive"


def _change_interval(changes: Mapping[float, float]) -> Interval:
    """A Bayesian bootstrap with one more problem, which is lost for the low end and gained for the high end.

    A plain bootstrap has no width where no answer differs. Problems with one change share one weight.
    """
    values, counts = zip(*sorted(changes.items()), strict=True)
    weights = np.random.default_rng(0).dirichlet([*counts, 1], WEIGHTINGS)
    seen, unseen = weights[:, :-1] @ np.array(values), weights[:, -1]
    return float(np.quantile(seen - unseen, TAIL)), float(np.quantile(seen + unseen, 1 - TAIL))


def _ratio_interval(tokens: np.ndarray) -> Interval | None:
    """A percentile bootstrap, widened as Student's t widens the normal, since few problems understate it."""
    from scipy.special import ndtr, stdtrit  # Slow to import.

    if (n := len(tokens)) < 2:
        return None
    random, at_once = np.random.default_rng(0), max(1, _CELLS_AT_ONCE // n)
    ratios = []
    for done in range(0, RESAMPLES, at_once):
        drawn = random.integers(n, size=(min(at_once, RESAMPLES - done), n))
        before, after = (side.take(drawn).sum(axis=1) for side in tokens.T)
        ratios.append(np.divide(after, before, out=np.full_like(after, np.inf), where=before > 0))
    tail = ndtr(math.sqrt(n / (n - 1)) * stdtrit(n - 1, TAIL))
    low, high = np.quantile(np.concatenate(ratios), [tail, 1 - tail], method="nearest")
    return (float(low), float(high)) if math.isfinite(high) else None


def _problems_needed(
    changes: Mapping[float, float], n: int, ratio: float | None, cost: Interval | None, margin: float
) -> int | None:
    """The size at which the same shares of flips and the same ratio would give a verdict."""

    def is_settled(size: int) -> bool:
        accuracy = _change_interval({change: count * size / n for change, count in changes.items()})
        narrowed = None
        if ratio is not None:
            low, high = (ratio + (end - ratio) * math.sqrt(n / size) for end in cost or (ratio, ratio))
            narrowed = (low, high)
        return _verdict(accuracy, narrowed, margin) != "inconclusive"

    if cost and is_settled(n):  # With balanced flips: there are enough problems, and the loss is real.
        return None
    sizes = [size for size in (*_ROUND_SIZES, MOST_PROBLEMS) if size > n]
    place = bisect_left(sizes, True, key=is_settled)
    return sizes[place] if place < len(sizes) else None
