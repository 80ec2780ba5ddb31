"""What is wrong with a derivation. Faults add up, so no amount of good structure can dilute them."""

import math
from collections import Counter
from fractions import Fraction

from thinkshape.core.arithmetic import Calculation
from thinkshape.methods.graph.givens import CONSTANTS, Givens
from thinkshape.methods.graph.reward.derivation import Derivation, Role
from thinkshape.methods.graph.steps import forms

COSTS = {
    "false step": 2.0,
    "stray node": 0.5,
    "filler": 0.4,
    "untied step": 0.4,
    "needless edge": 0.25,
    "unexplained number": 0.25,
    "work outside the graph": 0.25,
    "ignored number": 0.15,
    "crowded node": 0.1,
    "detour": 0.03,
    "statement": 0.015,
    "unchecked edge": 0.005,
    "marker": 0.005,
    "prose token": 0.003,
    "excess prose token": 0.03,
}
MAX_IGNORED_NUMBERS = 2

_ROLE_FAULTS = {
    Role.FILLER: "filler",
    Role.UNTIED: "untied step",
    Role.STATEMENT: "statement",
    Role.QUOTE: "statement",
}


def find_faults(derivation: Derivation, givens: Givens) -> Counter[str]:
    steps, roles = derivation.steps, derivation.roles
    faults = Counter(_ROLE_FAULTS[role] for role in roles.values() if role in _ROLE_FAULTS)
    faults["stray node"] = len(steps) - len(roles)
    faults["false step"] = sum(step.is_false for step in steps.values())
    faults["unchecked edge"] = sum(
        len(link.context if steps[node].calculations else link.used)
        for node, link in derivation.links.items()
    )
    faults["crowded node"] = sum(
        len(step.calculations) - 1 + any(map(_joins_products, step.calculations))
        for step in steps.values()
        if step.calculations
    )
    faults["unexplained number"] = len(
        set[Fraction]().union(*unexplained_numbers(derivation, givens).values())
    )
    if work := derivation.playing(Role.WORK).values():
        faults["detour"] = len(find_detours(derivation, givens))
        # Problems hold distractors, so half of their numbers is enough.
        used = givens.used_by({value for step in work for value in step.inputs})
        faults["ignored number"] = min(MAX_IGNORED_NUMBERS, max(0, math.ceil(len(givens.written) / 2) - used))
    return faults


def find_detours(derivation: Derivation, givens: Givens) -> set[str]:
    """The steps that find what was known: an ancestor's result, a given, or a made-up constant."""
    earlier: dict[str, set[Fraction | None]] = {}
    detours = set()
    for node, role in derivation.roles.items():
        step, parents = derivation.steps[node], derivation.links[node].values
        earlier[node] = {value for p in parents for value in (derivation.steps[p].value, *earlier[p])}
        is_made_up = step.value in CONSTANTS and not parents and not givens.numbers.issuperset(step.inputs)
        is_free = node != derivation.conclusion and (step.value in givens.numbers or is_made_up)
        if role is Role.WORK and (is_free or step.value in earlier[node]):
            detours.add(node)
    return detours


def _joins_products(calculation: Calculation) -> bool:
    """True of `6 * 3 + 4 * 5`, which is three steps."""
    operators = calculation.expression.operators
    return len(operators) > 2 and "*" in operators and not {"+", "-"}.isdisjoint(operators)


def unexplained_numbers(derivation: Derivation, givens: Givens) -> dict[str, set[Fraction]]:
    """For each node, the numbers that are not given, common knowledge, or derived by a parent."""
    derived: dict[str, set[Fraction]] = {}
    unexplained = {}
    for node in derivation.roles:
        step, link = derivation.steps[node], derivation.links[node]
        inherited = set[Fraction]().union(*(derived[parent] for parent in link.used))
        solves = step.variables and (link.used or not step.numbers.isdisjoint(givens.numbers))
        derived[node] = set(step.outputs if step.calculations or solves else step.outputs & inherited)
        needed = () if solves else step.inputs if step.calculations else step.numbers
        unexplained[node] = {
            value
            for value in needed
            if not (givens.has(value) or value in CONSTANTS or forms(value) & inherited)
        }
    return unexplained
