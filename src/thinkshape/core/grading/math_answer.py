"""The final answer of a reply to a math problem."""

import re
from itertools import pairwise

from thinkshape.core.grading import prose, wording
from thinkshape.core.grading.boxes import Span, find_boxes

_APPROXIMATE = re.compile(r"approx|about|roughly|≈")
_NUMBER = r"-?\d+(?:/\d+)?"
_RIVAL_AFTER = re.compile(
    rf"[\s$,(\\)]*or (?:maybe |perhaps |possibly )?[$\\(]*({_NUMBER})[$\\)]*"
    r"(?:[.,]?\s*$|[.,]\s| if| depending)"
)
_RIVAL_BEFORE = re.compile(rf"(?:either|answer is) [$\\(]*({_NUMBER})[$\\),]* or [$\\(]*$")


def find(reply: str, complete: bool = True) -> str | None:
    """The last box, unless a later statement replaces it; else a stated answer; else the closing sentence.

    Answers offered side by side come back as one list. An incomplete reply has no closing sentence.
    """
    boxes = _offered_boxes(reply)
    for statement in wording.statements(reply):
        if boxes and statement.start < boxes[-1].end:
            break
        value = _correction(statement.text) if boxes else prose.stated_value(statement.text)
        if value:
            return None if _withdrawn(reply, statement) else value
    if boxes:
        return _from_boxes(reply, boxes)
    closing = wording.last_sentences(reply)
    return prose.concluding_value(closing[-1]) if closing and complete else None


def boxed_parts(reply: str) -> str | None:
    """All the boxes as one list, for a reply that boxes each part of its answer where it reaches it."""
    boxes = _offered_boxes(reply)
    if len(boxes) < 2 or any(wording.corrects(reply[a.end : b.start]) for a, b in pairwise(boxes)):
        return None
    return _listed([box.text for box in boxes])


def _offered_boxes(reply: str) -> list[Span]:
    """The boxes, less those that are denied ("not 5") or that only round the one before."""
    offered: list[Span] = []
    for box in find_boxes(reply):
        lead_in = reply[max(box.start - 20, 0) : box.start]
        rounds = offered and box.start - offered[-1].end < 40 and _APPROXIMATE.search(lead_in)
        if not rounds and not wording.denies(reply, box):
            offered.append(box)
    return offered


def _from_boxes(reply: str, boxes: list[Span]) -> str | None:
    last = boxes[-1]
    if not last.text:
        return None
    following = reply[last.end : last.end + wording.WINDOW]
    if wording.withdraws(following):
        return _replacement(following)
    group = wording.last_group(reply, boxes)
    before = _RIVAL_BEFORE.search(reply[max(group[0].start - 60, 0) : group[0].start])
    rivals = [rival[1] for rival in (before, _RIVAL_AFTER.match(following)) if rival]
    return _listed([box.text for box in group] + rivals)


def _correction(sentence: str) -> str | None:
    """After a box, only a plain value counts: "the answer is 3 more than that" is a remark."""
    remark = re.search(r"\b(?:than|times|digits?|of|if|when)\b", sentence)
    return None if remark else prose.leading_value(sentence)


def _replacement(following: str) -> str | None:
    """The value in "that is wrong, it should be 16"."""
    found = re.search(r"\b[Ii]t(?: should be| must be| is|['’]s)(?: actually)? (.+)[.!]\s*$", following)
    return prose.leading_value(found[1]) if found else None


def _withdrawn(reply: str, statement: Span) -> bool:
    after_value = re.split(r",? but |, which ", statement.text, maxsplit=1)[1:]
    following = "".join(f"which {rest} " for rest in after_value) + reply[statement.end :][: wording.WINDOW]
    return wording.withdraws(following)


def _listed(answers: list[str]) -> str:
    return ", ".join(dict.fromkeys(answers))
