"""A verdict in words."""

from collections.abc import Mapping
from typing import Any

from thinkshape.core.comparison import Comparison
from thinkshape.core.errors import UserError
from thinkshape.progress import note

SMALLEST_LIKELY_MARGIN = 0.25


def margin_share(margin_points: float) -> float:
    if not 0 <= margin_points < 100:
        raise UserError(
            f"The margin is {margin_points:g}. Give percentage points from 0 to under 100, such as 2."
        )
    if 0 < margin_points < SMALLEST_LIKELY_MARGIN:
        note(
            f"The margin is {margin_points:g} points. For {margin_points:.0%}, write {margin_points * 100:g}."
        )
    return margin_points / 100


def verdict_sentence(comparison: Comparison, tokens_estimated: bool) -> str:
    low, high = comparison.accuracy_interval
    accuracy = (
        f"accuracy changes by {points(comparison.accuracy_change)} points "
        f"(95% interval {points(low)} to {points(high)})"
    )
    tokens = "no tokens to compare"
    if comparison.token_ratio is not None:
        tokens = f"{comparison.token_ratio:.2f} times the {'estimated ' * tokens_estimated}tokens"
        if interval := comparison.token_ratio_interval:
            tokens += " ({:.2f} to {:.2f})".format(*interval)
    return f"On {comparison.n:,} problem(s), {accuracy}, with {tokens}. {_reason(comparison)}"


def control_sentence(found: Mapping[str, Any], as_well: bool) -> str:
    """`found` compares the trained model, before, with a control, after."""
    low, high = found["accuracy_interval"]
    sentence = (
        f"The cheaper control {found['after']['name']} did {'' if as_well else 'not do '}as well as "
        f"{found['before']['name']}: {points(found['accuracy_change'])} points "
        f"({points(low)} to {points(high)})"
    )
    sentence += (
        "." if found["token_ratio"] is None else f", with {found['token_ratio']:.2f} times its tokens."
    )
    is_unsure = as_well and low < -found["margin"]
    return sentence + " With this few problems, it may still be less accurate." * is_unsure


def points(share: float) -> str:
    return f"{round(share * 100, 1) + 0:+.1f}"  # Adding 0 turns -0.0 into 0.0.


def _reason(comparison: Comparison) -> str:
    (low, high), margin = comparison.accuracy_interval, f"the {comparison.margin * 100:g}-point margin"
    saves = bool(comparison.token_ratio_interval and comparison.token_ratio_interval[1] < 1)
    if comparison.verdict == "pass":
        if low > 0:
            return "It is more accurate and takes fewer tokens." if saves else "It is more accurate."
        return f"It takes fewer tokens, and any loss of accuracy is within {margin}."
    if comparison.verdict == "fail":
        if high < -comparison.margin:
            return f"It loses more accuracy than {margin}."
        return "It saves no tokens and gains no accuracy."
    if low < -comparison.margin:
        doubt = f"A loss beyond {margin} is neither shown nor ruled out."
    else:
        doubt = f"Accuracy is within {margin}, but neither fewer tokens nor higher accuracy is shown."
    if comparison.problems_needed is None:
        return f"{doubt} More problems are unlikely to settle it."
    return f"{doubt} About {comparison.problems_needed:,} problems would settle it."
