"""Algebra, checked by putting the values that a graph claims into the equations that led to them."""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

from thinkshape.core.arithmetic.expressions import parse_expression
from thinkshape.core.arithmetic.tokens import Token, tokenize
from thinkshape.methods.graph.steps import Step

ROUNDING = Fraction(1, 50)

_OPERATION = re.compile(r"[-−+*×·/÷^²³√(<>≤≥≡\\]|\d[^\W\d]")
_CONNECTIVES = frozenset({"and", "gives", "hence", "let", "or", "since", "so", "then", "therefore", "thus"})

Equation = list[list[Token]]  # its sides
Values = Mapping[str, Fraction]


@dataclass(frozen=True)
class Algebra:
    """`claims` only give a letter a value, as `x = 5` does. `confirmed` have an equation that holds."""

    claims: frozenset[str]
    confirmed: frozenset[str]
    is_refuted: bool


def check_algebra(steps: Mapping[str, Step], ancestors: Mapping[str, Set[str]]) -> Algebra:
    """`steps` are in topological order."""
    equations = {node: list(_equations(step.label)) for node, step in steps.items()}
    claimed = {node: dict(filter(None, map(_claim, found))) for node, found in equations.items()}
    claims = {node for node, found in equations.items() if found and all(map(_claim, found))}
    claims |= {node for node, step in steps.items() if not _OPERATION.search(step.label)}
    confirmed, is_refuted = set(), False
    for last in (node for node in steps if claimed[node]):
        path = [node for node in steps if node == last or node in ancestors[last]]
        values = {letter: value for node in path for letter, value in claimed[node].items()}
        for node in (node for node in path if steps[node].variables):
            verdicts = {_holds(equation, values) for equation in equations[node]}
            # One is enough, as a node may list cases: "x = 2 or x = 3".
            if True in verdicts:
                confirmed.add(node)
            is_refuted |= verdicts == {False}
    return Algebra(frozenset(claims), frozenset(confirmed), is_refuted)


def _equations(label: str) -> Iterator[Equation]:
    """Only clauses with no words, since a word may be part of the maths: "half of x = 5"."""
    for _, run in groupby(tokenize(label), lambda t: t.kind == "stop" or t.text.lower() in _CONNECTIVES):
        clause = list(run)
        letters = [token.text for token in clause if token.kind == "word"]
        sides = [list(side) for is_sign, side in groupby(clause, lambda t: t.kind == "=") if not is_sign]
        if len(sides) > 1 and letters and all(len(letter) == 1 for letter in letters):
            yield sides


def _claim(equation: Equation) -> tuple[str, Fraction] | None:
    (first, *rest), value = equation[0], _evaluate(equation[-1], {})
    return (first.text, value) if first.kind == "word" and not rest and value is not None else None


def _holds(equation: Equation, values: Values) -> bool | None:
    """None if it cannot be checked."""
    sides = [value for side in equation if (value := _evaluate(side, values)) is not None]
    if len(sides) < len(equation):
        return None
    may_be_rounded = any(value.denominator > 1 for value in values.values())
    slack = ROUNDING * max(Fraction(1), abs(sides[0])) if may_be_rounded else 0
    return max(sides) - min(sides) <= slack


def _evaluate(side: list[Token], values: Values) -> Fraction | None:
    tokens: list[Token] = []
    for token in side:
        if token.kind == "word" and token.text in values:
            if tokens and tokens[-1].kind in ("number", ")"):
                tokens.append(token._replace(kind="*"))
            token = token._replace(kind="number", value=values[token.text])
        tokens.append(token)
    expression = parse_expression(tokens)
    return expression.value if expression else None
