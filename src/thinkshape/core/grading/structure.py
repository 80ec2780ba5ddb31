"""Answers that have parts: lists, sets, tuples and intervals."""

import re
from dataclasses import dataclass

from thinkshape.core.grading.numerals import read_number
from thinkshape.core.grading.units import split_unit

_TOKEN = re.compile(r"(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<separator>(?:[,;] ?)?\b(?:and|or)\b|[,;])")
_GROUPED_DIGITS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_ENCLOSED = re.compile(r"(\\?\{|[(\[])(.*?)(\\?\}|[)\]])")


@dataclass(frozen=True)
class Parts:
    """`brackets` is like "[)" for a tuple or an interval, "{}" for a set, and empty for a bare list."""

    brackets: str
    items: list[str]

    @property
    def ordered(self) -> bool:
        return self.brackets not in ("", "{}")


def split_parts(text: str) -> Parts:
    """A single value is a bare list of one. Directly inside brackets, every comma separates."""
    enclosed = _ENCLOSED.fullmatch(text.replace(r"\langle", "(").replace(r"\rangle", ")"))
    if enclosed:
        inside = enclosed[2] if ", " not in enclosed[2] else _ungrouped(enclosed[2])
        items = _items(inside)
        brackets = enclosed[1][-1] + enclosed[3][-1]
        if items and (len(items) > 1 or brackets == "{}"):
            return Parts(brackets, items)
    if read_number(split_unit(text)[0]) is not None:
        return Parts("", [text])
    return Parts("", _items(_ungrouped(text)) or [text])


def _ungrouped(text: str) -> str:
    return _GROUPED_DIGITS.sub(lambda number: number[0].replace(",", ""), text)


def _items(text: str) -> list[str] | None:
    """The items between separators outside all brackets, or None if a bracket closes that never opened."""
    items, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += bool(token["open"]) - bool(token["close"])
        if depth < 0:
            return None
        if token["separator"] and not depth:
            items.append(text[start : token.start()].strip())
            start = token.end()
    return [item for item in [*items, text[start:].strip()] if item]
