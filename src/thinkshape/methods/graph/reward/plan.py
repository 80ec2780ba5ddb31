"""The guarded graph term where the reply is a text to write, and the graph is its plan."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set

from thinkshape.core.mermaid import Graph
from thinkshape.methods.graph.givens import Givens
from thinkshape.methods.graph.reward.guarded import Review, marker_faults, written_steps
from thinkshape.methods.graph.reward.merit import ENOUGH_NEW_WORDS, UNCHECKED_MERIT
from thinkshape.methods.graph.reward.prose import Prose
from thinkshape.methods.graph.steps import Step
from thinkshape.methods.graph.topology import ancestors_of, parents_of, without_markers
from thinkshape.methods.graph.words import content_words


def review_plan(graph: Graph, givens: Givens, reply: str, prose: Prose) -> Review:
    """A plan earns for the words that it finds beyond the prompt's, and that the reply then uses.

    Arithmetic earns nothing, since no answer could vouch for it, and a false equation costs all the credit.
    """
    bare = without_markers(graph)
    written = written_steps(graph, bare)
    if not written or any(step.is_false for step in written.values()):
        return Review()
    parents, ancestors = parents_of(bare), ancestors_of(bare)
    steps = _tied_steps(written, parents, givens)
    used = content_words(reply) - givens.words
    shared = marker_faults(graph, bare) + prose.faults(set())

    def review(last: str) -> Review:
        plan = _leading_to(last, steps, parents)
        edges = {(parent, node) for node in plan for parent in parents[node] if parent in plan}
        # An edge that a longer path implies carries nothing.
        needed = sum(not any(a in ancestors[other] for other in parents[b]) for a, b in edges)
        found = frozenset[str]().union(*(steps[node].words for node in plan)) & used
        faults = {"stray node": len(written) - len(plan), "needless edge": len(bare.edges) - needed}
        faults |= {"statement": len(plan), "unchecked edge": needed}
        merit = UNCHECKED_MERIT * min(1, len(found) / ENOUGH_NEW_WORDS) if len(plan) > 1 else 0.0
        return Review(merit, shared + Counter(faults))

    reviews = (review(node) for node, step in steps.items() if step.words & used)
    return max(reviews, key=lambda review: review.score, default=Review())


def _tied_steps(
    written: Mapping[str, Step], parents: Mapping[str, Sequence[str]], givens: Givens
) -> dict[str, Step]:
    """The steps that say something new, and take up a word of the prompt or of such a step before them."""
    tied: dict[str, Step] = {}
    for node, step in written.items():
        known = givens.words.union(*(tied[parent].words for parent in parents[node] if parent in tied))
        if step.words & known and not any(step.words <= other.words for other in tied.values()):
            tied[node] = step
    return tied


def _leading_to(last: str, steps: Mapping[str, Step], parents: Mapping[str, Sequence[str]]) -> Set[str]:
    leading = {last}
    for node in reversed(list(steps)):
        if node in leading:
            leading.update(parent for parent in parents[node] if parent in steps)
    return leading
