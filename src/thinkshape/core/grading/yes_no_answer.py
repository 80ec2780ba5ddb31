"""The answer to a question that asks for yes or no, or true or false."""

import re

from thinkshape.core.grading import math_answer, wording
from thinkshape.core.grading.boxes import find_boxes

_WORD = "yes|no|true|false"
_REFERENCE = re.compile(rf"\W*(?:text\w*\W*)?(?:{_WORD})\W*", re.IGNORECASE)
_OPENING = re.compile(
    rf"\W*(?:(?:so|thus|hence|therefore|actually)\W+)?(?:(?:the (?:statement|claim)|it) is \W*)?({_WORD})"
    r"[*_]*(?:[,.!:;]|\s*[–—]| - | because|$)(?!\W*(?:or|and|maybe|perhaps)\b)",
    re.IGNORECASE,
)


def is_asked_for(reference: str) -> bool:
    return bool(_REFERENCE.fullmatch(reference))


def find(reply: str, complete: bool = True) -> str | None:
    """A box or a statement; else the word that opens the reply or a closing sentence, if they agree."""
    if find_boxes(reply):
        return math_answer.find(reply, complete)
    for statement in wording.statements(reply):
        if found := _OPENING.match(statement.text):
            return None if wording.withdraws(wording.after_value(reply, statement)) else found[1]
    sentences = [reply.lstrip()[: wording.WINDOW].partition("\n")[0], *wording.last_sentences(reply)]
    words = [found[1].capitalize() for sentence in sentences if (found := _OPENING.match(sentence))]
    if not words or not complete:
        return math_answer.find(reply, complete)
    return None if wording.withdraws(reply[-wording.WINDOW :]) else wording.listed(words)
