"""Words and sentences, counted much as NLTK counts them for the reference checker, but with no data files."""

import re
from itertools import pairwise

_ABBREVIATIONS = frozenset(
    """mr mrs ms dr prof st jr sr gen gov sen rep lt col vs inc corp co ltd ave ft jan feb aug sept oct nov
    dec u.s u.k u.n u.s.a d.c a.m p.m ph.d""".split()  # noqa: SIM905
)
_SENTENCE_OPENERS = frozenset("the this these it he she they we i in but however if when there".split())  # noqa: SIM905
_CLOSERS = "\"')]}"
_OPENERS = "\"'([{*`"
# A stop ends a word, or stands before one of these marks.
_STOP = re.compile(r"""[.?!](?=[)";}\]*:@'({\[?!]|$)""")
_NUMBER = re.compile(r"-?[.,]?\d[\d,.-]*+")
_WORD = re.compile(r"\w+")
_BETWEEN_TOKENS = re.compile(
    r"""[\s;@#$%&?!*()\[\]{}<>"`“”‘’«»]|[,:](?!\d)|--|\.\.|(?=(?i:n't|'(?:s|m|d|ll|re|ve))\b)"""
)


def words(text: str) -> int:
    return len(_WORD.findall(text))


def capital_words(text: str) -> int:
    """A hyphenated word is one, and a contraction is two."""
    return sum(token.isupper() for token in _BETWEEN_TOKENS.split(text))


def sentences(text: str) -> int:
    """A line break alone ends no sentence, and the number of a list item is one."""
    pieces = text.split()
    ends = sum(_ends_sentence(piece, following) for piece, following in pairwise([*pieces, ""]))
    return ends + bool(pieces)


def _ends_sentence(piece: str, following: str) -> bool:
    """Whether a sentence ends in this piece, and more text comes after it."""
    stops = [stop.start() for stop in _STOP.finditer(piece)]
    if not stops:
        return False
    before, mark, after = piece[: stops[-1]], piece[stops[-1]], piece[stops[-1] + 1 :]
    if not (following or after.strip(_CLOSERS)):
        return False
    word, upcoming = before.lstrip(_OPENERS).lower(), after or following
    if mark != ".":
        return True
    opens_sentence = upcoming[0].isupper() and upcoming.rstrip(",").lower() in _SENTENCE_OPENERS
    if word in _ABBREVIATIONS or word.endswith("."):
        return opens_sentence
    if len(word) == 1 and word.isalpha() and upcoming[0].isupper():
        return opens_sentence
    is_label = bool(_NUMBER.fullmatch(word)) or (len(word) == 1 and word.isalpha())
    return not (is_label and (upcoming[0].islower() or upcoming[0] in ";:"))
