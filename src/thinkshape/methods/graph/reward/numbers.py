"""The numbers that a derivation makes up, and those of the question that it leaves out."""

import math
from fractions import Fraction

from thinkshape.core.arithmetic.expressions import tokens_of
from thinkshape.methods.graph.givens import CONSTANTS, Givens
from thinkshape.methods.graph.reward.derivation import Derivation, Role
from thinkshape.methods.graph.reward.reference import Reference
from thinkshape.methods.graph.reward.replay import answer_depends_on
from thinkshape.methods.graph.steps import Step, forms

MAX_IGNORED_NUMBERS = 3


def unexplained_numbers(
    derivation: Derivation, givens: Givens, reference: Reference
) -> dict[str, set[Fraction]]:
    """For each node, the numbers that are not given, known, or derived by a parent."""
    derived: dict[str, set[Fraction]] = {}
    constants = set(CONSTANTS)
    unexplained = {}
    for node, role in derivation.roles.items():
        step, parents = derivation.steps[node], derivation.links[node].used
        inherited = set[Fraction]().union(*(derived[parent] for parent in parents))
        solves = step.variables and any(derivation.roles[parent] is Role.ALGEBRA for parent in parents)
        # Any answer is a few added constants away, so those need the reference to vouch for them.
        free = constants - (_addends(step) - reference.operands - {1})
        # The days of a month are no made-up number in the step where the reference brings them in.
        if step.meaning in reference.steps or not step.calculations:
            free |= reference.facts
        needed = () if solves else step.inputs if step.calculations else step.numbers
        unexplained[node] = {v for v in needed if not (givens.has(v) or v in free or forms(v) & inherited)}
        if step.calculations and role is Role.QUOTE and not step.is_identity:
            constants |= step.outputs
        derives = (
            solves
            or role is Role.WORK
            or (step.calculations and role is Role.UNTIED and not step.is_identity)
        )
        derived[node] = set(step.outputs if derives else step.outputs & inherited)
    return unexplained


def _addends(step: Step) -> set[Fraction]:
    """The operands that are not factors, divisors or powers."""
    found = set()
    for calculation in step.calculations:
        tokens = tokens_of(calculation.expression.text)
        for place, token in enumerate(tokens):
            beside = {other.kind for other in tokens[max(0, place - 1) : place + 2]}
            if token.kind == "number" and beside.isdisjoint("*/^"):
                found.add(token.value)
    return found


def unused_numbers(derivation: Derivation, givens: Givens, reference: Reference) -> dict[str, int]:
    """Any route needs the numbers that the reference does. With none, half will do: some are distractors.

    The rest then cost more than an operation each, so that leaving numbers out is no saving.
    """
    steps = derivation.playing(Role.WORK, Role.QUOTE).values()
    # Two givens that are equal by chance can seem to cancel. The reference vouches for its own steps.
    vouched = {value for step in steps if step.meaning in reference.steps for value in step.inputs}
    others = {value for step in steps for value in step.inputs if givens.quoted_by({value})} - vouched
    used = givens.quoted_by(vouched | {value for value in others if answer_depends_on(derivation, value)})
    used |= givens.quoted_by({v for step in derivation.playing(Role.ALGEBRA).values() for v in step.numbers})
    if needed := givens.written & reference.operands:
        return {"ignored number": min(MAX_IGNORED_NUMBERS, len(needed - used))}
    short = min(MAX_IGNORED_NUMBERS, max(0, math.ceil(len(givens.written) / 2) - len(used)))
    return {"ignored number": short, "spare number": len(givens.written - used) - short}
