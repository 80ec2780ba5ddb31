"""The final answer of a reply to a math problem."""

import re
from itertools import pairwise

from thinkshape.core.grading import prose, wording
from thinkshape.core.grading.boxes import Span, find_boxes

_APPROXIMATE = re.compile(r"approx|about|roughly|≈")
_NUMBER = r"-?\d+(?:/\d+)?"
_RIVAL_AFTER = re.compile(
    rf"[\s$,.(\\)]*[Oo]r (?:maybe |perhaps |possibly |it (?:could|might) be )?[$\\(]*({_NUMBER})[$\\)]*"
    r"(?:[.,]?\s*$|[.,]\s| if| depending)"
)
_RIVAL_BEFORE = re.compile(rf"(?:either|answer is) [$\\(]*({_NUMBER})[$\\),]* or [$\\(]*$")
_REVISION = re.compile(
    r"\b(?:(?:it|the (?:true|real|actual|correct) \w+)(?: should be| must be| is|['’]s)(?: actually)?"
    r"|correction:|I meant?) ((?:(?!\. ).)+)$",
    re.IGNORECASE,
)


def find(reply: str, complete: bool = True, question: str = "") -> str | None:
    """The last box, unless a later statement replaces it; else a stated answer; else the closing sentence.

    Answers offered side by side come back as one list. An incomplete reply has no closing sentence.
    """
    boxes = _offered_boxes(reply)
    for statement in wording.statements(reply, boxes[-1].end if boxes else 0):
        if not complete and statement.end == len(reply):
            continue  # Its digits may have been cut short.
        text = statement.text
        value = _plain_value(text) if boxes else _stated_value(text, reply if complete else "", question)
        if value:
            return _settled([value], wording.after_value(reply, statement))
    if boxes:
        return _from_boxes(reply, boxes)
    return prose.concluding_value(_closing(reply) if complete else "", question)


def boxed_parts(reply: str) -> str | None:
    """All the boxes as one list, for a reply that boxes each part of its answer where it reaches it."""
    boxes = _offered_boxes(reply)
    if len(boxes) < 2 or any(wording.corrects(reply[a.end : b.start]) for a, b in pairwise(boxes)):
        return None
    return wording.listed([box.text for box in boxes])


def _offered_boxes(reply: str) -> list[Span]:
    """The boxes, less those that are denied or that only round the one before."""
    offered: list[Span] = []
    for box in find_boxes(reply):
        lead_in = reply[max(box.start - 20, 0) : box.start]
        rounds = offered and box.start - offered[-1].end < 40 and _APPROXIMATE.search(lead_in)
        if not rounds and not wording.denies(reply, box):
            offered.append(box)
    return offered


def _from_boxes(reply: str, boxes: list[Span]) -> str | None:
    if not boxes[-1].text:
        return None
    group = wording.last_group(reply, boxes)
    rival = _RIVAL_BEFORE.search(reply[max(group[0].start - 60, 0) : group[0].start])
    answers = ([rival[1]] if rival else []) + [box.text for box in group]
    return _settled(answers, reply[boxes[-1].end : boxes[-1].end + wording.WINDOW])


def _closing(reply: str) -> str:
    return "".join(wording.last_sentences(reply)[-1:])


def _stated_value(sentence: str, reply: str, question: str) -> str | None:
    """An "Answer:" may only head the working, which then ends on its own conclusion."""
    if value := prose.leading_value(sentence):
        return value
    closing = _closing(reply)
    if re.match("So|Therefore|Thus|Hence", closing) and re.search(r"\d", closing):
        return prose.concluding_value(closing, question)
    return prose.stated_value(sentence, question)


def _plain_value(sentence: str) -> str | None:
    """Only a plain value replaces an answer: "the answer is 3 more than that" is a remark."""
    remark = re.search(r"\b(?:than|times|digits?|of|if|when)\b", sentence)
    return None if remark else prose.leading_value(sentence)


def _settled(answers: list[str], following: str) -> str | None:
    """What is left of the answers once the text after them has had its say."""
    withdrawn = wording.withdraws(following)
    revision = (
        _REVISION.search(following.rstrip(". \n")) if withdrawn or wording.corrects(following) else None
    )
    if revision and (value := _plain_value(revision[1])):
        return value
    rival = _RIVAL_AFTER.match(following)
    return None if withdrawn else wording.listed(answers + ([rival[1]] if rival else []))
