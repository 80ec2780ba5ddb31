"""The prose on either side of a calculation, ready to be made into a label."""

import re

from thinkshape.core.arithmetic import Calculation, read_value

MAX_CONTEXT = 300  # characters on either side

NUMBER = re.compile(r"(?<![\w.,/])\d{1,3}(?:,?\d{3}){0,9}(?:\.\d{1,9})?(?![\d/])")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:(?:, ?| |\{,\}|,\\!)\d{3}(?!\d)){1,9}")
_BARE_POINT = re.compile(r"(?<![\w.])(?=\.\d)")
_FORMULA = re.compile(r"(?<==)[^=,;:]*[-+*/×÷−] [^=,;:]*=[ $]*$")
_REASON = re.compile(r"\b(?:because|since)\W*$")


def nearby(before: str, after: str) -> tuple[str, str]:
    """Long text is cut between words, so that no number is cut in two."""
    if len(before) > MAX_CONTEXT:
        before = before[-MAX_CONTEXT:].partition(" ")[2]
    if len(after) > MAX_CONTEXT:
        after = after[:MAX_CONTEXT].rpartition(" ")[0]
    return before, after


def context(before: str, after: str, calculation: Calculation) -> tuple[str, str]:
    before, after = (_whole_numbers(text, calculation) for text in nearby(before, after))
    if calculation.start == calculation.end:  # A note stands alone, and the prose repeats its result.
        before, after = re.split(r"[\d(][^a-z]*[-+*/=]", before)[0], after.lstrip("0123456789.,")
    # "He sold 50 cones because 100 / 2 = 50" describes the result where it first appears.
    if _REASON.search(before[-20:]):
        for number in NUMBER.finditer(before):
            if read_value(number[0]) == calculation.value:
                return before[: number.start()], before[number.end() :]
        return _REASON.sub("", before), after
    return _FORMULA.sub("", before), after


def _whole_numbers(text: str, calculation: Calculation) -> str:
    """Writes `.50` as 0.50, and `1, 320` as 1,320 if the calculation has that value."""
    values = {calculation.value, *calculation.expression.operands}

    def join(number: re.Match[str]) -> str:
        value = int(re.sub(r"\D", "", number[0]))
        return f"{value:,}" if value in values or " " not in number[0] else number[0]

    return _SPACED_THOUSANDS.sub(join, _BARE_POINT.sub("0", text))
