"""The guarded graph term: the merit of the derivation of the answer given, divided by 1 + its faults."""

from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction

from thinkshape.core.arithmetic import read_value
from thinkshape.core.mermaid import Graph
from thinkshape.methods.graph.givens import Givens
from thinkshape.methods.graph.reward.derivation import Derivation, Role, derive
from thinkshape.methods.graph.reward.faults import COSTS, find_detours, find_faults, unexplained_numbers
from thinkshape.methods.graph.reward.links import find_links
from thinkshape.methods.graph.reward.prose import Prose
from thinkshape.methods.graph.steps import Step, read_steps
from thinkshape.methods.graph.topology import parents_of, topological_order, without_markers

CHAIN_MERIT = 0.9
MERGE_MERIT = 1.0
VERBAL_MERIT = 0.8
ENOUGH_NEW_WORDS = 4

# These keep the time linear. No graph this large is dense thinking.
MAX_NODES = 100
MAX_EDGES = 400
MAX_LABEL_CHARACTERS = 1000
MAX_CONCLUSIONS = 8


@dataclass(frozen=True)
class Review:
    """`reached` holds the values that sound steps computed on the way to the answer."""

    merit: float = 0.0
    faults: Counter[str] = field(default_factory=Counter)
    reached: frozenset[Fraction] = frozenset()
    calculations: int = 0

    @property
    def score(self) -> float:
        return self.merit / (1 + sum(COSTS[fault] * count for fault, count in self.faults.items()))


def review_graph(graph: Graph, givens: Givens, answers: list[str], prose: Prose) -> Review:
    """`answers` has the answer given, and then any other way to name it."""
    order = topological_order(graph)
    longest = max(map(len, [*answers, *graph.nodes.values()]))
    if not order or len(order) > MAX_NODES or len(graph.edges) > MAX_EDGES or longest > MAX_LABEL_CHARACTERS:
        return Review()
    bare = without_markers(graph)
    unordered = read_steps(bare)
    steps = {node: unordered[node] for node in order if node in unordered}
    conclusions = [node for node, step in steps.items() if any(map(step.holds_answer, answers))]
    conclusions = conclusions[-MAX_CONCLUSIONS:]
    links = find_links(steps, parents_of(bare), set(conclusions) if read_value(answers[0]) is None else set())
    shared = _marker_faults(graph, bare)
    shared["needless edge"] += len(bare.edges) - sum(len(link.used) for link in links.values())
    reviews = [_review(derive(steps, links, node, givens), givens, prose, shared) for node in conclusions]
    return max(reviews, key=lambda review: review.score, default=Review())


def _marker_faults(graph: Graph, bare: Graph) -> Counter[str]:
    """Start may point to roots, and sinks to End."""
    sources, targets = {edge[0] for edge in bare.edges}, {edge[1] for edge in bare.edges}
    proper = {
        (source, target)
        for source, target in graph.edges
        if (source in bare.nodes) != (target in bare.nodes)
        and source not in sources
        and target not in targets
    }
    needless = len(graph.edges) - len(bare.edges) - len(proper)
    return Counter({"marker": len(graph.nodes) - len(bare.nodes), "needless edge": needless})


def _review(derivation: Derivation, givens: Givens, prose: Prose, shared: Counter[str]) -> Review:
    work = derivation.playing(Role.WORK)
    unexplained = unexplained_numbers(derivation, givens)
    computed = {value for step in work.values() for value in step.outputs}
    if work:
        detours = find_detours(derivation, givens)
        progress = {node: step for node, step in work.items() if node not in detours}
        merit = MERGE_MERIT if any(_merges(derivation, node, progress) for node in progress) else CHAIN_MERIT
    else:
        merit = _verbal_merit(derivation, givens)
    return Review(
        merit,
        shared + find_faults(derivation, givens) + prose.faults(computed),
        frozenset(c.value for node, step in work.items() if not unexplained[node] for c in step.calculations),
        sum(len(step.calculations) for step in derivation.steps.values()),
    )


def _merges(derivation: Derivation, node: str, progress: dict[str, Step]) -> bool:
    """Whether it joins two different results that both had to be found."""
    joined = {progress[parent].value for parent in derivation.links[node].values if parent in progress}
    return len(joined - {0, 1}) >= 2


def _verbal_merit(derivation: Derivation, givens: Givens) -> float:
    """Words cannot be checked, so they earn less, and only for what they add to the question."""
    statements = derivation.playing(Role.STATEMENT)
    if not statements.keys() - {derivation.conclusion} or any(s.is_false for s in derivation.steps.values()):
        return 0.0
    new_words = frozenset[str]().union(*(step.words for step in statements.values())) - givens.words
    algebra = sum(bool(step.variables) for step in statements.values())
    substance = min(1, (1 + len(new_words) + 2 * algebra) / ENOUGH_NEW_WORDS)
    if algebra or not derivation.steps[derivation.conclusion].numbers:
        return VERBAL_MERIT * substance
    # A number that is only asserted earns half, and words cannot make up for arithmetic that earned nothing.
    return (
        0.0 if any(step.calculations for step in derivation.steps.values()) else VERBAL_MERIT * substance / 2
    )
