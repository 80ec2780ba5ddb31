"""What a value's place in the trace says about it, whatever the value is."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from thinkshape.methods.diversity.tagger import phrases
from thinkshape.methods.diversity.tagger.mentions import Mention

WINDOW = 80


@dataclass(frozen=True)
class Context:
    is_aside: bool  # an operand, a label, or denied
    is_offered: bool  # called the answer
    is_result: bool
    concludes: bool  # the last value of a sentence that begins with "So" or the like
    answers_question: bool  # such a sentence, in the question's words
    ends_passage: bool  # the last value before a transition, a statement of the answer, or the end


class ContextReader:
    def __init__(self, thinking: str, question: str, transitions: list[int]) -> None:
        self._text = thinking
        self._asked = phrases.asked_words(question)
        self._sentence_starts = [0, *(end.end() for end in phrases.SENTENCE_END.finditer(thinking))]
        statements = [statement.start() for statement in phrases.STATES_ANSWER.finditer(thinking)]
        self._passage_ends = sorted([*transitions, *statements, len(thinking)])

    def read(self, mention: Mention) -> Context:
        before = self._text[max(mention.lead - WINDOW, 0) : mention.lead]
        after = self._text[mention.end : mention.end + WINDOW]
        opening = self._sentence_starts[bisect_right(self._sentence_starts, mention.lead) - 1]
        sentence = self._text[opening : min(mention.lead, opening + 3 * WINDOW)]
        concludes = bool(phrases.CONCLUDES.match(sentence) and phrases.ENDS_SENTENCE.match(after))
        gap = self._passage_ends[bisect_left(self._passage_ends, mention.end)] - mention.end
        return Context(
            is_aside=bool(phrases.GOES_ON.match(after) or phrases.SETS_ASIDE.search(before)),
            is_offered=bool(phrases.OFFERS.search(before) or phrases.OFFERED.match(after)),
            is_result=mention.after_equals or bool(phrases.YIELDS.search(before)),
            concludes=concludes,
            answers_question=concludes and phrases.is_about(self._asked, sentence + after.partition(".")[0]),
            ends_passage=gap <= WINDOW and not re.search(r"[\d=]", after[:gap]),
        )
