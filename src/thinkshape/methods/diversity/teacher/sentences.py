"""Where sentences begin, and their opening words."""

import re

SENTENCE_END = re.compile(r"[.?!](?=\s)|[\n。？！]")

_START = re.compile(rf"(?:\A|{SENTENCE_END.pattern})[ \t*#>-]*+")
_WORDS = re.compile(r"[^\W\d][\w'’-]*+(?:,? [^\W\d][\w'’-]*+(?![(^_]| [-+*/=])){0,9}")
_FIRST_CLAUSE = re.compile(r"(?:\S+ ){3}[^,]*")


def opening(text: str, start: int) -> str:
    """The first clause from `start`, up to any maths: at most ten words."""
    words = _WORDS.match(text, start)
    return (_FIRST_CLAUSE.match(words[0]) or words)[0] if words else ""


def openings(text: str) -> dict[str, list[int]]:
    """The opening of each sentence, and the places of the sentences that have it."""
    places: dict[str, list[int]] = {}
    for start in _START.finditer(text):
        if len(words := opening(text, start.end())) > 1:
            places.setdefault(words, []).append(start.end())
    return places
