"""A side of an equation that can be evaluated."""

import re
from dataclasses import dataclass, replace

from thinkshape.core.arithmetic.chains import Side
from thinkshape.core.arithmetic.expressions import Expression, parse_expression
from thinkshape.core.arithmetic.tokens import Token

_LONE_FRACTION = re.compile(r"\(?-?\d+ / \d+\)?")


@dataclass(frozen=True)
class Term:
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


def read_term(side: Side) -> Term | None:
    if len(side.tokens) > 1 and side.tokens[-1].kind == "(":  # An aside opens: "= 24 (check: ...)".
        side = replace(side, tokens=side.tokens[:-1], doubtful=True)
    tokens = _without_stray_brackets(side.tokens)
    is_dash = len(tokens) > 1 and tokens[0].kind == "-" and tokens[0].end < tokens[1].start
    # A dash may follow a word, as in "total - 3 + 4", and a stray bracket may end "P(5, 3)".
    is_cut = is_dash or (len(tokens) == 1 and side.tokens[-1].kind == ")")
    side = replace(side, tokens=tokens[1:] if is_dash else tokens, doubtful=side.doubtful or is_cut)
    expression = parse_expression(side.tokens)
    return Term(expression, side) if expression else None


def _without_stray_brackets(tokens: list[Token]) -> list[Token]:
    """Prose puts brackets around whole equations: "(3 + 4 = 7)"."""
    excess = sum((token.kind == "(") - (token.kind == ")") for token in tokens)
    if excess > 0 and tokens[0].kind == "(":
        return tokens[1:]
    return tokens[:-1] if excess < 0 and tokens[-1].kind == ")" else tokens
