"""Answers that a reply gives only under a condition."""

import re
from collections.abc import Callable
from itertools import pairwise

from thinkshape.core.grading import wording
from thinkshape.core.grading.boxes import find_boxes

# A displayed formula belongs to the sentence that leads to it.
_BREAK = re.compile(
    r"(?<=[.!?。])[*_)]{0,3}\s|\n(?!\s{0,4}(?:\\[\[\]]|\$\$|\\boxed))"
    r"|(?=(?:[;(] ?|,? (?:but|(?:al)?though) )[Ii]f )"
)
_CONDITION = re.compile(
    r"""\bif\b(?!\ (?:we|you)\ (?:add|subtract|multiply|divide|double|substitute|plug|simplify|solve)\b)
      | \b(?:unless|assuming|suppos(?:e|ing)|in\ case|would\ have\ been)\b
      | ^\W{0,4}(?:had|were|should)\ (?:the|it|we|you|they|there)\b
      | ^\W{0,4}without\ (?!loss) | 如果""",
    re.IGNORECASE | re.VERBOSE,
)
# Every condition has one of these. Most text has none, and they are far quicker to look for.
_HINTS = (
    "unless",
    "assuming",
    "suppos",
    "in case",
    "have been",
    "had ",
    "were ",
    "should ",
    "without ",
    "如果",
)
_IF = re.compile(r"if\b")
_ANOTHER_READING = re.compile(r"\b(?:meant|intended|instead|interpret\w*|asked)\b", re.IGNORECASE)
_CONCLUSION = re.compile(r"\W*(?:so|thus|hence|therefore|final\w*|wait|actually)\b", re.IGNORECASE)


def committed_answer(reply: str, find: Callable[[str], str | None]) -> str | None:
    """What `find` gives once remarks are set aside. Answers under different conditions are rivals."""
    conditionals = _conditionals(reply)
    if not conditionals:
        return find(reply)
    plain = _first_announcement(_blanked(reply, conditionals))
    if plain is None:
        cases = [reply[part] for part in conditionals if _first_announcement(reply[part]) is not None]
        rivals = [answer for case in cases[-wording.MAX_STATEMENTS :] if (answer := find(case))]
        if len(rivals) > 1:
            return wording.listed(rivals)
    # Before any answer, "if she buys 3" is ordinary working.
    remarks = [
        part
        for part in conditionals
        if (plain is not None and part.start > plain) or _ANOTHER_READING.search(reply[part])
    ]
    return (find(_blanked(reply, remarks).rstrip()) if remarks else None) or find(reply)


def _conditionals(reply: str) -> list[slice]:
    if not _may_have_condition(reply):
        return []
    edges = [0, *(found.end() for found in _BREAK.finditer(reply)), len(reply)]
    return [
        slice(start, end)
        for start, end in pairwise(edges)
        if _may_have_condition(sentence := reply[start:end])
        and _CONDITION.search(sentence)
        and (not _CONCLUSION.match(sentence) or _ANOTHER_READING.search(sentence))
    ]


def _may_have_condition(text: str) -> bool:
    lower = text.lower()
    return any(map(lower.__contains__, _HINTS)) or bool(_IF.search(lower))


def _first_announcement(text: str) -> int | None:
    """Where the first box or stated value is. An "Answer:" over a line of working is neither."""
    stated = [s for s in wording.statements(text) if s.text and not re.match(r"[A-Z][a-z]+ \w+ ", s.text)]
    return min((span.start for span in [*find_boxes(text), *stated] if span.text), default=None)


def _blanked(reply: str, parts: list[slice]) -> str:
    characters = list(reply)
    for part in parts:
        characters[part] = "\n".rjust(part.stop - part.start)
    return "".join(characters)
