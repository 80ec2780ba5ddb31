"""What the problem's own worked solution tells the reward. With no trace, all of it is empty."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from thinkshape.core.arithmetic import Calculation, read_value
from thinkshape.methods.graph.steps import Step, forms, results
from thinkshape.methods.graph.teacher.solution import read_solution


@dataclass(frozen=True)
class Reference:
    """`steps` counts its calculations by what they mean. `facts` are the operands that it does not derive.

    `operations` is the length of its route to the answer.
    """

    answer: Fraction | None
    intermediates: frozenset[Fraction]
    operands: frozenset[Fraction]
    facts: frozenset[Fraction]
    steps: Counter[Hashable]
    operations: int


@lru_cache(maxsize=1024)
def read_reference(trace: str, answer: str) -> Reference:
    calculations = [c for sentence in read_solution(trace) for c in sentence.calculations if c.holds]
    final = read_value(answer)
    facts: set[Fraction] = set()
    derived: set[Fraction] = set()
    for calculation in calculations:
        facts |= set(calculation.expression.operands) - derived
        derived |= results(calculation)
    return Reference(
        final,
        frozenset(c.value for c in calculations if c.value != final),
        frozenset(value for c in calculations for value in c.expression.operands),
        frozenset(facts),
        Counter(Step.read(c.text).meaning for c in calculations),
        _operations_to_answer(calculations, final),
    )


def _operations_to_answer(calculations: list[Calculation], answer: Fraction | None) -> int:
    """Checks and dead ends are left out."""
    ends = [place for place, c in enumerate(calculations) if answer and forms(abs(answer)) & results(c)]
    if not ends:
        return 0
    wanted, count = Counter([abs(calculations[ends[-1]].value)]), 0
    for calculation in reversed(calculations[: ends[-1] + 1]):
        quoted = {form for result in results(calculation) for form in (result, result / 100)}
        if used := sorted(value for value in quoted if wanted[value] > 0):
            wanted[used[-1]] -= 1
            wanted.update(calculation.expression.operands)
            count += len(calculation.expression.operators)
    return count
