"""Whether an answer equals the reference. Only what cannot be settled here goes to `symbolic`."""

import re
from collections.abc import Callable
from fractions import Fraction

from thinkshape.core.grading.notation import tidy, without_text_commands
from thinkshape.core.grading.numerals import read_number
from thinkshape.core.grading.structure import Parts, split_parts
from thinkshape.core.grading.units import conversions, split_unit

Symbolic = Callable[[str, str], bool]

_RELATION = re.compile(r"[<>]|\\(?:[lg]e|[lg]t|neq?|in)(?![a-zA-Z])")
_NAME = re.compile(r"(?:[a-zA-Z]|\\[a-z]+)(?:_\{?\w+\}?)?(?:\([a-z]\))? ?")
_WORDS = re.compile(r"[^\W\d_]+(?:[ '-][^\W\d_]+)*")
_CLOCK = re.compile(r"0?(\d{1,2}:[0-5]\d) ?(?:([ap])\.? ?m\.?)?", re.IGNORECASE)


def equal(answer: str, reference: str, symbolic: Symbolic) -> bool:
    return _equal(tidy(answer), tidy(reference), symbolic)


def has_parts(reference: str) -> bool:
    return len(split_parts(tidy(reference)).items) > 1


def _equal(answer: str, reference: str, symbolic: Symbolic) -> bool:
    if not answer or not reference:
        return False
    if answer == reference:
        return True
    given, wanted = split_parts(answer), split_parts(reference)
    if len(given.items) == len(wanted.items) == 1:
        return _equal_values(given.items[0], wanted.items[0], symbolic)
    if any(_RELATION.search(text) or r"\cup" in text for text in (answer, reference)):
        return _equal_regions(given, wanted, answer, reference, symbolic)
    if r"\pm" in answer + reference:
        given, wanted = _with_both_signs(given), _with_both_signs(wanted)
    return _equal_parts(given, wanted, symbolic)


def _equal_regions(given: Parts, wanted: Parts, answer: str, reference: str, symbolic: Symbolic) -> bool:
    """Inequalities, intervals and their unions."""
    if not given.brackets and not wanted.brackets and _equal_parts_if_alike(given, wanted, symbolic):
        return True
    return symbolic(_spaced(answer), _spaced(reference))


def _equal_parts_if_alike(given: Parts, wanted: Parts, symbolic: Symbolic) -> bool:
    return len(given.items) == len(wanted.items) and _equal_parts(given, wanted, symbolic)


def _equal_parts(given: Parts, wanted: Parts, symbolic: Symbolic) -> bool:
    if len(given.items) == 1 and (assigned := re.fullmatch(r"[^=]+= ?([(\[\\].*)", given.items[0])):
        given = split_parts(assigned[1])
    if len(wanted.items) == 1 and (assigned := re.fullmatch(r"[^=]+= ?([(\[\\].*)", wanted.items[0])):
        wanted = split_parts(assigned[1])
    if wanted.ordered and not given.brackets and all(split_parts(item).ordered for item in given.items):
        return all(_equal_parts(split_parts(item), wanted, symbolic) for item in given.items)
    if wanted.ordered or given.ordered:
        # A point may be written without its brackets; a half-open or closed interval may not.
        alike = (given.brackets or "()") == (wanted.brackets or "()") and len(given.items) == len(
            wanted.items
        )
        return alike and all(_equal(a, b, symbolic) for a, b in zip(given.items, wanted.items, strict=True))
    # One value in two forms is one answer, but a root that the reference repeats must be repeated.
    if len(given.items) < len(wanted.items) and not wanted.brackets:
        return False
    matched: set[str] = set()
    for item in dict.fromkeys(given.items):
        matches = {other for other in wanted.items if other == item} or {
            other for other in wanted.items if _equal(item, other, symbolic)
        }
        if not matches:
            return False
        matched |= matches
    return matched == set(wanted.items)


def _with_both_signs(parts: Parts) -> Parts:
    if parts.ordered:
        return parts
    items = [re.sub(r"(^|= ?)\+", r"\1", item.replace(r"\pm", sign)) for item in parts.items for sign in "+-"]
    return Parts(parts.brackets, list(dict.fromkeys(items)))


