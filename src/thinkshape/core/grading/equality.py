"""Whether an answer equals the reference, part by part."""

import re
from functools import lru_cache

from thinkshape.core.grading.notation import tidy
from thinkshape.core.grading.structure import Parts, split_parts, with_both_signs
from thinkshape.core.grading.values import Symbolic, equal_values, is_relation

MAX_DEPTH = 8
_REGION = re.compile(r"\\(?:cup|cap|mathbb|setminus|backslash)")


def equal(answer: str, reference: str, symbolic: Symbolic) -> bool:
    """Only what cannot be settled here goes to `symbolic`."""
    return _equal(tidy(answer), tidy(reference), symbolic, 0)


@lru_cache(maxsize=1024)
def has_parts(reference: str) -> bool:
    return len(with_both_signs(split_parts(tidy(reference))).items) > 1


def _equal(answer: str, reference: str, symbolic: Symbolic, depth: int) -> bool:
    if not answer or not reference or depth > MAX_DEPTH:
        return False
    if answer == reference:
        return True
    if (answer + reference).isascii() and (answer + reference).isdigit():  # The commonest case by far.
        return answer.lstrip("0") == reference.lstrip("0")
    wanted = with_both_signs(split_parts(reference))
    given = with_both_signs(split_parts(answer))
    if len(given.items) < len(wanted.items):
        given = with_both_signs(split_parts(answer, commas_group_digits=False))
    if len(given.items) == len(wanted.items) == 1:
        return equal_values(given.items[0], wanted.items[0], symbolic)
    compare = _equal_in_order if given.ordered or wanted.ordered else _equal_in_any_order
    if compare(given, wanted, symbolic, depth + 1):
        return True
    # One set of reals has many shapes: an inequality, an interval, a union.
    is_region = any(is_relation(text) or _REGION.search(text) for text in (answer, reference))
    return is_region and symbolic(_pairs_spaced(answer), _pairs_spaced(reference))


def _equal_in_order(given: Parts, wanted: Parts, symbolic: Symbolic, depth: int) -> bool:
    if not given.brackets and all(split_parts(item).ordered for item in given.items):
        return all(_equal_in_order(split_parts(item), wanted, symbolic, depth) for item in given.items)
    # A point may be written without its brackets; a half-open or closed interval may not.
    return (
        (given.brackets or "()") == (wanted.brackets or "()")
        and len(given.items) == len(wanted.items)
        and all(_equal(a, b, symbolic, depth) for a, b in zip(given.items, wanted.items, strict=True))
    )


def _equal_in_any_order(given: Parts, wanted: Parts, symbolic: Symbolic, depth: int) -> bool:
    """One value in two forms is one answer, but a root that the reference repeats must be repeated."""
    if len(given.items) < len(wanted.items) and not wanted.brackets:
        return False
    if len(given.items) == len(wanted.items) and set(given.items) == set(wanted.items):
        return bool(wanted.brackets) or sorted(given.items) == sorted(wanted.items)
    matched: set[str] = set()
    for item in dict.fromkeys(given.items):
        matches = {item}.intersection(wanted.items) or {
            other for other in wanted.items if _equal(item, other, symbolic, depth)
        }
        if not matches:
            return False
        matched |= matches
    return matched == set(wanted.items)


def _pairs_spaced(text: str) -> str:
    """The parser reads (1,200) as one number."""
    return re.sub(r"([(\[]-?\d+),(\d+[)\]])", r"\1, \2", text)
