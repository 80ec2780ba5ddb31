"""The calculations in a text, and whether each one is true."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby

from thinkshape.core.arithmetic.agreement import agree, is_doubtful
from thinkshape.core.arithmetic.chains import Side, read_chains
from thinkshape.core.arithmetic.expressions import Expression
from thinkshape.core.arithmetic.terms import Term, read_term

_FRACTION = re.compile(r"(?<![\d./])(?<![/^\d] )(\d+) / (\d+)(?![\d.%]| \^| \d)")


@dataclass(frozen=True)
class Calculation:
    """An expression and the `result` that the text gives it, if any. `start` and `end` are its place."""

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
        """The equation in plain text, with no units, and with fractions written tight: `60 * 2/3 = 40`."""
        left = self.expression.text
        if len(self.expression.operators) > 1:
            left = _FRACTION.sub(_tighten, left)
        if self.result is None:
            return left
        right = self.result.text
        if self.result.operators == ("/",):
            right = right.strip("()").replace(" ", "")
        return f"{left} {'≈' if self.approximate else '='} {right}"


def _tighten(fraction: re.Match[str]) -> str:
    return f"{fraction[1]}/{fraction[2]}" if int(fraction[1]) < int(fraction[2]) else fraction[0]


def read_calculations(text: str) -> list[Calculation]:
    """Algebra, and whatever else cannot be checked, is left out: it is neither true nor false."""
    return [calculation for chain in read_chains(text) for calculation in _calculations_in(chain)]


def unread_equations(text: str) -> list[tuple[int, int]]:
    """The places of the equations that do some work and that `read_calculations` has to leave out."""
    places = []
    for chain in read_chains(text):
        tokens = [token for side in chain for token in side.tokens]
        kinds = {token.kind for token in tokens}
        if len(chain) > 1 and "number" in kinds and kinds - {"number", "(", ")"}:
            terms = [read_term(side) for side in chain if side.tokens]
            only_converts = all(term and (term.is_number or term.is_fraction) for term in terms)
            if "symbol" in kinds or not (only_converts or any(_calculations_in(chain))):
                places.append((tokens[0].start, tokens[-1].end))
    return places


def _calculations_in(chain: list[Side]) -> Iterator[Calculation]:
    terms = [read_term(side) for side in chain]
    is_algebra = any(term is None and side.tokens for term, side in zip(terms, chain, strict=True))
    for _, run in groupby(terms, key=lambda term: term is None):
        for equation in _split_equations([term for term in run if term]):
            calculation = _check(equation)
            if calculation and (calculation.result or not is_algebra):
                yield calculation


def _split_equations(terms: list[Term]) -> Iterator[list[Term]]:
    """Cut a chain wherever it reaches a number, and where it runs on: `3 + 4 = 7 * 2 = 14`."""
    equation: list[Term] = []
    for position, term in enumerate(terms):
        is_last = position == len(terms) - 1
        if not equation and term.is_number and len(terms) - position > 2:
            continue  # The 2 in "day 2 = 3 * 4 = 12" is part of a name.
        if equation and not is_last and _runs_on(equation[-1], term):
            first = term.side.tokens[0]
            yield [*equation, Term(Expression(first.text, first.value, (first.value,)), Side([first]))]
            equation = []
        if len(equation) > 1 and _restates_as_percent(equation[-1], term) and not agree(equation[0], term):
            term = replace(term, side=replace(term.side, approximate=True))  # 1 / 3 = 0.33 = 33%
        equation.append(term)
        if is_last or (
            term.is_number and len(equation) > 1 and not _restates_as_percent(term, terms[position + 1])
        ):
            yield equation
            equation = []


def _restates_as_percent(before: Term, term: Term) -> bool:
    """True of the end of `12 / 48 = 0.25 = 25%`."""
    is_percent = term.is_number and term.expression.text.endswith("%")
    return is_percent and before.is_number and before.expression.value == term.expression.value


def _runs_on(before: Term, term: Term) -> bool:
    first = term.side.tokens[0]
    return first.kind == "number" and first.value == before.expression.value != term.expression.value


def _check(terms: list[Term]) -> Calculation | None:
    start, end = terms[0].side.tokens[0].start, terms[-1].side.tokens[-1].end
    if terms[0].is_number and len(terms) == 2:
        # "39 = 24 + 15" is an equation, and "5 pens = 5 * 3" is a name and an expression.
        is_name = (terms[0].side.units or terms[0].side.doubtful) and not agree(terms[1], terms[0])
        terms = terms[1:] if is_name else terms[::-1]
    first, last = terms[0], terms[-1]
    if first.is_number:
        return None
    if len(terms) == 1:
        return None if first.is_fraction else Calculation(first.expression, None, True, start, end)
    holds = all(agree(first, term) for term in terms[1:])
    if not holds and is_doubtful(terms):
        return None
    result = last.expression if last.is_number or last.is_fraction or not holds else None
    return Calculation(first.expression, result, holds, start, end, last.side.approximate)
