"""Edges that follow the values: each operand comes from the question or from one earlier step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from thinkshape.methods.graph.givens import CONSTANTS, Givens
from thinkshape.methods.graph.steps import Step, forms
from thinkshape.methods.graph.words import content_words

_QUANTITY = re.compile(r"(\$?)(\d[\d,]{0,20}(?:\.\d{1,9})?)(?: ([a-z]{3,}))?")


@dataclass(frozen=True)
class Node:
    """A step, and the sentence that it came from."""

    step: Step
    sentence: str

    @property
    def operands(self) -> Sequence[Fraction]:
        return self.step.inputs if self.step.calculations else sorted(self.step.numbers)

    def units(self, value: Fraction, as_result: bool) -> set[str]:
        """What the sentence counts with this value: `$`, or the word after it."""
        working, _, result = self.sentence.rpartition("=")
        quantities = _QUANTITY.findall(result if as_result else working)
        return {
            unit
            for dollar, number, word in quantities
            if Fraction(number.replace(",", "")) == value
            for unit in (dollar or content_words(word))
        }


def wire(nodes: Sequence[Node], givens: Givens) -> list[tuple[int, int]]:
    """Pairs of positions in `nodes`."""
    slots = [(target, value) for target, node in enumerate(nodes) for value in node.operands]
    edges = set()
    # A result was computed in order to be used, so each step first claims the operand that suits it best.
    # Late steps have the fewest to choose from, and go first.
    for source in reversed(range(len(nodes))):
        if uses := [slot for slot in slots if _supplies(nodes, source, *slot)]:
            slot = max(uses, key=lambda use: _affinity(nodes, source, use[0], use[1], givens))
            slots.remove(slot)
            edges.add((source, slot[0]))
    for target, value in slots:
        sources = [source for source in range(target) if _supplies(nodes, source, target, value)]
        exact = [source for source in sources if nodes[source].step.value == value]
        if sources and not givens.has(value) and (exact or value not in CONSTANTS):
            source = max(exact or sources, key=lambda source: _affinity(nodes, source, target, value, givens))
            is_root = all(edge[1] != target for edge in edges)
            if value not in CONSTANTS or is_root or _shared_words(nodes[source], nodes[target]):
                edges.add((source, target))
    return sorted(edges, key=lambda edge: edge[::-1])


def _supplies(nodes: Sequence[Node], source: int, target: int, value: Fraction) -> bool:
    return source < target and not forms(value).isdisjoint(nodes[source].step.outputs)


def _shared_words(source: Node, target: Node) -> int:
    return len(source.step.words & content_words(target.sentence))


def _affinity(
    nodes: Sequence[Node], source: int, target: int, value: Fraction, givens: Givens
) -> tuple[int, ...]:
    """Evidence that this operand is that result, strongest first."""
    giver, taker = nodes[source], nodes[target]
    given, taken = giver.units(value, as_result=True), taker.units(value, as_result=False)
    same_unit = bool(given & taken) - (("$" in given) != ("$" in taken) and "$" in taker.sentence)
    # A step whose other operands are all in the question is likely to be reading this one there too.
    earlier = {node.step.value for node in nodes[:target]}
    joins = any(other != value and (other in earlier or not givens.has(other)) for other in taker.operands)
    is_twin = giver.step.meaning == taker.step.meaning
    return (
        giver.step.value == value,
        not is_twin,
        same_unit,
        joins,
        _shared_words(giver, taker),
        source - target,
    )
