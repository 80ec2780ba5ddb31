"""Edges that follow the values: each operand comes from the question or from one earlier step."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from thinkshape.methods.graph.givens import CONSTANTS, Givens
from thinkshape.methods.graph.steps import Step, forms


def wire(steps: Sequence[Step], givens: Givens) -> list[tuple[int, int]]:
    """Pairs of positions in `steps`."""
    edges: dict[tuple[int, int], None] = {}
    used: set[int] = set()
    taken: Counter[Fraction] = Counter()
    for target, step in enumerate(steps):
        for value in step.inputs if step.calculations else step.numbers:
            sources = [source for source in range(target) if forms(value) & steps[source].outputs]
            exact = [source for source in sources if steps[source].value == value]
            fresh = [source for source in exact or sources if source not in used]
            if fresh or (sources and not givens.has(value) and (exact or value not in CONSTANTS)):
                source = (fresh or exact or sources)[-1]
                used.add(source)
                edges[source, target] = None
            else:
                taken[value] += 1
    return sorted(edges, key=lambda edge: edge[::-1])
