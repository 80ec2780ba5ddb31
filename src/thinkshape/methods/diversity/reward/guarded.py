"""The diversity term: pay for the tags that mark a route or a corrected slip, and charge for the others."""

from collections import Counter
from collections.abc import Mapping, Set
from functools import cache

from thinkshape.core.tags import CANDIDATE, Span, count_openings, read_tags, strip_tags
from thinkshape.core.thinking import Parts
from thinkshape.core.types import Problem, Verdict
from thinkshape.methods.diversity.reward.legs import Leg, read_legs
from thinkshape.methods.diversity.reward.progress import Progress, Reader
from thinkshape.methods.diversity.reward.reference import read_reference
from thinkshape.methods.diversity.reward.slips import find_slips
from thinkshape.methods.diversity.reward.sweeps import without_sweep
from thinkshape.methods.diversity.reward.values import Value, drafts_used_in, option_value

# A slip is easier to stage than a second route, so its transition counts for less.
SLIP = 0.5
# Real thinking rechecks and restates, so such tags cost at most this share. Junk can cost all the credit.
MOST_LOST_TO_IDLE = 0.3
# Candidates with fewer characters than this between them are a list.
LIST_GAP = 10


def guarded_diversity(
    problem: Problem,
    parts: Parts,
    verdict: Verdict,
    right: Set[str],
    weights: Mapping[str, float],
    caps: Mapping[str, int],
) -> float:
    """`right` holds the candidates that equal the reference, as they were written."""
    reply = parts.reply or ""
    if not count_openings(reply) and not count_openings(parts.thinking):
        return 0.0
    answer = Value.read(problem, strip_tags(verdict.answer or ""))
    same_as_answer = {answer, option_value(problem, answer.key)}
    is_used = drafts_used_in(reply if problem.kind == "ifeval" else "")

    @cache
    def value_of(text: str) -> Value:
        value = Value.read(problem, text)
        is_answer = value in same_as_answer or (verdict.correct and text in right) or is_used(text)
        return answer if is_answer else value

    def tagged(leg: Leg, span: Span) -> Value:
        return value_of(leg.text[span.start : span.end].strip())

    legs, malformed = read_legs(parts.thinking)
    legs, swept = without_sweep(legs, tagged, answer)
    candidates = [[tagged(leg, span) for span in leg.candidates] for leg in legs]
    reference = read_reference(problem)
    reader = Reader(problem, answer, reference.facts, reference.derivation if verdict.correct else None)
    progress = list(map(reader.follow, legs, candidates))
    counts = _count(legs, candidates, progress, answer, most_slips=max(caps["unique"] - 1, 1))
    counts["true"] *= verdict.correct
    restates = any(t.name == CANDIDATE and value_of(t.content.strip()) == answer for t in read_tags(reply))
    false_equations = sum(leg.false_equations for leg in legs)
    idle = counts["idle"] + restates + false_equations
    junk = counts["junk"] + malformed + swept + count_openings(reply) - restates
    # A false step or a stray tag can make one route look like two, so each cancels what it might have bought.
    for name, floor in (("transitions", 0), ("candidates", counts["unique"])):
        cancelled = min(false_equations + junk, counts[name] - floor)
        counts[name] -= cancelled
        idle += cancelled
    counts["true"] = min(counts["true"], counts["candidates"] - counts["unique"] + 1)

    paid = {name: min(counts[name], cap) for name, cap in caps.items()}
    credit = sum(weights[name] * count / caps[name] for name, count in paid.items() if count)
    # Confirmations stay out of this share, or repeating a candidate would raise it.
    marked = 1 + paid["transitions"] + paid["unique"]
    kept = marked / (marked + junk) * (1 - MOST_LOST_TO_IDLE * idle / (idle + 3))
    return credit * kept + weights["waste"] * (1 - kept)


def _count(
    legs: list[Leg], candidates: list[list[Value]], progress: list[Progress], answer: Value, most_slips: int
) -> dict[str, float]:
    """What is paid for, by name. Any other tag is "idle" if it is about the problem, and else "junk"."""
    first = next((index for index, made in enumerate(progress) if made.arrives), len(legs))
    first_sound = next(
        (index for index, made in enumerate(progress) if made.arrives and not made.fitted), len(legs)
    )
    slips, guesses = find_slips(legs, candidates, progress[: first + 1], most_slips)
    transitions = 0.0
    paid: Counter[Value] = Counter()
    unpaid: list[bool] = []  # whether each is idle
    for index, (leg, made) in enumerate(zip(legs, progress, strict=True)):
        is_sham = made.fitted and not made.arrives
        if index - 1 in slips:
            transitions += SLIP
        elif made.arrives and index > first_sound:
            transitions += 1
        elif index:
            unpaid.append(made.on_topic and index - 1 not in guesses and not is_sham)
        payable = {made.ends_on} if index in slips else set()
        if index >= first and (made.arrives or not (paid[answer] or is_sham)):
            payable.add(answer)
        results = {*made.results, *([answer] if made.works or index >= first else [])}
        results = set() if index in guesses or is_sham else results
        last_end = -LIST_GAP
        for value, span in zip(candidates[index], leg.candidates, strict=True):
            if value in payable:
                payable.remove(value)
                paid[value] += 1
            else:
                is_listed = span.start - last_end < LIST_GAP
                unpaid.append(not is_listed and (value in results or value.number in made.takes))
            last_end = span.end
    counts = {"candidates": paid.total(), "unique": len(paid), "true": paid[answer]}
    return {**counts, "transitions": transitions, "idle": sum(unpaid), "junk": unpaid.count(False)}
