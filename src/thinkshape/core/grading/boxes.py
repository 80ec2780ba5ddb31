"""Where the boxes of a reply are."""

import re
from dataclasses import dataclass

# Each branch opens with a plain character, which lets the search skip to it.
_TOKEN = re.compile(
    r"\\(?:(?P<box>(?:boxed|fbox|framebox)\s*\{)|boxed +(?P<bare>-?\w+(?:[./]\d+)?)|[\\{}])|\{|\}"
)
_BLANK = re.compile(r"(?:[\s{}.?~]|\\[ ,;!]|\\(?:text|q?quad|[lc]?dots|boxed))*+")


@dataclass(frozen=True)
class Span:
    """A piece of the reply that gives an answer. `text` is empty if it was left blank or cut off."""

    start: int
    end: int
    text: str


def find_boxes(reply: str) -> list[Span]:
    """The outermost closed boxes in order, then an empty one if the reply ends inside a box."""
    if "box" not in reply:
        return []
    # Braces before the first box close none. A space is a safe place to start: no escape spans it.
    start = reply.rfind(" ", 0, reply.index("box")) + 1
    opened: list[re.Match[str]] = []
    closed: list[tuple[int, int, slice]] = []
    for token in _TOKEN.finditer(reply, start):
        if token["bare"]:
            closed.append((token.start(), token.end(), slice(*token.span("bare"))))
        elif token["box"] or token[0] == "{":
            opened.append(token)
        elif token[0] == "}" and opened and (opening := opened.pop())["box"]:
            while closed and closed[-1][0] > opening.start():
                closed.pop()
            closed.append((opening.start(), token.end(), slice(opening.end(), token.start())))
    boxes = [Span(start, end, _content(reply[inside])) for start, end, inside in closed]
    cut_off = max((token.start() for token in opened if token["box"]), default=-1)
    if reply.rstrip().endswith("\\boxed"):
        cut_off = reply.rfind("\\boxed")
    if cut_off >= (boxes[-1].end if boxes else 0):
        boxes.append(Span(cut_off, len(reply), ""))
    return boxes


def _content(text: str) -> str:
    return "" if _BLANK.fullmatch(text) else text.strip()
