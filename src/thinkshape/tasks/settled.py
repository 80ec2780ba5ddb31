"""Where a thinking first has its answer, and where it has settled on it.

It has settled with the first passage that closes on the answer, if that is no guess, no new work follows, and
no later passage gives another answer. A cut that is too late only saves less. One that is too early teaches a
model to guess, so doubt means later.
"""

import re
from collections.abc import Iterator, Sequence

from thinkshape.tasks import extraction
from thinkshape.tasks.base import Problem
from thinkshape.tasks.claims import UNSURE, Sought, numerals_in, sought_answer

LOOK_AHEAD = 3  # passages

# The words that open a doubt. Without them, in another language, a cut only comes later.
_DOUBT = (
    r"(?:Wait|But wait|But let|Hmm|Hold on|Alternatively|Is that|So,? (?:does|is) |Just to|Double-check"
    r"|Moment|Warte|Espera|Attend[sez]|Aspetta|Подожд|Провер|等等|等一下|再检查|待って|잠깐)"
)
_TURN = rf"(?:{_DOUBT}|Let me|Let['’]s|让我)"
_IS_DOUBT = re.compile(rf"\W*{_DOUBT}")
_IS_CHECK = re.compile(
    r"(?i)[^\d.。\n]{0,40}?(?:check|v[eé]rif|confirm|make sure|another (?:way|approach|method)|alternatively"
    r"|prüf|comprob|провер|检查|验证|確認|확인)"
)
_BEFORE_TURN = rf"\.(?= {_TURN})|。(?={_TURN})"
_PARAGRAPH, _LINE = re.compile(rf"\n\s*\n|{_BEFORE_TURN}"), re.compile(rf"\n|{_BEFORE_TURN}")
_SENTENCE = re.compile(r"\.(?= [^\Wa-z\d])|。")
_BLOCK_MARKS = ("$$", "```", "\\[", "\\]")


def first_appeared(problem: Problem, thinking: str, answer: str) -> int | None:
    """The offset after the first mention of `answer` that is no coincidence, or None."""
    if not (sought := sought_answer(problem, answer)):
        return None
    return sought.first_mention(thinking) or first_reached(problem, thinking, answer)


def first_reached(problem: Problem, thinking: str, answer: str) -> int | None:
    """The offset after the passage with which the thinking has settled on `answer`, or None."""
    if not (sought := sought_answer(problem, answer)):
        return None
    spans = list(_passages(thinking))
    passages = [passage for passage, _ in spans]
    last_rival = next((n for n in reversed(range(len(spans))) if sought.has_rival(passages[n])), -1)
    ends = (spans[place][1] for place in _settling(sought, passages) if place > last_rival)
    return next(
        (end for end in ends if not extraction.withdraws(thinking[end : end + extraction.WINDOW])), None
    )


def _settling(sought: Sought, passages: Sequence[str]) -> Iterator[int]:
    seen, derived_at = set(sought.givens), None
    for place, passage in enumerate(passages):
        seen.update(numerals_in(passage))
        if not (claim := sought.claim(passage, is_first=place == 0)) or UNSURE.search(claim.words):
            continue
        following = passages[place + 1 : place + 1 + LOOK_AHEAD]
        is_recent = derived_at is not None and place - derived_at <= LOOK_AHEAD
        derived_at = place if claim.has_reason else derived_at
        if sought.is_common and not claim.is_announced:
            # It may be a step on the way, unless the thinking then turns to doubt it, or just says it again.
            turns = not following or _IS_DOUBT.match(following[0]) or _IS_CHECK.match(following[0])
            is_final = (claim.has_reason and turns) or (is_recent and (turns or "=" not in claim.words))
        else:
            # With no calculation of its own, it is a guess unless other numbers were worked out before it.
            is_final = derived_at is not None or not seen <= sought.givens | sought.numerals
        if (claim.is_announced and derived_at is not None) or (
            is_final and not _is_new_work(following, seen, sought)
        ):
            yield place


def _is_new_work(following: Sequence[str], seen: set[str], sought: Sought) -> bool:
    """Whether a new number comes before any check, or an equation without the answer before any doubt."""
    is_doubted = False
    for passage in following:
        if _IS_CHECK.match(passage):
            return False
        numerals, is_doubted = numerals_in(passage), is_doubted or bool(_IS_DOUBT.match(passage))
        is_other = "=" in passage and sought.numerals.isdisjoint(numerals)
        if (is_other and not is_doubted) or not seen.issuperset(numerals):
            return True
    return False


def _passages(text: str) -> Iterator[tuple[str, int]]:
    """Paragraphs, else lines, else sentences, and their ends: also before a doubt, never in a formula."""
    breaks = _PARAGRAPH if "\n\n" in text or "\n\r\n" in text else _LINE if "\n" in text else _SENTENCE
    start = done = marks = 0
    used = [mark for mark in _BLOCK_MARKS if mark in text]
    for end in [*(found.end() for found in breaks.finditer(text)), len(text)]:
        marks += sum(text.count(mark, done, end) for mark in used)
        done = end
        if marks % 2 == 0 or end == len(text):
            if passage := text[start:end].strip():
                yield passage, text.index(passage[0], start) + len(passage)
            start = end
