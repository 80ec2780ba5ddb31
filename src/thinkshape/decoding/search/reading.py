"""Proposals and scores, out of whatever a model wrote. Only its reply is read, never its thinking."""

import re

from thinkshape.core import thinking
from thinkshape.core.types import Completion
from thinkshape.decoding.search.prompts import FINISHED, TOP_SCORE

# From the form that was asked for to the loosest. The first that occurs divides the reply.
_OPTION_MARKS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        r"[-*#_ ]{0,8}\boption \d{1,3}[*_]{0,2}:[*_]{0,2}",
        r"^[-*#_ ]{0,8}(?:option|alternative|candidate) (?:\d{1,3}|[a-z])[*_]{0,2}(?:[:.)]|$)[*_]{0,2}",
        r"^[*#_]{0,4} ?(?:step \d{1,3}[*_]{0,2}[:.]|\(?\d{1,3}[.)](?=[\s*]))[*_]{0,2}",
        r"^[-*•] ",
    )
]
_ENDS_TASK = re.compile(rf"\\boxed ?\{{ ?[^\s.}}]|\b{FINISHED}\W{{0,4}}$")
_SCALE = re.compile(rf"\(?\b[01] ?(?:-|–|to|\(worst\) to) ?{TOP_SCORE}\b\)?|\(out of {TOP_SCORE}\)")
_NUMBER = r"(?<![\d.-])(\d{1,3}(?:\.\d{1,3})?)(?!\.?\d)"
_LINK = r"(?:[\s*_\":=$\[{}]|- |\\boxed|\b(?:is|of|would be)\b){0,16}"
_OUT_OF = r"[*} ]{0,3}(?:/|out of) ?(\d{1,3})(?!\d)"
_SCORE_FORMS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\b(?:score|rating)\b{_LINK}{_NUMBER}(?:{_OUT_OF})?",
        rf"{_NUMBER}[* ]{{1,3}}out of ({TOP_SCORE})\b",
        rf"{_NUMBER} ?/ ?({TOP_SCORE})\W{{0,4}}$",
        rf"^[*$]{{0,2}}(?:\\boxed\{{)?{_NUMBER}(?:{_OUT_OF})?\W{{0,4}}$",
    )
]


def reply_of(completion: Completion | None) -> str:
    """Empty where the call did not fit the context, or was cut off in its thinking."""
    return (thinking.split(completion.text, completion.thinking_open).reply or "") if completion else ""


def read_options(completion: Completion | None) -> list[str]:
    """A reply that is no list is one option."""
    reply = reply_of(completion)
    mark = next((mark for mark in _OPTION_MARKS if mark.search(reply)), None)
    options = [option.strip() for option in (mark.split(reply)[1:] if mark else [reply])]
    if completion and completion.finish_reason == "length" and len(options) > 1:
        options.pop()  # It breaks off.
    return [option for option in options if any(map(str.isalnum, option))]


def read_score(completion: Completion | None) -> float | None:
    """The last score given, on the scale that was asked for, if there is one."""
    reply = reply_of(completion)
    if completion and completion.finish_reason == "length":
        reply = reply.rstrip("0123456789")  # The 1 of a 10, perhaps.
    reply = _SCALE.sub("", reply)
    for form in _SCORE_FORMS:
        if found := form.findall(reply):
            score, top = float(found[-1][0]), float(found[-1][1] or TOP_SCORE)
            return TOP_SCORE * score / top if top and score <= top else None
    return None


def ends_task(step: str) -> bool:
    return bool(_ENDS_TASK.search(step))


def distinct(texts: list[str], known: tuple[str, ...] = ()) -> list[str]:
    """The first of each that is not `known`, whatever its letter case and spacing."""
    firsts: dict[str, str] = {}
    for text in texts:
        firsts.setdefault(_plain(text), text)
    seen = set(map(_plain, known))
    return [text for key, text in firsts.items() if key not in seen]


def _plain(text: str) -> str:
    return "".join(text.casefold().split()).rstrip(".")
