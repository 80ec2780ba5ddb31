"""What the problem's own worked solution tells the reward. With no trace, all of it is empty."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from thinkshape.core.arithmetic import read_value
from thinkshape.methods.graph.steps import Step
from thinkshape.methods.graph.teacher.solution import read_solution
from thinkshape.methods.graph.words import content_words


@dataclass(frozen=True)
class Reference:
    """`steps` counts its calculations by what they mean."""

    answer: Fraction | None
    intermediates: frozenset[Fraction]
    operands: frozenset[Fraction]
    steps: Counter[Hashable]
    words: frozenset[str]


@lru_cache(maxsize=1024)
def read_reference(trace: str, answer: str) -> Reference:
    calculations = [c for sentence in read_solution(trace) for c in sentence.calculations if c.holds]
    final = read_value(answer)
    return Reference(
        final,
        frozenset(c.value for c in calculations if c.value != final),
        frozenset(value for c in calculations for value in c.expression.operands),
        Counter(Step.read(c.text).meaning for c in calculations),
        content_words(trace),
    )
