"""Intervals and fits."""

from collections.abc import Sequence

# A line goes through any two points.
MIN_POINTS = 3


def share_interval(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays sensible at none right and at all right."""
    from scipy.stats import binomtest  # Slow to import.

    interval = binomtest(successes, trials).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)


def linear_fit(xs: Sequence[float], ys: Sequence[float]) -> dict[str, float] | None:
    """Least squares, with the p-value of the slope. None if there are too few points, or no spread."""
    if len(xs) < MIN_POINTS or len(set(xs)) == 1 or len(set(ys)) == 1:
        return None
    from scipy.stats import linregress

    fit = linregress(xs, ys)
    values = {"slope": fit.slope, "intercept": fit.intercept, "r_squared": fit.rvalue**2, "p": fit.pvalue}
    return {name: float(value) for name, value in values.items()}
