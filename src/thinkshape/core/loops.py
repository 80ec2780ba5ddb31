"""Whether a text goes round in circles."""

from collections import Counter

PHRASE_WORDS = 15
# Sound traces often repeat a phrase two or three times, as when they restate the question.
MIN_REPEATS = 8


def is_looping(text: str) -> bool:
    words = text.split()
    phrases = Counter(zip(*(words[offset:] for offset in range(PHRASE_WORDS)), strict=False))
    return max(phrases.values(), default=0) >= MIN_REPEATS
