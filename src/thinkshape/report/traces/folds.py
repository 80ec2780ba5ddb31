"""The stretches of a looping text that say nothing new."""

import re

from thinkshape.core.loops import PHRASE_WORDS

# A loop often changes a few words on each round, and should still be one fold.
MOST_NEW_WORDS = 40
FEWEST_WORDS = 2 * PHRASE_WORDS


def repeated_stretches(text: str) -> list[tuple[int, int]]:
    """Where phrases are written again, as places in the text. Their first round stays in view."""
    words = text.split()
    seen: set[int] = set()
    runs: list[list[int]] = []
    for place in range(len(words) - PHRASE_WORDS + 1):
        phrase = hash(tuple(words[place : place + PHRASE_WORDS]))
        if phrase not in seen:
            seen.add(phrase)
        elif runs and place - runs[-1][1] <= MOST_NEW_WORDS:
            runs[-1][1] = place + PHRASE_WORDS
        else:
            runs.append([place, place + PHRASE_WORDS])
    spans = [word.span() for word in re.finditer(r"\S+", text)] if runs else []
    return [(spans[first][0], spans[end - 1][1]) for first, end in runs if end - first >= FEWEST_WORDS]
