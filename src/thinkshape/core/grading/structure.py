"""Answers that have parts: lists, sets, tuples, intervals and their unions."""

import re
from dataclasses import dataclass

from thinkshape.core.grading.numerals import GROUPED_DIGITS

_TOKEN = re.compile(
    rf"(?P<open>[(\[{{])|(?P<close>[)\]}}])|{GROUPED_DIGITS}|(?P<separator>\b(?:and|or)\b|[,;]|\\cup)"
)
_ENCLOSED = re.compile(r"(\\\{|[(\[{])(.*?)(\\\}|[)\]}])")
_VECTOR = re.compile(r"\\begin\{[pb]matrix\}([^&]*)\\end\{[pb]matrix\}")
_ASSIGNMENT = re.compile(r"(?:[a-zA-Z]|\([a-z, ]+\)) ?(?:=|\\in(?![a-z])) ?([^=]+)")


@dataclass(frozen=True)
class Parts:
    """`brackets` is like "[)" for a tuple or an interval, "{}" for a set, and empty for a bare list."""

    brackets: str
    items: list[str]

    @property
    def ordered(self) -> bool:
        return self.brackets not in ("", "{}")


def split_parts(text: str, commas_group_digits: bool = True) -> Parts:
    """A single value is a bare list of one. "1,200" is one number, but "(1,200)" is a pair."""
    assignment = _ASSIGNMENT.fullmatch(text)
    body = (assignment[1] if assignment else text).replace(r"\langle", "(").replace(r"\rangle", ")")
    if vector := _VECTOR.fullmatch(body):
        return Parts("()", [item.strip() for item in vector[1].split(r"\\") if item.strip()])
    if enclosed := _ENCLOSED.fullmatch(body):
        items = _items(enclosed[2], commas_group_digits=", " in enclosed[2])
        brackets = enclosed[1][-1] + enclosed[3][-1]
        if items and (len(items) > 1 or brackets == "{}"):
            return Parts(brackets, items)
    items = _items(text, commas_group_digits) or [text]
    # "y = 2, x = 1" is the point (1, 2).
    if all(re.match("[xyz] ?=", item) for item in items):
        items.sort(key=lambda item: item[0])
    return Parts("", items)


def with_both_signs(parts: Parts) -> Parts:
    """Each item with a plus-or-minus sign, written out as two."""
    if parts.ordered:
        return parts
    items = [
        re.sub(r"(^|= ?)\+", r"\1", item.replace(r"\pm", sign))
        for item in parts.items
        for sign in ("+-" if r"\pm" in item else "+")
    ]
    return Parts(parts.brackets, items)


def _items(text: str, commas_group_digits: bool) -> list[str] | None:
    """The items between separators outside all brackets, or None if a bracket closes that never opened."""
    if not commas_group_digits:
        text = re.sub(", ?", ", ", text)
    items, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += bool(token["open"]) - bool(token["close"])
        if depth < 0:
            return None
        if token["separator"] and not depth:
            items.append(text[start : token.start()].strip())
            start = token.end()
    return [item for item in [*items, text[start:].strip()] if item]
