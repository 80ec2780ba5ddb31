"""When two sides of an equation count as equal."""

import re
from fractions import Fraction

from thinkshape.core.arithmetic.chains import Side
from thinkshape.core.arithmetic.terms import Term

_FLOAT_NOISE = Fraction(1, 10**12)
_MEASURES = re.compile(
    r"(sec|min|hour|day|week|month|year|cent|dollar|inch|f[eo]+t|yard|cm|km|meter|gram|kg|ounce|pound|dozen)"
    r"(?:ond|ute|e)?s?"
)


def agree(left: Term, right: Term) -> bool:
    exact, stated = left.expression.value, right.expression.value
    if abs(exact - stated) <= abs(exact) * _FLOAT_NOISE:
        return True
    if not right.is_number:
        return False
    text = right.expression.text
    places = len(text.strip("(%)").partition(".")[2])
    if "%" in text or "cents" in right.side.units:
        # People write both "2 / 5 = 40%" and "2 / 5 * 100 = 40%".
        face = right.side.tokens[-1].face_value * (-1 if stated < 0 else 1)
        return any(_rounds_to(value, face, places, right.side) for value in (exact, exact * 100))
    return _rounds_to(exact, stated, places, right.side)


def _rounds_to(exact: Fraction, stated: Fraction, places: int, side: Side) -> bool:
    unit = Fraction(1, 10**places)
    if side.approximate:
        return abs(exact - stated) < max(unit, abs(exact) / 100)
    if not places:
        return exact == stated
    return abs(exact - stated) <= unit / 2 or int(exact / unit) * unit == stated


def is_doubtful(terms: list[Term]) -> bool:
    """Whether the dropped words could make it true, as in "2 hours + 30 minutes = 150 minutes"."""
    units = [unit for term in terms for unit in term.side.units]
    measures = {match[1] for unit in units if (match := _MEASURES.fullmatch(unit))}
    only_adds = set(terms[0].expression.operators) <= {"+", "-"}
    converts = len(measures) > 1 and (only_adds or terms[0].is_fraction or len(terms) > 2)
    has_remainder = "remainder" in units and "/" in terms[0].expression.operators
    return converts or has_remainder or any(term.side.doubtful for term in terms)