def _equal_values(answer: str, reference: str, symbolic: Symbolic) -> bool:
    answer, reference = _right_sides(answer, reference)
    plain, wanted_plain = without_text_commands(answer), without_text_commands(reference)
    if plain.replace(" ", "") == wanted_plain.replace(" ", "") and not re.search(
        r"\d \d", plain + "|" + wanted_plain
    ):
        return True
    for compare in (_equal_times, _equal_ratios, _equal_words):
        if (outcome := compare(plain, wanted_plain)) is not None:
            return outcome
    (value, unit), (wanted, wanted_unit) = split_unit(answer), split_unit(reference)
    factors = conversions(unit, wanted_unit)
    number, wanted_number = (
        read_number(without_text_commands(value)),
        read_number(without_text_commands(wanted)),
    )
    if number is not None and wanted_number is not None:
        return any(number * factor == wanted_number for factor in factors) or (
            1 in factors and _is_float_of(number, wanted, value)
        )
    if re.search(r"\d \d", value):  # The parser would add or join the two numbers.
        return False
    return any(
        (factor == 1 and value == wanted) or symbolic(_scaled(_spaced(value), factor), _spaced(wanted))
        for factor in factors
    )


def _right_sides(answer: str, reference: str) -> tuple[str, str]:
    """Drop "x =" and the like where the other side is a bare value, and any rounding after an exact value."""
    exact, rounded, approximation = answer.partition(r"\approx")
    if rounded:
        answer = approximation.strip() if not exact.strip() or _NAME.fullmatch(exact) else exact.strip()
    if "=" in answer and "=" not in reference and not _RELATION.search(answer):
        return answer.rpartition("=")[2].strip(), reference
    name, equals, value = reference.partition("=")
    if equals and _NAME.fullmatch(name) and "=" not in answer:
        return answer, value.strip()
    return answer, reference


def _equal_times(answer: str, reference: str) -> bool | None:
    given, wanted = _CLOCK.fullmatch(answer), _CLOCK.fullmatch(reference)
    if not given or not wanted:
        return None
    return given[1] == wanted[1] and (not given[2] or not wanted[2] or given[2].lower() == wanted[2].lower())


def _equal_ratios(answer: str, reference: str) -> bool | None:
    given, wanted = ([read_number(term.strip()) for term in text.split(":")] for text in (answer, reference))
    if min(len(given), len(wanted)) < 2 or not all(given + wanted):
        return None
    return (
        len(given) == len(wanted) and len({a / b for a, b in zip(given, wanted, strict=True) if a and b}) == 1
    )


def _equal_words(answer: str, reference: str) -> bool | None:
    """Words are compared as words; as products of letters, anagrams would be equal."""
    given, wanted = (
        re.sub(r"^(?:an?|the) |^\((?=\w\)$)|(?<=^\(\w)\)$", "", text.lower()) for text in (answer, reference)
    )
    if not (_WORDS.fullmatch(given) and _WORDS.fullmatch(wanted)):
        return None
    # "xy" and "yx" are products, but "no" and "on" are not.
    is_product = all(len(word) <= 3 and not re.search("[eiou]", word) for word in (given, wanted))
    return sorted(given) == sorted(wanted) if is_product else given == wanted


def _is_float_of(number: Fraction, reference: str, answer: str) -> bool:
    """A data set that stores one third as a float means one third."""
    stored = re.fullmatch(r"-?\d+\.\d{12,}", reference) and "." not in answer and abs(number) < 1e15
    return bool(stored) and repr(float(number)) == reference


def _scaled(value: str, factor: Fraction) -> str:
    return value if factor == 1 else rf"({value})\cdot\frac{{{factor.numerator}}}{{{factor.denominator}}}"


def _spaced(text: str) -> str:
    """The parser reads (1,200) as one number."""
    return re.sub(r"([(\[]-?\d+),(\d+[)\]])", r"\1, \2", text)
