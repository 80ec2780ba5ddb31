"""The part of a graph that leads to the answer, and the part that each of its nodes plays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from thinkshape.methods.graph.givens import CONSTANTS, Givens
from thinkshape.methods.graph.reward.links import Links
from thinkshape.methods.graph.steps import Step


class Role(Enum):
    WORK = auto()  # a true, new calculation on values from the problem or from earlier work
    STATEMENT = auto()  # words or algebra, tied to the problem or to earlier work
    QUOTE = auto()  # a given, a constant or the answer, set down once
    UNTIED = auto()
    FILLER = auto()  # empty, repeated, or changes nothing
    FALSE = auto()


@dataclass(frozen=True)
class Derivation:
    """`roles` has only the nodes that lead to the `conclusion`, in topological order."""

    steps: Mapping[str, Step]
    links: Mapping[str, Links]
    conclusion: str
    roles: Mapping[str, Role]

    def playing(self, role: Role) -> dict[str, Step]:
        return {node: self.steps[node] for node, played in self.roles.items() if played is role}


def derive(
    steps: Mapping[str, Step], links: Mapping[str, Links], conclusion: str, givens: Givens
) -> Derivation:
    leading = {conclusion}
    for node in reversed(list(steps)):
        if node in leading:
            leading.update(links[node].used)
    roles: dict[str, Role] = {}
    tied: set[str] = set()
    said: set[Hashable] = set()
    for node in (node for node in steps if node in leading):
        step, link = steps[node], links[node]
        if _is_tied(step, givens, {parent: steps[parent] for parent in link.used if parent in tied}, link):
            tied.add(node)
        sources = [steps[parent] for parent in link.used]
        if step.is_false:
            roles[node] = Role.FALSE
        elif node == conclusion and not step.calculations and not step.variables:
            roles[node] = Role.STATEMENT if node in tied and step.words else Role.QUOTE
        elif step.is_empty or step.meaning in said or _restates(step, sources):
            roles[node] = Role.FILLER
        else:
            roles[node] = _role_of_new_step(step, is_tied=node in tied)
        said.add(step.meaning)
    return Derivation(steps, links, conclusion, roles)


def _is_tied(step: Step, givens: Givens, tied_parents: Mapping[str, Step], link: Links) -> bool:
    if step.is_false:
        return False
    if any(parent in tied_parents for parent in link.values):
        return True
    if step.calculations:
        return any(map(givens.has, step.inputs))
    if step.words & givens.words or step.outputs & givens.numbers:
        return True
    return any(
        step.words & parent.words or step.variables & parent.variables for parent in tied_parents.values()
    )


def _restates(step: Step, sources: list[Step]) -> bool:
    """Whether it only hands on what its parents found. It may finish their sum, or name a given."""
    if step.calculations:
        return step.is_identity and any(source.calculations for source in sources)
    if step.variables or not sources:
        return False
    if not step.numbers:
        return any(step.words <= source.words for source in sources)
    stated = {c.value for source in sources for c in source.calculations if c.result}
    return step.numbers <= stated


def _role_of_new_step(step: Step, is_tied: bool) -> Role:
    if not is_tied:
        return Role.QUOTE if step.inputs and CONSTANTS.issuperset(step.inputs) else Role.UNTIED
    if step.is_identity:
        return Role.QUOTE
    return Role.WORK if step.calculations else Role.STATEMENT
