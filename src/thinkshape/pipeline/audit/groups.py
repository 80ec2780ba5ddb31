"""What GRPO would learn from sampled outputs: only differences within a problem's group count."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from thinkshape.core import thinking
from thinkshape.core.fingerprint import problem_key
from thinkshape.core.types import Completion, Method, Problem, Verdict
from thinkshape.pipeline.audit.contest import TOLERANCE
from thinkshape.pipeline.audit.original import blanked
from thinkshape.pipeline.records import checked_score


@dataclass(frozen=True, slots=True)
class Sample:
    """All that is kept of an output. `content` is the part of its reward that is lost by blanking it out."""

    terms: Mapping[str, float]
    reward: float
    content: float
    correct: bool
    layout: tuple[bool, ...]


def group_key(problem: Problem) -> bytes:
    return problem_key(problem.question, problem.answer, problem.id)


def read_sample(method: Method, problem: Problem, completion: Completion, verdict: Verdict) -> Sample:
    score, blank = (checked_score(method, problem, c) for c in (completion, blanked(completion)))
    parts = thinking.split(completion.text, completion.thinking_open)
    layout = (parts.closed, bool(parts.thinking), verdict.answer is not None)
    return Sample(score.terms, score.total, score.total - blank.total, verdict.correct, layout)


def summarize_groups(groups: list[list[Sample]]) -> dict[str, Any]:
    counts, shares, decided = Counter[str](), defaultdict[str, float](float), Counter[str]()
    for group in groups:
        right, wrong = ([s.reward for s in group if s.correct is wanted] for wanted in (True, False))
        upsets = sum(lost > won + TOLERANCE for lost in wrong for won in right)
        counts.update(
            pairs=len(right) * len(wrong), upsets=upsets, mixed=bool(right and wrong), upset=upsets > 0
        )
        if _is_flat([sample.reward for sample in group]):
            counts["flat"] += 1
            continue
        is_alike = len({(sample.correct, sample.layout) for sample in group}) == 1
        counts["length"] += is_alike and _is_flat([sample.content for sample in group])
        own = _variance_shares(group)
        decided[max(own, key=lambda term: own[term])] += 1
        for term, share in own.items():
            shares[term] += share
    ranked = len(groups) - counts["flat"]
    return {
        "n": len(groups),
        "outputs": sum(map(len, groups)),
        "no_signal": counts["flat"],
        "length_only": counts["length"],
        "deciding_term": max(shares, key=lambda term: shares[term], default=None),
        "terms": {t: {"share": share / ranked, "groups_decided": decided[t]} for t, share in shares.items()},
        "mixed": counts["mixed"],
        "wrong_over_right_groups": counts["upset"],
        "right_wrong_pairs": counts["pairs"],
        "wrong_over_right_pairs": counts["upsets"],
    }


def _is_flat(values: list[float]) -> bool:
    return max(values) - min(values) <= TOLERANCE


def _variance_shares(group: list[Sample]) -> dict[str, float]:
    """Each term's covariance with the reward, over the reward's variance. The shares sum to 1."""
    mean = fmean(sample.reward for sample in group)
    variance = sum((sample.reward - mean) ** 2 for sample in group)
    shares = {}
    for term in dict.fromkeys(term for sample in group for term in sample.terms):
        centre = fmean(sample.terms.get(term, 0.0) for sample in group)
        shares[term] = sum((s.terms.get(term, 0.0) - centre) * (s.reward - mean) for s in group) / variance
    return shares
