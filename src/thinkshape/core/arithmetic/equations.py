"""The calculations in a text, and whether each one is true."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

from thinkshape.core.arithmetic.chains import Side, read_chains
from thinkshape.core.arithmetic.expressions import Expression, parse_expression
from thinkshape.core.arithmetic.tokens import Token

_FLOAT_NOISE = Fraction(1, 10**12)
_LONE_FRACTION = re.compile(r"\(?-?\d+ / \d+\)?")
_MEASURES = re.compile(
    r"(sec|min|hour|day|week|month|year|cent|dollar|inch|f[eo]+t|yard|cm|km|meter|gram|kg|ounce|pound|dozen)"
    r"(?:ond|ute|e)?s?"
)


@dataclass(frozen=True)
class Calculation:
    """An expression and the `result` that the text gives it, if any. `start` and `end` place it in the text."""

    expression: Expression
    result: Expression | None
    holds: bool
    start: int
    end: int
    approximate: bool = False

    @property
    def value(self) -> Fraction:
        return (self.result or self.expression).value

    @property
    def text(self) -> str:
        if self.result is None:
            return self.expression.text
        return f"{self.expression.text} {'≈' if self.approximate else '='} {self.result.text}"


@dataclass(frozen=True)
class _Term:
    expression: Expression
    side: Side

    @property
    def is_number(self) -> bool:
        return not self.expression.operators

    @property
    def is_fraction(self) -> bool:
        tokens = self.side.tokens
        is_tight = tokens[0].kind == "frac" or all(t.end == tokens[-1].start for t in tokens[-2:-1])
        return is_tight and _LONE_FRACTION.fullmatch(self.expression.text) is not None


def read_calculations(text: str) -> list[Calculation]:
    """Algebra, and whatever else cannot be checked, is left out: it is neither true nor false."""
    found: list[Calculation] = []
    for chain in read_chains(text):
        terms = [_read_side(side) for side in chain]
        is_algebra = any(term is None and side.tokens for term, side in zip(terms, chain, strict=True))
        for _, run in groupby(terms, key=lambda term: term is None):
            for equation in _split_equations([term for term in run if term]):
                calculation = _check(equation)
                if calculation and (calculation.result or not is_algebra):
                    found.append(calculation)
    return found


def _read_side(side: Side) -> _Term | None:
    tokens = _without_stray_brackets(side.tokens)
    is_dash = len(tokens) > 1 and tokens[0].kind == "-" and tokens[0].end < tokens[1].start
    side.tokens = tokens[1:] if is_dash and tokens[0].text != "−" else tokens
    # A leading minus may follow a word, as in "total - 3 + 4".
    side.doubtful |= is_dash
    expression = parse_expression(side.tokens)
    return _Term(expression, side) if expression else None


def _without_stray_brackets(tokens: list[Token]) -> list[Token]:
    """Prose puts brackets around whole equations: "(3 + 4 = 7)"."""
    excess = sum((token.kind == "(") - (token.kind == ")") for token in tokens)
    if excess > 0 and tokens[0].kind == "(":
        return tokens[1:]
    return tokens[:-1] if excess < 0 and tokens[-1].kind == ")" else tokens


def _split_equations(terms: list[_Term]) -> Iterator[list[_Term]]:
    """Cut a chain wherever it reaches a number, and where it runs on: `3 + 4 = 7 * 2 = 14`."""
    equation: list[_Term] = []
    for position, term in enumerate(terms):
        is_last = position == len(terms) - 1
        if not equation and term.is_number and len(terms) - position > 2:
            continue  # The 2 in "day 2 = 3 * 4 = 12" is part of a name.
        if equation and not is_last and _runs_on(equation[-1], term):
            first = term.side.tokens[0]
            yield [*equation, _Term(Expression(first.text, first.value, (first.value,)), Side([first]))]
            equation = []
        equation.append(term)
        if is_last or (term.is_number and len(equation) > 1):
            yield equation
            equation = []


def _runs_on(before: _Term, term: _Term) -> bool:
    first = term.side.tokens[0]
    return first.kind == "number" and first.value == before.expression.value != term.expression.value


def _check(terms: list[_Term]) -> Calculation | None:
    start, end = terms[0].side.tokens[0].start, terms[-1].side.tokens[-1].end
    if terms[0].is_number and len(terms) == 2:
        # "39 = 24 + 15" is an equation, and "5 pens = 5 * 3" is a name and an expression.
        is_name = terms[0].side.units and not _agree(terms[1], terms[0])
        terms = terms[1:] if is_name else terms[::-1]
    first, last = terms[0], terms[-1]
    if first.is_number:
        return None
    if len(terms) == 1:
        return None if first.is_fraction else Calculation(first.expression, None, True, start, end)
    holds = all(_agree(first, term) for term in terms[1:])
    if not holds and _is_doubtful(terms):
        return None
    result = last.expression if last.is_number or last.is_fraction or not holds else None
    return Calculation(first.expression, result, holds, start, end, last.side.approximate)


def _agree(left: _Term, right: _Term) -> bool:
    exact, stated = left.expression.value, right.expression.value
    if abs(exact - stated) <= abs(exact) * _FLOAT_NOISE:
        return True
    if not right.is_number:
        return False
    text = right.expression.text
    places = len(text.strip("(%)").partition(".")[2])
    if "%" in text:
        # People write both "2 / 5 = 40%" and "2 / 5 * 100 = 40%".
        return any(_rounds_to(value, stated * 100, places, right.side) for value in (exact, exact * 100))
    return _rounds_to(exact, stated, places, right.side)


def _rounds_to(exact: Fraction, stated: Fraction, places: int, side: Side) -> bool:
    unit = Fraction(1, 10**places)
    if side.approximate:
        return abs(exact - stated) < max(unit, abs(exact) / 100)
    if not places:
        return exact == stated
    return abs(exact - stated) <= unit / 2 or int(exact / unit) * unit == stated


def _is_doubtful(terms: list[_Term]) -> bool:
    """Whether dropped words could make it true: "2 hours + 30 minutes = 150 minutes", "7 / 2 = 3 remainder 1"."""
    units = [unit for term in terms for unit in term.side.units]
    measures = {match[1] for unit in units if (match := _MEASURES.fullmatch(unit))}
    converts = len(measures) > 1 and (
        terms[0].is_fraction or set(terms[0].expression.operators) <= {"+", "-"}
    )
    return converts or "remainder" in units or any(term.side.doubtful for term in terms)
