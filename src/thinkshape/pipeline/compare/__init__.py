"""The verdict on two evaluations, with the problems that flipped."""

from collections import Counter
from dataclasses import asdict
from statistics import fmean
from typing import Any

from thinkshape.core.comparison import Pair, compare_pairs
from thinkshape.core.errors import UserError
from thinkshape.pipeline.compare.causes import CAUSES
from thinkshape.pipeline.compare.outcomes import Outcome
from thinkshape.pipeline.compare.pairing import pair_up
from thinkshape.pipeline.compare.sides import Side
from thinkshape.pipeline.compare.wording import verdict_sentence


def compare_sides(before: Side, after: Side, margin: float) -> dict[str, Any]:
    if before.estimated != after.estimated:
        counted, estimated = (after, before) if before.estimated else (before, after)
        raise UserError(
            f"{counted.name} has token counts and {estimated.name} has none, and an estimate cannot be "
            "compared with a count. Name its counts with --column tokens=NAME, or pass --column tokens= to "
            "estimate both."
        )
    pairing = pair_up(before, after)
    pairs = [Pair(new.share - old.share, old.mean_tokens, new.mean_tokens) for old, new in pairing.pairs]
    comparison = compare_pairs(pairs, margin)
    lost = [_flip(old, new, new) for old, new in pairing.pairs if new.share < old.share]
    gained = [_flip(old, new, old) for old, new in pairing.pairs if new.share > old.share]
    return asdict(comparison) | {
        "sentence": verdict_sentence(comparison, before.estimated),
        "before": _totals([old for old, _ in pairing.pairs]),
        "after": _totals([new for _, new in pairing.pairs]),
        "tokens_estimated": before.estimated,
        "only_before": len(pairing.only_before),
        "only_after": len(pairing.only_after),
        "warnings": pairing.warnings,
        "causes": {"lost": _by_cause(lost), "gained": _by_cause(gained)},
        "flipped": {"lost": lost, "gained": gained},
    }


def _flip(old: Outcome, new: Outcome, worse: Outcome) -> dict[str, Any]:
    cause = Counter(worse.causes).most_common(1)[0][0]
    return {"id": new.id, "cause": cause, "before": old.share, "after": new.share}


def _by_cause(flips: list[dict[str, Any]]) -> dict[str, int]:
    counts = Counter(flip["cause"] for flip in flips)
    return {cause: counts[cause] for cause in CAUSES}


def _totals(outcomes: list[Outcome]) -> dict[str, float | None]:
    prompts = [each.prompt_tokens / each.samples for each in outcomes if each.prompt_tokens is not None]
    return {
        "samples": sum(each.samples for each in outcomes),
        "accuracy": fmean(each.share for each in outcomes),
        "tokens": fmean(each.mean_tokens for each in outcomes),
        "prompt_tokens": fmean(prompts) if len(prompts) == len(outcomes) else None,
    }
