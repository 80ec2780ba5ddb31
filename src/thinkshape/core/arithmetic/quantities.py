"""The numbers that a text mentions, in digits or in words."""

import re
from fractions import Fraction

from thinkshape.core.arithmetic.chains import read_chains
from thinkshape.core.arithmetic.expressions import parse_expression
from thinkshape.core.arithmetic.tokens import tokenize
from thinkshape.core.number_names import CARDINALS, DENOMINATORS, SCALES

_SCALES = {"dozen": 12, "hundred": 100, **SCALES}
_MULTIPLES = {
    "twice": 2,
    "double": 2,
    "pair": 2,
    "couple": 2,
    "both": 2,
    "halve": 2,
    "thrice": 3,
    "triple": 3,
}
_FRACTION = re.compile(r"(?<![\d.])(\d{1,9})(?:/|\}\{)([1-9]\d{0,8})(?!\d)")
# 10:45 is a time of day or a ratio, and a step may use either part.
_BESIDE_COLON = re.compile(r"(?<![\d.])\d{1,9}(?=:\d)|(?<=\d:)\d{1,9}(?!\d)")


def written_numbers(text: str) -> list[Fraction]:
    """The numbers in digits, in order and without their signs. 40% is 2/5."""
    return [token.value for token in tokenize(text) if token.kind == "number"]


def implied_numbers(text: str) -> set[Fraction]:
    """The numbers that a step may take from the text: 40% gives 40 and 0.4, "half" gives 2 and 0.5."""
    found = {Fraction(int(top), int(bottom)) for top, bottom in _FRACTION.findall(text)}
    found.update(map(Fraction, _BESIDE_COLON.findall(text)))
    running = Fraction(0)  # what the words so far add up to, as in "two hundred fifty"
    for token in tokenize(text):
        if token.kind == "number":
            found |= {token.value, token.face_value}
            running = token.value
        elif token.kind == "word":
            for word in re.findall(r"[a-z]+", token.text.lower()):
                running, values = _read_word(word, running)
                found.update(values)
        else:
            running = Fraction(0)
    return found


def _read_word(word: str, running: Fraction) -> tuple[Fraction, list[Fraction]]:
    stem = word.removesuffix("s")
    if word in CARDINALS:
        value = Fraction(CARDINALS[word])
        total = running + value if running % 10 == 0 and running > value else value
        return total, [value, total]
    if stem in _SCALES and running < 1000:
        total = (running or Fraction(1)) * _SCALES[stem]
        return total, [Fraction(_SCALES[stem]), total]
    if stem in DENOMINATORS:
        parts = Fraction(DENOMINATORS[stem])
        return Fraction(0), [parts, 1 / parts, (running or 1) / parts]
    if word in ("cent", "cents", "percent"):
        return Fraction(0), [running / 100]
    multiple = _MULTIPLES.get(stem) or _MULTIPLES.get(word.removesuffix("d"))
    return Fraction(0), [Fraction(multiple)] if multiple else []


def read_value(text: str) -> Fraction | None:
    """The value of a text that is one quantity, such as `$1,000`, `x = 4`, `12 cm` or `\\frac{1}{2}`."""
    sides = [chain[-1] for chain in read_chains(text) if chain[-1].tokens]
    expression = parse_expression(sides[0].tokens) if len(sides) == 1 else None
    return expression.value if expression else None
