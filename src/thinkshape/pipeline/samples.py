"""Totals by problem, for outputs that hold several samples of each."""

import math
from statistics import NormalDist, fmean
from typing import Any

from thinkshape.core.fingerprint import problem_key
from thinkshape.core.statistics import share_interval


class Samples:
    """Keeps a digest and two counts for each problem."""

    def __init__(self) -> None:
        self._counts: dict[bytes, tuple[int, int]] = {}

    def add(self, record: dict[str, Any]) -> None:
        key = problem_key(record["question"], record["answer"], record["id"])
        right, drawn = self._counts.get(key, (0, 0))
        self._counts[key] = (right + bool(record["correct"]), drawn + 1)

    def summary(self) -> dict[str, Any]:
        counts = list(self._counts.values())
        if not counts:
            return {"accuracy_interval": None}
        if all(drawn == 1 for _, drawn in counts):
            return {"accuracy_interval": list(share_interval(sum(right for right, _ in counts), len(counts)))}
        k = min(drawn for _, drawn in counts)
        return {
            "accuracy_interval": _clustered_interval(counts),
            "samples": k,
            "problems": len(counts),
            "avg_at_k": fmean(right / drawn for right, drawn in counts),
            # The unbiased estimator of Chen et al. 2021.
            "pass_at_k": fmean(
                1 - math.comb(drawn - right, k) / math.comb(drawn, k) for right, drawn in counts
            ),
        }


def _clustered_interval(counts: list[tuple[int, int]]) -> list[float]:
    """Wilson's 95% interval, on as many independent outputs as would vary as much as these do."""
    z, trials = NormalDist().inv_cdf(0.975), _effective_outputs(counts)
    share = _share(counts)
    centre = share + z**2 / (2 * trials)
    reach = z * math.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
    low, high = ((centre + sign * reach) / (1 + z**2 / trials) for sign in (-1, 1))
    return [min(max(low, 0.0), share), max(min(high, 1.0), share)]


def _effective_outputs(counts: list[tuple[int, int]]) -> float:
    """From one for each problem, where its samples always agree, up to one for each output."""
    from scipy.stats import norm, t  # Slow to import.

    problems, outputs, share = len(counts), sum(drawn for _, drawn in counts), _share(counts)
    fewest = outputs**2 / sum(drawn**2 for _, drawn in counts)
    if problems == 1 or share in (0, 1):
        return fewest
    variance = problems / (problems - 1) * sum((r - share * drawn) ** 2 for r, drawn in counts) / outputs**2
    estimate = min(outputs, share * (1 - share) / variance) if variance else outputs
    # Few problems give a rough variance (Korn and Graubard 1998).
    return max(fewest, estimate * float(norm.ppf(0.975) / t.ppf(0.975, problems - 1)) ** 2)


def _share(counts: list[tuple[int, int]]) -> float:
    return sum(right for right, _ in counts) / sum(drawn for _, drawn in counts)
