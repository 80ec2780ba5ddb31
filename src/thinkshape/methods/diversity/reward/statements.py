"""What a leg concludes, and the unknowns that it speaks of."""

import re

from thinkshape.core.arithmetic import written_numbers
from thinkshape.methods.diversity.reward.legs import Leg
from thinkshape.methods.diversity.reward.values import Value
from thinkshape.methods.graph.givens import option_text
from thinkshape.methods.graph.words import content_words

# A step made in the head takes its numbers from this many characters before its result.
REACH = 60
LONGEST_PREAMBLE = 200

_NUMBER = re.compile(r"\d[\d.,/]*")
_SYMBOL = re.compile(r"(?<![^\W\d]|['’\\])[b-zB-HJ-Z](?![^\W\d])|\\(?:pi|theta|sin|cos|tan|log|sqrt)")


def conclusions(leg: Leg, candidates: list[Value], answer: Value) -> list[tuple[Value, str]]:
    """The answer, if the leg tags it or closes on it, and its last candidate, each with its lead-in."""
    tagged = [(value, span.start) for value, span in zip(candidates, leg.candidates, strict=True)]
    # An answer that is announced before the leg's work does not follow from it.
    begins = [c.start for c in leg.calculations[:1]] + [leg.text.find(e) for e in leg.algebra[:1]]
    begin = min(begins, default=min(len(leg.text) // 2, LONGEST_PREAMBLE))
    tagged = [(value, start) for value, start in tagged if value != answer or start >= begin]
    found = [(value, start) for value, start in tagged if value == answer][:1] or _closing(leg.prose, answer)
    found += [(value, start) for value, start in tagged[-1:] if value != answer]
    return [(value, leg.prose[max(start - REACH, 0) : start]) for value, start in found]


def weighs_options(leg: Leg, question: str) -> bool:
    """Whether it speaks of an option, by its words or as one letter against another, if any are listed."""
    words = content_words(" ".join(option_text(question, letter) or "" for letter in "ABCDEFGHIJ"))
    return not words or not words.isdisjoint(leg.words) or len(set(re.findall(r"\b[A-H]\b", leg.text))) > 1


def symbols(text: str) -> set[str]:
    return set(_SYMBOL.findall(text))


def _closing(prose: str, answer: Value) -> list[tuple[Value, int]]:
    tail = max(len(prose) - REACH, 0)
    if answer.is_number:
        last = list(_NUMBER.finditer(prose, tail))[-1:]
        return [(answer, number.start()) for number in last if written_numbers(number[0]) == [answer.number]]
    # The article in "A cat" is no option.
    mention = re.compile(rf"(?<!\w)(?!A [a-z]){re.escape(str(answer.key))}(?!\w)").search(prose, tail)
    return [(answer, mention.start())] if mention and answer.key else []
