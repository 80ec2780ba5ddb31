"""What a derivation costs. Costs add up, so no amount of good structure can dilute them."""

import re
from collections import Counter
from collections.abc import Set

from thinkshape.core.arithmetic import Calculation
from thinkshape.methods.graph.reward.derivation import Derivation, Role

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
    "no name": 0.04,
    "vague name": 0.02,
    "statement": 0.015,
    "unchecked edge": 0.005,
    "marker": 0.005,
    "prose token": 0.003,
    "excess prose token": 0.03,
}

_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2}")


def structure_faults(derivation: Derivation) -> Counter[str]:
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
    return faults


def naming_faults(derivation: Derivation, problem_words: Set[str]) -> Counter[str]:
    """A name has to earn more than its tokens cost, or training would strip it."""
    faults = Counter[str]()
    names = set()
    for node, role in derivation.roles.items():
        step = derivation.steps[node]
        if not step.calculations and role is not Role.ALGEBRA:
            continue
        # By the operation, so that crowding steps into one node does not save on names.
        size = _operations(step.calculations) or 1
        if not _WORD.search(step.label):
            faults["no name"] += size
        elif step.calculations and (step.words in names or step.words.isdisjoint(problem_words)):
            faults["vague name"] += size
        names.add(step.words)
    return faults


def _operations(calculations: tuple[Calculation, ...]) -> int:
    return sum(len(calculation.expression.operators) for calculation in calculations)


def _joins_products(calculation: Calculation) -> bool:
    """True of `6 * 3 + 4 * 5`, which is three steps."""
    operators = calculation.expression.operators
    return len(operators) > 2 and "*" in operators and not {"+", "-"}.isdisjoint(operators)
