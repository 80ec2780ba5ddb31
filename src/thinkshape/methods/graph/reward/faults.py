"""What a derivation costs. Costs add up, so no amount of good structure can dilute them."""

import re
from collections import Counter

from thinkshape.core.arithmetic import Calculation
from thinkshape.methods.graph.reward.derivation import Derivation, Role
from thinkshape.methods.graph.reward.reference import Reference

COSTS = {
    "stray node": 0.5,
    "filler": 0.5,
    "untied step": 0.4,
    "needless edge": 0.25,
    "unexplained number": 0.25,
    "ignored number": 0.25,
    "work outside the graph": 0.25,
    "crowded node": 0.1,
    "operation": 0.02,
    "spare number": 0.05,
    "no name": 0.04,
    "statement": 0.015,
    "unchecked edge": 0.005,
    "marker": 0.005,
    "prose token": 0.003,
    "excess prose token": 0.03,
}
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2}")


def structure_faults(derivation: Derivation, reference: Reference) -> Counter[str]:
    steps, roles = derivation.steps, derivation.roles
    faults = Counter[str]()
    faults["stray node"] = len(steps) - len(roles)
    faults["untied step"] = len(derivation.playing(Role.UNTIED))
    for node in roles:
        step, link = steps[node], derivation.links[node]
        faults["unchecked edge"] += len(link.context if step.calculations else link.used)
        if step.calculations:
            faults["operation"] += _operations(step.calculations)
            faults["crowded node"] += (
                len(step.calculations) - 1 + any(map(_joins_products, step.calculations))
            )
        else:
            faults["statement"] += 1
    # Values cannot tell a real shortcut from one that fits by chance, so neither saves on operations.
    faults["operation"] = max(faults["operation"], reference.operations)
    return faults


def naming_faults(derivation: Derivation) -> Counter[str]:
    """A name has to earn more than its tokens cost, or training would strip it.

    Which words it has earns nothing: a heap of the question's words would pass any such test.
    """
    faults = Counter[str]()
    for node, role in derivation.roles.items():
        step = derivation.steps[node]
        if (step.calculations or role is Role.ALGEBRA) and not _WORD.search(step.label):
            # By the operation, so that crowding steps into one node does not save on names.
            faults["no name"] += _operations(step.calculations) or 1
    return faults


def _operations(calculations: tuple[Calculation, ...]) -> int:
    return sum(len(calculation.expression.operators) for calculation in calculations)


def _joins_products(calculation: Calculation) -> bool:
    """True of `6 * 3 + 4 * 5`, which is three steps."""
    operators = calculation.expression.operators
    return len(operators) > 2 and "*" in operators and not {"+", "-"}.isdisjoint(operators)
