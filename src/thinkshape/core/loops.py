"""Whether a text goes round in circles, and where it starts to."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

PHRASE_WORDS = 15
# Sound traces often repeat a phrase two or three times, as when they restate the question.
MIN_REPEATS = 8


def is_looping(text: str) -> bool:
    return loop_start(text) is not None


def loop_start(text: str, min_repeats: int = MIN_REPEATS) -> int | None:
    """Where one of the phrases that occur `min_repeats` times is first written again, or None."""
    words = text.split()
    repeated = {phrase for phrase, count in Counter(_phrases(words)).items() if count >= min_repeats}
    seen = set()
    for place, phrase in enumerate(_phrases(words) if repeated else ()):
        if phrase in seen:
            return next(islice(re.finditer(r"\S+", text), place, None)).start()
        if phrase in repeated:
            seen.add(phrase)
    return None


def _phrases(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[offset:] for offset in range(PHRASE_WORDS)), strict=False)
