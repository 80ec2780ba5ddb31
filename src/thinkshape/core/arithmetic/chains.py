"""Stretches of maths in prose, cut at their equals signs, with the units taken out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from thinkshape.core.arithmetic.expressions import parse_expression
from thinkshape.core.arithmetic.tokens import Token, tokenize

MAX_UNIT_WORDS = 7

_SPOKEN = {"x": "*", "X": "*", "times": "*", "plus": "+", "minus": "-"}
_SPOKEN_WITH_BY = {"divided": "/", "multiplied": "*"}
_CONNECTIVES = frozenset({"and", "are", "because", "but", "is", "or", "since", "so", "then", "was", "were"})
_HEDGES = frozenset({"about", "approximately", "around", "roughly"})
_UNKNOWNS = frozenset({"x", "y", "z", "X", "Y", "Z", "pi", "π", "mod", "log", "ln", "sin", "cos", "tan"})
_FUNCTIONS = frozenset({"abs", "cbrt", "ceil", "ceiling", "exp", "floor", "int", "phi", "round", "trunc"})
_MEASURE_LETTERS = "mghklL"
_OPERATORS = ("+", "-", "*", "/", "^")
_STARTS_VALUE = ("number", "(", "frac", "sqrt")


@dataclass
class Side:
    """One side of an equation. It is `doubtful` if a word that we dropped may have been part of the maths."""

    tokens: list[Token] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    doubtful: bool = False
    approximate: bool = False

    @property
    def ends_in_value(self) -> bool:
        return bool(self.tokens) and self.tokens[-1].kind in ("number", ")", "symbol")


def read_chains(text: str) -> Iterator[list[Side]]:
    chain = [Side()]
    words = 0  # since the last piece of maths
    tokens = list(_spoken_operators(list(tokenize(text))))
    for token, after in pairwise([*tokens, Token("stop", "", 0, 0)]):
        side = chain[-1]
        if token.kind == "word" and token.text in _HEDGES and not side.tokens:
            side.approximate = True
        elif token.kind == "word" and _is_unit(token, side) and words < MAX_UNIT_WORDS:
            words += 1
            side.units.append(token.text.lower())
            side.doubtful |= _may_be_unknown(side.tokens[-1], token)
        elif token.kind in ("word", "stop"):
            if side.tokens or len(chain) > 1:
                yield chain
            # In "side1 / 3 = 65" the 1 may be part of the name.
            chain, words = [Side(doubtful=token.kind == "word" and _is_numbered(token, after))], 0
        elif token.kind in ("=", "≈"):
            chain.append(Side(approximate=token.kind == "≈"))
            words = 0
        elif words and token.kind in _STARTS_VALUE:
            yield chain
            # In "10 for 2 days + 5 = 15" the sum began before the 2.
            chain, words = [Side([token], doubtful=side.units[-1] in ("for", "per", "in", "at", "every"))], 0
        elif _starts_another(chain, token, after):
            yield chain
            chain = [Side([token])]
        else:
            side.tokens.append(token)
            side.doubtful |= token.text == "@"  # It may give a rate of interest, and not a price.
            words = 0
    yield chain


def _starts_another(chain: list[Side], token: Token, after: Token) -> bool:
    """True of the 5 in `12*3=36 5*8=40`, but not of the 200 in `40*30=1 200+5`."""
    result = chain[-1].tokens
    is_pair = len(chain) > 1 and bool(result) and result[-1].kind == token.kind == "number"
    if not is_pair or after.kind not in _OPERATORS:
        return False
    if len(token.text.partition(".")[0]) != 3:
        return True
    left, right = parse_expression(chain[-2].tokens), parse_expression(result)
    return left is not None and right is not None and left.value == right.value


def _is_unit(word: Token, side: Side) -> bool:
    return side.ends_in_value and word.text not in _CONNECTIVES


def _may_be_unknown(value: Token, unit: Token) -> bool:
    """In `2m + 3` it may be; in `2 m + 3 m` and `2 a day` it is not."""
    return len(unit.text) == 1 and (value.end == unit.start or unit.text not in _MEASURE_LETTERS + "as")


def _spoken_operators(tokens: list[Token]) -> Iterator[Token]:
    """Words are operators only before a value: `3 x 4` multiplies, `3x + 4` and `3 times a day` do not."""
    edge = Token("stop", "", 0, 0)
    padded = [edge, edge, *tokens, edge, edge]
    for earlier, before, token, after, later in zip(*(padded[shift:] for shift in range(5)), strict=False):
        if token.text == "@" and after.kind == "number" and before.kind in ("number", "word"):
            yield token._replace(kind="*")
        elif token.kind != "word":
            yield token
        elif token.text in _SPOKEN_WITH_BY and after.text == "by" and later.kind in _STARTS_VALUE:
            yield token._replace(kind=_SPOKEN_WITH_BY[token.text])
        elif token.text == "by" and before.text in _SPOKEN_WITH_BY and after.kind in _STARTS_VALUE:
            continue
        elif token.text in _SPOKEN and after.kind in _STARTS_VALUE and before.kind in ("number", ")", "word"):
            yield token._replace(kind=_SPOKEN[token.text])
        elif token.text == "of" and after.kind in _STARTS_VALUE and _is_share(earlier, before):
            yield token._replace(kind="*")
        elif (
            _is_unknown(before, token, after)
            or _is_coefficient(before, token)
            or (len(token.text) == 1 and _is_numbered(token, after) and later.kind in _OPERATORS)
        ):
            yield token._replace(kind="symbol")
        else:
            yield token


def _is_share(earlier: Token, last: Token) -> bool:
    if last.kind == "number":
        return last.is_percent or last.value < 1 or (earlier.kind == "/" and earlier.end == last.start)
    return last.kind == ")"


def _is_unknown(before: Token, word: Token, after: Token) -> bool:
    """In "10 digits of pi" it is only a word."""
    if word.text.lower() in _FUNCTIONS:
        return after.kind == "(" and word.end == after.start
    return word.text in _UNKNOWNS and not (before.kind == "word" and after.kind in ("word", "stop"))


def _is_numbered(name: Token, after: Token) -> bool:
    """True of `V1` and `side2`."""
    return after.kind == "number" and name.end == after.start and len(after.text) == 1


def _is_coefficient(before: Token, letter: Token) -> bool:
    """True of `2n`; `2m`, `2g`, `2h`, `2k` and `2L` are more often measures."""
    touches = before.kind == "number" and before.end == letter.start
    return touches and len(letter.text) == 1 and letter.text not in _MEASURE_LETTERS
