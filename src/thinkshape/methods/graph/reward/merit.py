"""The most that a derivation can earn, by how much of it can be checked."""

from collections.abc import Mapping, Set
from fractions import Fraction

from thinkshape.methods.graph.givens import Givens
from thinkshape.methods.graph.reward.derivation import Derivation, Role

UNCHECKED_MERIT = 0.8
ENOUGH_NEW_WORDS = 3


def is_solved(derivation: Derivation, confirmed: Set[str], unexplained: Mapping[str, Set[Fraction]]) -> bool:
    """Whether it sets up an equation on the problem's numbers, and ends in a value that satisfies it."""
    equations = derivation.playing(Role.ALGEBRA).keys()
    set_ups = [node for node in equations if equations.isdisjoint(derivation.links[node].used)]
    return any(n in confirmed for n in set_ups) and not any(unexplained[n] for n in derivation.roles)


def unchecked_merit(derivation: Derivation, givens: Givens, option_words: Set[str]) -> float:
    """Words earn for what they add to the question, for building on it, and for reaching the option."""
    steps = derivation.playing(Role.STATEMENT, Role.ALGEBRA, Role.WORK)
    if not steps.keys() - {derivation.conclusion}:
        return 0.0
    if any(step.numbers & givens.numbers for step in derivation.playing(Role.ALGEBRA).values()):
        return UNCHECKED_MERIT
    works = bool(derivation.playing(Role.WORK))
    new = {node: step.words - givens.words for node, step in steps.items()}
    adds = min(1, len(frozenset[str]().union(*new.values())) / ENOUGH_NEW_WORDS)
    edges = [(parent, node) for node in steps for parent in derivation.links[node].used if parent in steps]
    builds = any(new[a] & new[b] and steps[b].words - steps[a].words for a, b in edges)
    reaches = not option_words or any(step.words & option_words for step in steps.values())
    if not derivation.steps[derivation.conclusion].numbers:
        return UNCHECKED_MERIT * (1 if works else adds * (2 + builds + reaches) / 4)
    # A number that is only asserted earns half, and nothing if the arithmetic beside it led elsewhere.
    if any(step.calculations for step in derivation.steps.values()):
        return 0.0
    return UNCHECKED_MERIT * adds * (3 + builds) / 8
