"""Plain numbers, read exactly."""

import re
from fractions import Fraction

from thinkshape.core.grading import number_words

GROUPED_DIGITS = r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)"
_DIGITS = r"(?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d+)(?:\.\d*)?|\.\d+"
_SIGNED = rf" ?[-+]? ?(?:{_DIGITS}) ?"
_SCIENTIFIC = re.compile(
    rf"({_DIGITS})(?:[eE]([-+]?\d{{1,3}})| ?\\(?:times|cdot) ?10\^(\d|\{{-?\d{{1,3}}\}}))?"
)
_FRACTION = re.compile(rf"(\d+)? ?\\frac ?\{{({_SIGNED})\}} ?\{{({_SIGNED})\}}")
_SLASHED = re.compile(rf"(?:(\d+) )?({_DIGITS}) ?/({_SIGNED})")
_REPEATING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar) ?\{?(\d+)\}?")


def read_number(text: str) -> Fraction | None:
    """The value of an integer, decimal, fraction or mixed number in tidy notation."""
    if text.startswith(("-", "+")):
        size = _unsigned(text[1:].strip())
        return -size if size and text[0] == "-" else size
    return _unsigned(text)


def without_digit_groups(text: str) -> str:
    """Drop thousands commas. Those that open a bracket, as in f(1,200), separate arguments."""
    return re.sub(rf"(?<![(\[]){GROUPED_DIGITS}", lambda number: number[0].replace(",", ""), text)


def _unsigned(text: str) -> Fraction | None:
    if text.isascii() and text.isdigit():
        return Fraction(int(text))
    if found := _SCIENTIFIC.fullmatch(text):
        return _decimal(found[1]) * Fraction(10) ** int((found[2] or found[3] or "0").strip("{}"))
    if found := _FRACTION.fullmatch(text) or _SLASHED.fullmatch(text):
        whole, numerator, denominator = (_decimal(part or "0") for part in found.groups())
        return whole + numerator / denominator if denominator else None
    if found := _REPEATING.fullmatch(text):
        whole_digits, fixed, period = found.groups()
        tail = Fraction(int(period), 10 ** len(period) - 1)
        return (int(whole_digits + fixed or "0") + tail) / Fraction(10) ** len(fixed)
    spelled = number_words.NUMBER.fullmatch(text)
    return number_words.value(spelled) if spelled else None


def _decimal(text: str) -> Fraction:
    return Fraction(re.sub("[, ]", "", text))
