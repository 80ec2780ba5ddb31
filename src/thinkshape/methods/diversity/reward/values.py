"""An answer by what it is worth, so that one value in many spellings is one candidate."""

import re
from dataclasses import dataclass, field
from fractions import Fraction

from thinkshape.core.arithmetic import read_value
from thinkshape.core.grading.choice_answer import leading_letters
from thinkshape.core.grading.notation import tidy, without_text_commands
from thinkshape.core.grading.numerals import read_number
from thinkshape.core.types import Problem
from thinkshape.methods.graph.givens import option_text

LONGEST_VALUE = 100


@dataclass(frozen=True)
class Value:
    """`number` is what a calculation would have to give; an option has that of its text, if any."""

    key: Fraction | str
    number: Fraction | None = field(default=None, compare=False)

    @classmethod
    def read(cls, problem: Problem, text: str) -> "Value":
        if len(text) > LONGEST_VALUE:
            return cls(text)
        if problem.kind == "choice" and len(letters := leading_letters(text)) == 1:
            return cls(letters[0], _number(option_text(problem.question, letters[0]) or ""))
        number = _number(text)
        return cls(squeeze(without_text_commands(tidy(text))) if number is None else number, number)


def squeeze(maths: str) -> str:
    """The same text whatever its spacing and brackets."""
    return re.sub(r"[\s$(){}\\]", "", maths)


def _number(text: str) -> Fraction | None:
    number = read_number(tidy(text))
    return read_value(text) if number is None else number
