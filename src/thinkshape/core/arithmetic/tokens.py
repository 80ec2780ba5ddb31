"""Text, plain or LaTeX, as numbers, operators and words."""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

MAX_DIGITS = 40

_SIGNS = {
    **dict.fromkeys(["*", "×", "·", "⋅", "∗", r"\times", r"\cdot"], "*"),
    **dict.fromkeys(["/", "//", "÷", r"\div"], "/"),
    **dict.fromkeys(["-", "−", "–"], "-"),
    **dict.fromkeys(["^", "**"], "^"),
    **dict.fromkeys(["≈", "~", r"\approx"], "≈"),
    **dict.fromkeys(["(", "[", "{"], "("),
    **dict.fromkeys([")", "]", "}"], ")"),
    **dict.fromkeys([r"\frac", r"\dfrac", r"\tfrac"], "frac"),
    **dict.fromkeys(["√", r"\sqrt", "sqrt"], "sqrt"),
    **dict.fromkeys(["=", "==", "equals"], "="),
    "+": "+",
}

_TOKEN = re.compile(
    r"""
    (?P<symbol>\d++(?::\d++)++ | \d++(?:\.\d++){2,} | \d++!(?=\s?[-+*/=)×\\]) | [<>!]=
      | \d{1,3},\d{4,}+ | 0\d\d\d(?!\d) | (?<=\d)\([^\W\d_]{2}[^\d()=\n]{0,40}\))
  | (?P<mixed>\d{1,9}\ (?:and\ (?=1/[2-8]\b|2/3\b|3/4\b))?[1-9]\d?/[1-9]\d?(?![\d.]?\d) | \d{0,9}[¼½¾⅓⅔⅛]
      | \d{1,9}\ ?\\[dt]?frac\{\d{1,9}\}\{[1-9]\d{0,8}\})
  | (?P<bare_fraction>(?<!\d)(?<!\d\ )\\[dt]?frac\ ?[0-9][0-9](?!\.?\d))
  | (?P<number>(?:[1-9]\d{0,2}(?:(?:,|\{,\}|,\\!)\d{3}(?!\d))++|\d++)(?:\.\d++)? | (?<![^\W\d])\.\d++)
    (?P<percent>(?:\.\.\.)?\ ?(?:\\?%|percent\b))?
  | \\(?:text|mathrm|textbf|mbox)\{(?P<unit>[^{}\d=]{0,60})\}(?:\^\{?[23]\}?)?
  | (?P<stop>[\n.,;:?!"“”→⇒] | -++> | => | \\\\ | <br\ ?/?>
      | \\(?:q?quad|[Rr]ightarrow|implies|(?:begin|end)\{\w{1,20}\*?\}))
  | (?P<skip>[^\S\n]++ | \\?[$€£¢°&`'’] | \\[()\[\],;!\ ] | \^\{?\\circ\}?
      | \\(?:left|right|boxed|text|textbf|mathbf|displaystyle)\b | (?<![\d)])\*\* | \*\*(?![\d(]))
  | (?P<aside>\([^\W\d_]{2}[^\d()=\n]{0,40}\))
  | (?P<word>(?:(?:/\ ?|(?<=\d)-)(?=[^\W\d_]{2}))?[^\W\d_²³]++(?:[-'’/][^\W\d_²³]++)*+
      (?:(?<=m|t)(?:\^[23]|[²³]))?)
  | (?P<sign>\\[a-zA-Z]++ | \*\* | == | // | .)
    """,
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    """`kind` is number, word, stop, symbol (maths that we do not read), or the sign itself."""

    kind: str
    text: str
    start: int
    end: int
    value: Fraction = Fraction(0)

    @property
    def is_percent(self) -> bool:
        return self.text.endswith("%")

    @property
    def face_value(self) -> Fraction:
        """40 for 40%."""
        return self.value * 100 if self.is_percent else self.value


def tokenize(text: str) -> Iterator[Token]:
    for match in _TOKEN.finditer(text):
        group, written, span = match.lastgroup, match[0], match.span()
        if match["number"]:
            yield _number(match)
        elif group == "mixed":
            yield _mixed_number(match)
        elif group == "bare_fraction":
            yield from _bare_fraction(match)
        elif group in ("word", "sign") and written in _SIGNS:
            yield Token(_SIGNS[written], written, *span)
        elif group == "sign" and written in "²³":
            yield Token("^", "^", *span)
            yield Token(
                "number", str(unicodedata.digit(written)), *span, Fraction(unicodedata.digit(written))
            )
        elif group in ("word", "unit", "aside"):
            yield Token("word", match[group].strip(), *span)
        elif group != "skip":
            yield Token("stop" if group == "stop" else "symbol", written, *span)


def _number(match: re.Match[str]) -> Token:
    digits = re.sub(r"[^\d.]", "", match["number"])
    if len(digits) > MAX_DIGITS:
        return Token("symbol", digits, *match.span())
    digits = "0" + digits if digits.startswith(".") else digits
    if match["percent"]:
        return Token("number", digits + "%", *match.span(), Fraction(digits) / 100)
    return Token("number", digits, *match.span(), Fraction(digits))


def _bare_fraction(match: re.Match[str]) -> Iterator[Token]:
    """With no braces, TeX takes one digit for each part: `\\frac34` is three quarters."""
    top = match.end() - 2
    yield Token("frac", match[0][:-2].strip(), match.start(), top)
    for place, digit in enumerate(match[0][-2:], top):
        yield Token("number", digit, place, place + 1, Fraction(digit))


def _mixed_number(match: re.Match[str]) -> Token:
    spelt_out = re.sub("[¼½¾⅓⅔⅛]", lambda glyph: " " + unicodedata.normalize("NFKC", glyph[0]), match[0])
    *whole, top, bottom = re.findall(r"\d+", spelt_out)
    value = sum(map(int, whole)) + Fraction(int(top), int(bottom))
    return Token("number", " ".join([*whole, f"{top}/{bottom}"]), *match.span(), value)
