"""A check that follows the answer is not a step of the derivation."""

import re
from collections.abc import Sequence

from thinkshape.core.arithmetic import Calculation, implied_numbers, read_value
from thinkshape.core.types import Problem
from thinkshape.methods.graph.steps import Step
from thinkshape.methods.graph.teacher.solution import Sentence

MAX_EQUATIONS = 60  # Longer solutions are rejected in any case.

_CUE = re.compile(
    r"(?:^|[(,;.])[\W\d]{0,8}(?:(?:and|now|finally|just|then),? )?"
    r"(?:(?:to|let['’]s|let (?:me|us)|we(?: can)?|i['’]ll|as a|quick|sanity|final) ){0,3}(?:double[- ]?)?"
    r"(?:check(?:ing)?|verif(?:y|ying|ication)|confirm(?:ing|ation)?|proof|indeed|(?:be|make) sure)\b",
    re.I,
)


def without_closing_check(sentences: list[Sentence], problem: Problem) -> list[Sentence]:
    """The check must be announced, be true, and end on a number that was known before it."""
    calculations = [found for sentence in sentences for found in sentence.calculations]
    if len(calculations) > MAX_EQUATIONS:
        return sentences
    done = 0
    for position, sentence in enumerate(sentences):
        for cue in _CUE.finditer(sentence.text):
            kept = [found for found in sentence.calculations if found.end <= cue.start()]
            working, check = calculations[: done + len(kept)], calculations[done + len(kept) :]
            if working and check and _answers(working[-1], problem) and _confirms(check, working, problem):
                return [*sentences[:position], Sentence(sentence.text[: cue.start()], kept, [])]
        done += len(sentence.calculations)
    return sentences


def _answers(calculation: Calculation, problem: Problem) -> bool:
    """A result may still have to be rounded in words."""
    answer, value = read_value(problem.answer), calculation.value
    is_near = answer is not None and abs(answer - value) < 1
    return is_near or Step.read(calculation.text).concludes(problem.answer)


def _confirms(check: Sequence[Calculation], working: Sequence[Calculation], problem: Problem) -> bool:
    known = {value for found in working for value in (found.value, *found.expression.operands)}
    known |= implied_numbers(problem.question)
    return all(found.holds for found in check) and check[-1].value in known
