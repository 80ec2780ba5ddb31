"""A derivation worked again, to see what its answer depends on and where it would lead but for its slips."""

from collections.abc import Mapping
from fractions import Fraction

from thinkshape.core.arithmetic import Calculation
from thinkshape.core.arithmetic.expressions import value_with
from thinkshape.methods.graph.reward.derivation import Derivation
from thinkshape.methods.graph.steps import forms, results

_NUDGE = Fraction(1, 1009)

Shifts = dict[Fraction, Fraction]  # how far each value, as written, has moved


def answer_depends_on(derivation: Derivation, number: Fraction) -> bool:
    """False of a number that is added and later taken away again."""
    return any(_replay(derivation, {number: _NUDGE})[derivation.conclusion].values())


def corrected_results(derivation: Derivation) -> dict[str, set[Fraction]]:
    """What each node would have found if no step before it had slipped."""
    return {
        node: {
            c.value + shifts[abs(c.value)] * (-1 if c.value < 0 else 1)
            for c in derivation.steps[node].calculations
        }
        for node, shifts in _replay(derivation, {}).items()
    }


def _replay(derivation: Derivation, nudges: Shifts) -> dict[str, Shifts]:
    moved: dict[str, Shifts] = {}
    for node in derivation.roles:
        step = derivation.steps[node]
        taken = {value: by for parent in derivation.links[node].values for value, by in moved[parent].items()}
        moved[node] = {} if step.calculations else {v: by for v, by in taken.items() if v in step.outputs}
        for calculation in step.calculations:
            shift = _shift(calculation, taken | moved[node], nudges)
            moved[node] |= dict.fromkeys(results(calculation), shift)
    return moved


def _shift(calculation: Calculation, taken: Mapping[Fraction, Fraction], nudges: Shifts) -> Fraction:
    def move(value: Fraction) -> Fraction:
        # A value that a parent hands over is that parent's, even if the question has the same number.
        handed = next((form for form in sorted(forms(value)) if form in taken), None)
        is_only_handed = handed is not None and expression.operands.count(value) < 2
        return (
            value + (0 if handed is None else taken[handed]) + (0 if is_only_handed else nudges.get(value, 0))
        )

    expression = calculation.expression
    if calculation.holds and all(move(value) == value for value in expression.operands):
        return Fraction(0)
    if (again := value_with(expression, move)) is None:
        return _NUDGE
    return abs(again) - abs(expression.value if calculation.holds else calculation.value)
