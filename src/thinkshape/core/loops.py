"""Whether a text goes round in circles, and where it starts to."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

# In characters, since some languages have no spaces, and some loops have no words.
# With shorter pieces, an honest list of a few labels soon has no new ones.
PIECE, STEP, SHORTEST_LOOP = 80, 100, 500
# A question quoted again, or a draft copied into the reply, is repeated text that goes round only once.
ROUNDS = 3

# The rule of DiScO's repetition elimination.
PHRASE_WORDS = 15
# Sound traces often repeat a phrase two or three times, as when they restate the question.
MIN_REPEATS = 8


class LoopWatcher:
    """Reads a text as it is written. It loops once a stretch with no new piece goes round ROUNDS times."""

    def __init__(self) -> None:
        self.loops = False
        self._unread = ""
        self._seen: set[int] = set()
        self._stretch: set[int] = set()
        self._length = 0

    def add(self, more: str) -> bool:
        """Whether the text so far loops. How it was divided makes no difference."""
        text, read = self._unread + more, 0
        while not self.loops and len(text) > read + STEP + PIECE:
            pieces = {hash(text[start : start + PIECE]) for start in range(read, read + STEP)}
            read += STEP
            if pieces <= self._seen:
                self._stretch |= pieces
                self._length += STEP
                self.loops = self._length >= max(SHORTEST_LOOP, ROUNDS * len(self._stretch))
            else:
                self._seen |= pieces
                self._stretch, self._length = set(), 0
        self._unread = "" if self.loops else text[read:]
        return self.loops


def is_looping(text: str) -> bool:
    return LoopWatcher().add(text)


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
