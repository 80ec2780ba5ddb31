"""Prose as pieces: formulas, the diversity tags, boxed answers, and Markdown's bold and headings."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

from thinkshape.core.grading.boxes import find_boxes
from thinkshape.core.tags import CANDIDATE, read_tags, strip_tags
from thinkshape.report.traces.formulas import find_formulas, mathml

Piece = str | list[Any]
MOST_LEVELS = 8

_BOLD = re.compile(r"(?<![\w*)])\*\*(?=[^\s*])[^\n]{1,200}?(?<=\S)\*\*")
_HEADING = re.compile(r"^(#{1,4} )(?![\d,.$-]+$).{1,120}$", re.M)
_LATEX = re.compile(r"\\[a-zA-Z%$]|[\^_]\{|\^\w")


class Mark(NamedTuple):
    """`opening` and `closing` are the lengths of the marks around its content. A formula has no content."""

    start: int
    end: int
    kind: str
    opening: int = 0
    closing: int = 0


class Prose:
    """`math` gains the MathML of each formula, under its source."""

    def __init__(self) -> None:
        self.math: dict[str, str] = {}

    def pieces(self, text: str) -> list[Piece]:
        formulas = list(self._formulas(text))
        starts = [formula.start for formula in formulas]

        def is_free(place: int) -> bool:
            before = bisect_left(starts, place) - 1
            return before < 0 or formulas[before].end <= place

        marks = [
            mark
            for mark in _marks(text)
            if all(map(is_free, (mark.start, mark.start + mark.opening, mark.end - mark.closing, mark.end)))
        ]
        return self._nested(text, sorted(marks + formulas, key=lambda mark: (mark.start, -mark.end)))

    def value(self, text: str) -> list[Piece]:
        """An answer, which is often LaTeX with no marks around it."""
        if _LATEX.search(text) and not any(find_formulas(text)) and self._typeset(text, text, is_block=False):
            return [["math", text, [], ""]]
        return self.pieces(text)

    def _formulas(self, text: str) -> Iterator[Mark]:
        for start, end, latex, is_block in find_formulas(text):
            if self._typeset(text[start:end], latex, is_block):
                tags = read_tags(latex)
                yield Mark(start, end, f"math {_tag_kind(tags[0].name)}" if tags else "math")

    def _typeset(self, source: str, latex: str, is_block: bool) -> bool:
        if source not in self.math and (drawn := mathml(strip_tags(latex), is_block)):
            self.math[source] = drawn
        return source in self.math

    def _nested(self, text: str, marks: list[Mark]) -> list[Piece]:
        """A mark that crosses another, or lies too deep, stays as text."""
        top: list[Piece] = []
        opened, done = [(Mark(0, len(text), ""), top)], 0
        for mark in [*marks, Mark(len(text), len(text) + 1, "")]:
            while len(opened) > 1 and mark.start >= opened[-1][0].end - opened[-1][0].closing:
                closed, inside = opened.pop()
                inside += self._last(
                    text[done : closed.end - closed.closing], closed.kind, is_alone=not inside
                )
                done = closed.end
            outer, inside = opened[-1]
            if mark.start < done or mark.end > outer.end - outer.closing or len(opened) > MOST_LEVELS:
                continue
            inside += filter(None, [text[done : mark.start]])
            done = mark.start + mark.opening if mark.opening else mark.end
            piece: list[Any] = [
                mark.kind,
                text[mark.start : done],
                [],
                text[mark.end - mark.closing : mark.end],
            ]
            inside.append(piece)
            if mark.opening:
                opened.append((mark, piece[2]))
        return top + [text[done:]] * (done < len(text))

    def _last(self, text: str, kind: str, is_alone: bool) -> list[Piece]:
        is_value = is_alone and kind in ("box", "candidate") and _LATEX.search(text)
        if is_value and self._typeset(text, text, is_block=False):
            return [["math", text, [], ""]]
        return [text] if text else []


def _marks(text: str) -> Iterator[Mark]:
    for tag in read_tags(text):
        yield Mark(tag.start, tag.end, _tag_kind(tag.name), len(tag.name) + 2, 1)
    for box in find_boxes(text) if "\\boxed{" in text else ():
        if box.text and text.startswith("\\boxed{", box.start):
            yield Mark(box.start, box.end, "box", len("\\boxed{"), 1)
    yield from (Mark(*found.span(), "bold", 2, 2) for found in _BOLD.finditer(text))
    yield from (Mark(*found.span(), "bold", len(found[1])) for found in _HEADING.finditer(text))


def _tag_kind(name: str) -> str:
    return "candidate" if name == CANDIDATE else "transition"
