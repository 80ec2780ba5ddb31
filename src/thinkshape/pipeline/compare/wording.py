"""A verdict in words."""

import math
from collections.abc import Mapping
from typing import Any

from thinkshape.core.comparison import Comparison, is_on_margin
from thinkshape.core.errors import UserError
from thinkshape.progress import note

SMALLEST_LIKELY_MARGIN = 0.25


def margin_share(typed: float | str) -> float:
    """From percentage points, with or without their sign."""
    text = str(typed).strip()
    try:
        margin = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        margin = math.nan
    if not 0 <= margin < 100:
        raise UserError(f"The margin is {text}. Give percentage points from 0 to under 100, such as 2.")
    if 0 < margin < SMALLEST_LIKELY_MARGIN and not text.endswith("%"):
        note(f"Warning: the margin is {margin:g} points. For {margin * 100:g}%, write {margin * 100:g}.")
    return margin / 100


def verdict_sentence(comparison: Comparison, tokens_estimated: bool) -> str:
    low, high = comparison.accuracy_interval
    accuracy = (
        f"accuracy changes by {points(comparison.accuracy_change)} points "
        f"(95% interval {points(low)} to {points(high)})"
    )
    tokens = "no tokens to compare"
    if comparison.token_ratio is not None:
        tokens = f"{times(comparison.token_ratio)} times the {'estimated ' * tokens_estimated}tokens"
        if interval := comparison.token_ratio_interval:
            tokens += " ({} to {})".format(*map(times, interval))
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
        "." if found["token_ratio"] is None else f", with {times(found['token_ratio'])} times its tokens."
    )
    is_unsure = as_well and low < -found["margin"]
    return sentence + " With this few problems, it may still be less accurate." * is_unsure


def points(share: float) -> str:
    return f"{round(share * 100, 1) + 0:+.1f}"  # Adding 0 turns -0.0 into 0.0.


def times(ratio: float) -> str:
    """With a third decimal where two would hide a change, or all of the tokens."""
    return f"{ratio:.3f}" if round(ratio, 2) in (0, 1) and ratio not in (0, 1) else f"{ratio:.2f}"


def _reason(comparison: Comparison) -> str:
    (low, high), margin = comparison.accuracy_interval, f"the {comparison.margin * 100:g}-point margin"
    cheapest, dearest = comparison.token_ratio_interval or (1, 1)
    if comparison.verdict == "pass":
        if low > 0:
            cost = " and takes fewer tokens" * (dearest < 1) + ", but takes more tokens" * (cheapest > 1)
            return f"It is more accurate{cost}."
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
        return f"{doubt} More problems with the same results would not settle it."
    proviso = ", if no accuracy is really lost" * is_on_margin(comparison.accuracy_change, comparison.margin)
    return f"{doubt} About {comparison.problems_needed:,} problems would settle it{proviso}."
