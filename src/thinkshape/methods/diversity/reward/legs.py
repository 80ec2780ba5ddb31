"""The thinking cut at its transitions, and what each piece says."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from thinkshape.core.arithmetic import Calculation, read_calculations, unread_equations
from thinkshape.core.tags import CANDIDATE, Span, count_openings, untag
from thinkshape.methods.diversity.reward.values import LONGEST_VALUE
from thinkshape.methods.graph.words import content_words

LONGEST_TRANSITION = 200

# Words about thinking, which would fit any problem.
_MUSING = content_words("""
actually alternatively angle anyway appealing approach assumption attention bit careful certain chance
confident consideration could deeply deserve different double doubt else entirely feel fresh good guess hand
hmm hold however hunch imagine important instead instinct interesting intuition like matter maybe method might
mind moment nice okay patience pause perhaps perspective plausible ponder possible possibility probably
reconsider reflect rethink revisit route seem simply slow somehow something suppose sure thought try view
wait well wise wonder worth yet
""")
_DOUBT = re.compile(
    r"\b(?:wait|but|however|actually|no|oops|h[oa](?:ld|ng) on|second thought)\b|等等|但", re.I
)
_FAULT = re.compile(
    r"\b(?:not|only|twice|both|wrong|mis(?:take|read|count|s)\w*|forg[eo]t\w*|over(?:look|count)\w*|left out"
    r"|ignor\w+|correction|instead|should|asks|still (?:need|ha)\w+)\b|n['’]t\b|不对|忘",
    re.I,
)
_SENTENCE_BREAK = re.compile(r"[.!?]\s+[A-Z]|\n\s*\w")


@dataclass(frozen=True)
class Leg:
    """The text from one transition to the next. `prose` has its calculations and candidates blanked out."""

    text: str
    candidates: list[Span]
    calculations: list[Calculation]
    algebra: list[str]
    prose: str
    words: frozenset[str]
    musings: int

    @classmethod
    def read(cls, text: str, candidates: list[Span]) -> "Leg":
        calculations, prose = read_calculations(text), list(text)
        for start, end in [
            *((c.start, c.end) for c in calculations),
            *((s.start, s.end) for s in candidates),
        ]:
            prose[start:end] = ";" * (end - start)
        # A candidate such as 80/2 is a spelling of its value, and no work.
        tagged = {place for span in candidates for place in range(span.start, span.end)}
        calculations = [c for c in calculations if c.result or not {c.start, c.end - 1} & tagged]
        algebra = [text[start:end] for start, end in unread_equations(text)]
        words = content_words(re.sub(r"\\[a-zA-Z]+", " ", text))
        return cls(
            text, candidates, calculations, algebra, "".join(prose), words - _MUSING, len(words & _MUSING)
        )

    @property
    def false_equations(self) -> int:
        return sum(not calculation.holds for calculation in self.calculations)

    @property
    def objects(self) -> bool:
        """Whether it opens against what came before, and does not only offer something else."""
        return self.names_fault or bool(_DOUBT.search(self._opening))

    @property
    def names_fault(self) -> bool:
        return bool(_FAULT.search(self._opening))

    @property
    def _opening(self) -> str:
        """Up to its first result. What follows is the new work, and no longer about the old."""
        return self.text[: min([LONGEST_TRANSITION, *(c.end for c in self.calculations[:1])])]

    @property
    def operands(self) -> set[Fraction]:
        return {operand for calculation in self.calculations for operand in calculation.expression.operands}


def read_legs(thought: str) -> tuple[list[Leg], int]:
    """The legs, and how many tags are malformed: unclosed, empty, or around more than a value or a phrase."""
    text, spans = untag(thought)
    last = Span("", len(text), len(text))
    sound = [
        span for span, after in pairwise([*spans, last]) if after.start >= span.end and _is_sound(text, span)
    ]
    starts = [0, *(span.start for span in sound if span.name != CANDIDATE)]
    candidates: list[list[Span]] = [[] for _ in starts]
    for span in sound:
        if span.name == CANDIDATE:
            leg = bisect_right(starts, span.start) - 1
            candidates[leg].append(Span(CANDIDATE, span.start - starts[leg], span.end - starts[leg]))
    pieces = (text[start:end] for start, end in pairwise([*starts, len(text)]))
    return list(map(Leg.read, pieces, candidates)), count_openings(thought) - len(sound)


def _is_sound(text: str, span: Span) -> bool:
    content = text[span.start : span.end].strip()
    if span.name == CANDIDATE:
        is_short = len(content) <= LONGEST_VALUE and not _SENTENCE_BREAK.search(content)
        return is_short and any(map(str.isalnum, content)) and len(read_calculations(content)) < 2
    is_short = len(content) <= LONGEST_TRANSITION
    return (
        is_short and any(map(str.isalpha, content)) and not any(c.result for c in read_calculations(content))
    )
