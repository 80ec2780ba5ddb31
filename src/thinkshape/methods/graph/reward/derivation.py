"""The part of a graph that leads to the answer, and the part that each of its nodes plays."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from thinkshape.methods.graph.givens import CONSTANTS, Givens
from thinkshape.methods.graph.reward.algebra import Algebra
from thinkshape.methods.graph.reward.links import Links
from thinkshape.methods.graph.reward.reference import Reference
from thinkshape.methods.graph.steps import Step


class Role(Enum):
    WORK = auto()  # a calculation on values from the problem or from earlier work
    ALGEBRA = auto()  # a relation between unknowns, tied to the problem or to earlier steps
    STATEMENT = auto()  # words or a bare value, tied in the same way
    QUOTE = auto()  # a given, a constant, a fact of the reference or the answer, set down once
    UNTIED = auto()


@dataclass(frozen=True)
class Derivation:
    """`roles` has only the nodes that lead to the `conclusion`, in topological order."""

    steps: Mapping[str, Step]
    links: Mapping[str, Links]
    conclusion: str
    roles: Mapping[str, Role]

    def playing(self, *roles: Role) -> dict[str, Step]:
        return {node: self.steps[node] for node, played in self.roles.items() if played in roles}

    @property
    def is_computed(self) -> bool:
        """Whether the answer is a value that work found, and not only one that stands after some work."""
        computed = set(self.playing(Role.WORK))
        for node in self.roles:
            if computed.intersection(self.links[node].values):
                computed.add(node)
        return self.conclusion in computed


def derive(
    steps: Mapping[str, Step],
    links: Mapping[str, Links],
    conclusion: str,
    givens: Givens,
    reference: Reference,
    algebra: Algebra,
) -> Derivation:
    leading = {conclusion}
    for node in reversed(list(steps)):
        if node in leading:
            leading.update(links[node].used)
    roles: dict[str, Role] = {}
    tied: set[str] = set()
    for node in (node for node in steps if node in leading):
        step, link = steps[node], links[node]
        if _is_tied(step, givens, {parent: steps[parent] for parent in link.used if parent in tied}, link):
            tied.add(node)
            roles[node] = _role_of_tied_step(step, reference, is_claim=node in algebra.claims)
        elif step.calculations:
            is_known = CONSTANTS.issuperset(step.inputs) or step.meaning in reference.steps
            roles[node] = Role.QUOTE if is_known else Role.UNTIED
        else:
            is_known = bool(step.numbers) and step.numbers <= reference.facts
            roles[node] = Role.QUOTE if is_known or node == conclusion else Role.UNTIED
    return Derivation(steps, links, conclusion, roles)


def _is_tied(step: Step, givens: Givens, tied_parents: Mapping[str, Step], link: Links) -> bool:
    if any(parent in tied_parents for parent in link.values):
        return True
    if step.calculations:
        return any(map(givens.has, step.inputs))
    if step.words & givens.words or step.outputs & givens.numbers:
        return True
    return any(
        step.words & parent.words or step.variables & parent.variables for parent in tied_parents.values()
    )


def _role_of_tied_step(step: Step, reference: Reference, is_claim: bool) -> Role:
    if step.calculations:
        return Role.QUOTE if step.is_identity and step.meaning not in reference.steps else Role.WORK
    return Role.ALGEBRA if step.variables and not is_claim else Role.STATEMENT
