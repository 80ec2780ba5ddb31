"""Text as the words and numbers that survive a change of spacing, case or notation."""

import re
from typing import NamedTuple

from thinkshape.core.number_names import CARDINALS

_WORD = re.compile(
    r"""
    (?P<number>\d++(?:(?:,|\{,\}|,\\!)\d{3}(?!\d))*+(?:\.\d++)?)
  | \\(?:boxed|[dt]?frac|text\w{0,2}|math\w{2,3}|left|right|times|cdot|displaystyle)(?![a-zA-Z])
  | (?P<word>[√π+=\u3040-\u9fff] | (?<![^\W\d]{2})[-−] | \\?[^\W\d_π²³\u3040-\u9fff]++)
    """,
    re.VERBOSE,
)
_SPELLINGS = {"√": "sqrt", "π": "pi", "−": "-"} | {name: str(value) for name, value in CARDINALS.items()}


class Word(NamedTuple):
    key: str
    start: int
    end: int


def read_words(text: str) -> list[Word]:
    return [Word(_key(found), *found.span()) for found in _WORD.finditer(text) if found.lastgroup]


def _key(found: re.Match[str]) -> str:
    if not found["number"]:
        word = found[0].lstrip("\\").lower()
        return _SPELLINGS.get(word, word)
    digits = re.sub(r"[^\d.]", "", found[0])
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def keys_of(text: str) -> list[str]:
    return [word.key for word in read_words(text)]


def value_keys(value: str) -> list[str]:
    """The value alone: `x = 12 cm` gives 12."""
    keys = keys_of(value)
    if keys[1:2] == ["="]:
        keys = keys[2:]
    if any(key[0].isdigit() for key in keys):
        while keys[-1].isalpha() and len(keys[-1]) > 1 and keys[-1] not in ("pi", "infty"):
            keys.pop()
    return keys
