"""Whether two single values are equal: words, times, ratios, quantities and expressions."""

import re
from collections.abc import Callable
from fractions import Fraction

from thinkshape.core.grading.notation import without_text_commands
from thinkshape.core.grading.numerals import read_number, without_digit_groups
from thinkshape.core.grading.units import conversions, split_unit

Symbolic = Callable[[str, str], bool]

_RELATION = re.compile(r"[<>]|!=|\\(?:[lg]e|[lg]t|neq?|in)(?![a-zA-Z])")
_NAME = re.compile(r"(?:[a-zA-Z]{1,3}|\\[a-z]+|\\text\{[^{}]*\})(?:_\{?\w+\}?)?(?:\([a-z]\))? ?")
_WORDS = re.compile(r"[^\W\d_]+(?:[ '-][^\W\d_]{2,})*")
_CLOCK = re.compile(r"0?(\d{1,2}:[0-5]\d) ?(?:([ap])\.? ?m\.?)?", re.IGNORECASE)
_LABELLED_OPTION = re.compile(r"(?:\\text\{ ?)?\(([A-E])\)(?: ?\}| )(.+)")


def equal_values(answer: str, reference: str, symbolic: Symbolic) -> bool:
    if option := _LABELLED_OPTION.fullmatch(answer):
        wants_letter = re.fullmatch(r"\(?[A-E]\)?", without_text_commands(reference))
        answer = option[1] if wants_letter else option[2].strip()
    answer, reference = map(without_digit_groups, _right_sides(answer, reference))
    texts = [without_text_commands(text).rstrip(".") for text in (answer, reference)]
    if len({re.sub(r"(?<!\d) | (?!\d)", "", text) for text in texts}) == 1:
        return True
    for compare in (_equal_times, _equal_ratios, _equal_words):
        if (outcome := compare(*texts)) is not None:
            return outcome
    return _equal_quantities(answer, reference, symbolic)


def is_relation(text: str) -> bool:
    return bool(_RELATION.search(text))


def _right_sides(answer: str, reference: str) -> tuple[str, str]:
    """Drop "x =" where the other side is a bare value, and any rounding that follows an exact value."""
    exact, rounded, approximation = answer.partition(r"\approx")
    if rounded:
        answer = approximation.strip() if not exact.strip() or _NAME.fullmatch(exact) else exact.strip()
    if "=" in answer and "=" not in reference and not is_relation(answer):
        return answer.rpartition("=")[2].strip(), reference
    name, equals, value = reference.partition("=")
    if equals and _NAME.fullmatch(name) and "=" not in answer:
        return answer, value.strip()
    return answer, reference


def _equal_quantities(answer: str, reference: str, symbolic: Symbolic) -> bool:
    (value, unit), (wanted, wanted_unit) = split_unit(answer), split_unit(reference)
    factors = conversions(unit, wanted_unit)
    number, wanted_number = (read_number(without_text_commands(text)) for text in (value, wanted))
    if number is not None and wanted_number is not None:
        rounded_by_storage = "." not in value and _is_float_of(number, wanted)
        return any(number * factor == wanted_number for factor in factors) or rounded_by_storage
    # The parser would add the numbers in "1 2", and take "x + y = 4" to ask for 4.
    if number is None and re.search(r"(?<![_^\d])\d+ \d", value):
        return False
    if "=" in wanted and "=" not in value and not is_relation(value):
        return False
    return any(
        (factor == 1 and value == wanted) or symbolic(_scaled(value, factor), wanted) for factor in factors
    )


def _equal_times(answer: str, reference: str) -> bool | None:
    given, wanted = _CLOCK.fullmatch(answer), _CLOCK.fullmatch(reference)
    if not given or not wanted:
        return None
    return given[1] == wanted[1] and (not given[2] or not wanted[2] or given[2].lower() == wanted[2].lower())


def _equal_ratios(answer: str, reference: str) -> bool | None:
    if ":" not in answer or ":" not in reference:
        return None
    given, wanted = ([read_number(term.strip()) for term in text.split(":")] for text in (answer, reference))
    if not all(given + wanted):
        return None
    multiples = {a / b for a, b in zip(given, wanted, strict=False) if a and b}
    return len(given) == len(wanted) and len(multiples) == 1


def _equal_words(answer: str, reference: str) -> bool | None:
    """Words are compared as words; as products of letters, anagrams would be equal."""
    given, wanted = (
        re.sub(r"^(?:an?|the) (?=\w\w)|^\((\w)\)$", r"\1", text.lower()) for text in (answer, reference)
    )
    if not (_WORDS.fullmatch(given) and _WORDS.fullmatch(wanted)):
        return None
    # "xy" and "bca" are products, but "no" and "rat" are not.
    is_product = re.fullmatch(r"[a-d]{1,3}|[^aeiou]{1,3}|a[xyz]", wanted)
    return sorted(given) == sorted(wanted) if is_product else given == wanted


def _is_float_of(number: Fraction, reference: str) -> bool:
    """A data set that stores one third as a float means one third."""
    return (
        len(reference) > 15
        and number.denominator > 1
        and abs(number) < 1e15
        and repr(float(number)) == reference
    )


def _scaled(value: str, factor: Fraction) -> str:
    return value if factor == 1 else rf"({value})\cdot\frac{{{factor.numerator}}}{{{factor.denominator}}}"
