"""Intervals."""


def share_interval(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays sensible at none right and at all right."""
    from scipy.stats import binomtest  # Slow to import.

    interval = binomtest(successes, trials).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)
