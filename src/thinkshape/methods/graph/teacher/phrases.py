"""Cutting a clause down to a label."""

import re
from collections.abc import Sequence

MAX_WORDS = 7

_LINKS = """
about after and as at before between by during each equal equals every for from if in into of on or over per
than to when which who with
"""
_DROPPED = """
a actually also already an are be been being can could did do does finally her his if is it's its just let's
must now should still that the their there there's these this those was were will would
"""
PRONOUNS = frozenset({"he", "she", "they", "it", "we", "you"})
LINKS = frozenset(_LINKS.split())
_DROPPED_WORDS = frozenset(_DROPPED.split())
COMMON_WORDS = LINKS | PRONOUNS | _DROPPED_WORDS | {"all", "half", "how", "one", "together", "total", "two"}

_WORD = re.compile(
    r"(?<![\\\w])(?:\d[\d.,/]{0,12}(?<![.,/])(?:%|-?[^\W\d_]+)?|[^\W\d_]+(?:['-][^\W\d_]+)*)",
)
_RATE = re.compile(
    r"(?:(?<!\bin)(?<!\bfor)(?<!half) an? |/ ?)(?=(?:minute|hour|day|night|week|month|year)\b)"
)
_PADDING = re.compile(
    r"\b(?:number|amount) of (?=\w)|^(?:First|Next) (?=[A-Z]|we\b)|(?<=e|y)'(?:ll|d|re|ve)\b"
)


def words_of(text: str) -> list[str]:
    return _WORD.findall(_RATE.sub(" per ", text.replace("’", "'")))


def essential(words: Sequence[str]) -> list[str]:
    """Without articles and helping verbs. "Shop A" and "this week" need theirs."""
    kept = [
        word
        for at, (word, following) in enumerate(zip(words, [*words[1:], ""], strict=False))
        if word.lower() not in _DROPPED_WORDS
        or (at and word == "A")
        or (word == "this" and following in ("week", "month", "year"))
    ]
    return _PADDING.sub("", " ".join(kept)).split()


def shorten(words: list[str], limit: int = MAX_WORDS) -> list[str]:
    """Cut between phrases where that leaves enough, and leave no word dangling."""
    while words and words[0].lower() in ("and", "of", "or", "as", "to"):
        words = words[1:]
    if len(words) > limit:
        breaks = [end for end in range(2, limit + 1) if words[end] in LINKS and words[end] != "of"]
        words = words[: max(breaks, default=limit)]
        while words and words[-1][0].isdigit():
            words = words[:-1]
    while words and words[-1].lower() in LINKS - {"each"}:
        words = words[:-1]
    return words


def tidy(words: Sequence[str], question: str) -> str:
    """The first word is lower-cased unless it is a name."""
    first = words[0]
    return " ".join([first if _is_name(first.removesuffix("'s"), question) else first.lower(), *words[1:]])


def _is_name(word: str, question: str) -> bool:
    """A name is a word that the question writes with a capital, and never without."""
    if word.lower() in COMMON_WORDS:
        return False
    written = {word.removesuffix("'s").removesuffix("s") for word in words_of(question)}
    singular = word.removesuffix("s")
    return not word[1:].islower() or (singular in written and singular.lower() not in written)
