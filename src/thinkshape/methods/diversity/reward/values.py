"""An answer by what it is worth, so that one value in many spellings is one candidate."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from thinkshape.core.arithmetic import read_value
from thinkshape.core.grading.choice_answer import leading_letters
from thinkshape.core.grading.notation import tidy, without_text_commands
from thinkshape.core.grading.numerals import read_number
from thinkshape.core.types import Problem
from thinkshape.methods.graph.givens import option_text
from thinkshape.methods.graph.words import content_words

LONGEST_VALUE = 100


@dataclass(frozen=True)
class Value:
    """`number` is what a calculation would have to give; an option has that of its text, if any."""

    key: Fraction | str
    number: Fraction | None = field(default=None, compare=False)

    @property
    def is_number(self) -> bool:
        return isinstance(self.key, Fraction)

    @classmethod
    def read(cls, problem: Problem, text: str) -> "Value":
        if len(text) > LONGEST_VALUE:
            return cls(text)
        if problem.kind == "ifeval":
            return cls(_wording(text).strip())
        letters: Sequence[Fraction | str] = (
            leading_letters(text) if problem.kind == "choice" else [_plain(text).key]
        )
        if len(letters) == 1 and ((option := option_value(problem, letters[0])) or problem.kind == "choice"):
            return cls(letters[0], option.number if option else None)
        return _plain(text)


def drafts_used_in(reply: str) -> Callable[[str], bool]:
    """With no final answer, a candidate is a draft, and it is the answer if the reply has its very words."""
    written = _wording(reply)
    return lambda draft: bool(reply) and bool(content_words(draft)) and _wording(draft) in written


def _wording(text: str) -> str:
    return " ".join(["", *re.findall(r"\w+", text.casefold()), ""])


def option_value(problem: Problem, letter: Fraction | str) -> Value | None:
    """What the question lists under this letter, if it is one."""
    is_letter = isinstance(letter, str) and len(letter) == 1 and letter.isupper()
    text = option_text(problem.question, str(letter)) if is_letter else None
    return _plain(text) if text else None


def _plain(text: str) -> Value:
    number = read_number(tidy(text))
    number = read_value(text) if number is None else number
    if number is None:
        return Value(re.sub(r"[\s$(){}\\]", "", without_text_commands(tidy(text))))
    return Value(number, number)
