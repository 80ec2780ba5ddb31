"""Where a teacher's quotes are in the text."""

import re
from difflib import SequenceMatcher
from itertools import cycle

from thinkshape.core.tags import CANDIDATE, TRANSITION, Span, can_wrap
from thinkshape.methods.diversity.teacher.sentences import SENTENCE_END, opening, openings
from thinkshape.methods.diversity.teacher.words import keys_of, read_words, value_keys

SHORTEST_MATCH = 4  # Words in a row that place a quote whose other words differ.
LONGEST_QUOTE = 60
REACH = 200  # How far from a match its sentence, or a value's brackets, are looked for.

_GLUED_BEFORE = re.compile(r"(?:[\w/^√]|[\^_}]\{|(?:frac|sqrt)[{(]|(?<![\w)])[-−])\Z", re.ASCII)
_GLUED_AFTER = re.compile(r"[\^²³(π√]|/\d|\}\{|\\(?:pi|sqrt)|[a-z]\b| ?[+*×=] ?[\d(]")
_LEAD = re.compile(r"(?:\\[dt]?frac|\\left)\Z")
_OPENERS, _CLOSERS = "([{", ")]}"


class Passage:
    """A quote that is given twice is looked for a second time, further on."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._words = read_words(text)
        self._keys = [word.key for word in self._words]
        self._matcher = SequenceMatcher(b=self._keys, autojunk=False)
        self._cursor = 0
        self._openings = {words: cycle(places) for words, places in openings(text).items()}

    def candidate(self, value: str, quote: str) -> Span | None:
        """The value's last mention in the quoted words, or else its nearest one in their sentence."""
        wanted, place = value_keys(value), self._find(quote)
        if not wanted or place is None:
            return None
        start, end = self._sentence(place)
        near = range(max(place.start - LONGEST_QUOTE, 0), place.stop + LONGEST_QUOTE)
        mentions = [at for at in near if self._keys[at : at + len(wanted)] == wanted]
        for at in sorted(mentions, key=lambda at: (at not in place, abs(at - place.stop))):
            span = self._whole_value(self._words[at].start, self._words[at + len(wanted) - 1].end, value)
            if span and start <= self._words[at].start < end:
                return span
        return None

    def last_mention(self, value: str) -> Span | None:
        wanted = value_keys(value)
        for at in reversed(range(len(self._keys)) if wanted else ()):
            if self._keys[at : at + len(wanted)] == wanted:
                start, end = self._words[at].start, self._words[at + len(wanted) - 1].end
                if span := self._whole_value(start, end, value):
                    return span
        return None

    def transition(self, quote: str) -> Span | None:
        """The first clause of the quoted sentence, up to any maths."""
        if quote in self._openings:
            start = next(self._openings[quote])
            return Span(TRANSITION, start, start + len(quote))
        if (place := self._find(quote)) is None:
            return None
        start, _ = self._sentence(range(place.start, place.start + 1))
        before = [
            word for word in self._words[max(place.start - 5, 0) : place.start + 1] if word.start >= start
        ]
        start = before[0 if len(before) <= 5 else -1].start
        span = Span(TRANSITION, start, start + len(opening(self.text, start)))
        return span if can_wrap(self.text, span) else None

    def _find(self, quote: str) -> range | None:
        """The longest run of the quote's words. Of equal runs, the first after the last quote."""
        keys = keys_of(quote)[:LONGEST_QUOTE]
        self._matcher.set_seq1(keys)
        matches = (self._matcher.find_longest_match(blo=start) for start in (self._cursor, 0))
        _, start, size = max(matches, key=lambda match: match.size)
        if not keys or size < max(min(len(keys), SHORTEST_MATCH), len(keys) / 3):
            return None
        self._cursor = start + size
        return range(start, start + size)

    def _sentence(self, place: range) -> tuple[int, int]:
        start, end = self._words[place[0]].start, self._words[place[-1]].end
        earliest = max(start - REACH, 0)
        stops = [stop.end() for stop in SENTENCE_END.finditer(self.text, earliest, start)]
        stop = SENTENCE_END.search(self.text, end, end + REACH)
        return max(stops, default=earliest), stop.start() if stop else end + REACH

    def _whole_value(self, start: int, end: int, value: str) -> Span | None:
        """Widened to its brackets and `\\frac`. None for a piece of something else, as 2 is of `2/3`."""
        text = self.text
        depth = lowest = 0
        for character in text[start:end]:
            depth += (character in _OPENERS) - (character in _CLOSERS)
            lowest = min(lowest, depth)
        opens, closes = -lowest, depth - lowest
        if not opens and value.removeprefix("\\left")[:1] in ("(", "[") and "," in value:
            opens, closes = 1, closes + 1
        earliest = max(start - REACH, 0)
        openers = [at for at in range(earliest, start) if text[at] in _OPENERS][::-1][:opens]
        closers = [at + 1 for at, mark in enumerate(text[end : end + REACH], end) if mark in _CLOSERS][
            :closes
        ]
        start, end = min([start, *openers]), max([end, *closers])
        if lead := _LEAD.search(text, earliest, start):
            start = lead.start()
        is_piece = _GLUED_BEFORE.search(text, earliest, start) or _GLUED_AFTER.match(text, end)
        span = Span(CANDIDATE, start, end)
        return span if not is_piece and can_wrap(text, span) else None
