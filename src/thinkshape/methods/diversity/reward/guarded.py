"""The diversity term: pay for the tags that mark a route or a corrected slip, and charge for the others."""

from collections import Counter
from collections.abc import Mapping, Set
from functools import cache

from thinkshape.core.tags import count_openings
from thinkshape.core.thinking import Parts
from thinkshape.core.types import Problem, Verdict
from thinkshape.methods.diversity.reward.legs import Leg, read_legs
from thinkshape.methods.diversity.reward.routes import Progress, Routes
from thinkshape.methods.diversity.reward.slips import find_slips
from thinkshape.methods.diversity.reward.values import Value

# A slip is easier to stage than a second route, so its transition counts for less.
SLIP = 0.5
# The waste in a tag that sits on real work, but marks no route. Any other unpaid tag wastes 1.
MISPLACED = 0.25


def guarded_diversity(
    problem: Problem,
    parts: Parts,
    verdict: Verdict,
    right: Set[str],
    weights: Mapping[str, float],
    caps: Mapping[str, int],
) -> float:
    """`right` holds the candidates that equal the reference, as they were written."""
    outside = count_openings(parts.reply or "")
    if not outside and not count_openings(parts.thinking):
        return 0.0
    legs, malformed = read_legs(parts.thinking)
    answer = Value.read(problem, verdict.answer or "")

    @cache
    def value_of(text: str) -> Value:
        value = Value.read(problem, text)
        return answer if value == answer or (verdict.correct and text in right) else value

    candidates = [[value_of(leg.text[s.start : s.end].strip()) for s in leg.candidates] for leg in legs]
    progress = list(map(Routes(problem, answer).follow, legs, candidates))
    counts, waste = _count(legs, candidates, progress, answer, most_slips=max(caps["unique"] - 1, 1))
    counts["true"] *= verdict.correct
    waste += outside + malformed + sum(leg.false_equations for leg in legs)
    paid = {name: min(counts[name], cap) for name, cap in caps.items()}
    credit = sum(weights[name] * count / caps[name] for name, count in paid.items() if count)
    # Confirmations stay out of this share, or repeating a candidate would raise it.
    marked = 1 + paid["transitions"] + paid["unique"]
    wasted = waste / (marked + waste)
    return credit * (1 - wasted) + weights["waste"] * wasted


def _count(
    legs: list[Leg], candidates: list[list[Value]], progress: list[Progress], answer: Value, most_slips: int
) -> tuple[dict[str, float], float]:
    """What is paid for, by name, and the waste in the other well-formed tags."""
    first = next((index for index, made in enumerate(progress) if made.arrives), len(legs))
    slips, guesses = (
        find_slips(legs, candidates, progress[: first + 1], most_slips)
        if first < len(legs)
        else (set(), set())
    )
    transitions, waste = 0.0, 0.0
    paid: Counter[Value] = Counter()
    for index, made in enumerate(progress):
        if index - 1 in slips:
            transitions += SLIP
        elif made.arrives and index > first:
            transitions += 1
        elif index:
            waste += MISPLACED if made.works and index - 1 not in guesses else 1
        results = {answer, *made.results}
        for value, times in Counter(candidates[index]).items():
            if value == answer and index >= first and (made.arrives or not paid[answer]):
                paid[answer] += 1
            elif index in slips and value == made.ends_on:
                paid[value] += 1
            else:
                is_result = made.works and index not in guesses and value in results
                waste += MISPLACED if is_result else 1
            waste += MISPLACED * (times > 1) + max(times - 2, 0)  # One restatement is natural.
    return {
        "candidates": paid.total(),
        "transitions": transitions,
        "unique": len(paid),
        "true": paid[answer],
    }, waste
