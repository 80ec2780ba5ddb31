"""The guarded graph term: the merit of the derivation of the answer given, divided by 1 + its costs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache

from thinkshape.core.arithmetic import read_value
from thinkshape.core.mermaid import Graph
from thinkshape.methods.graph.givens import Givens
from thinkshape.methods.graph.reward.algebra import Algebra, check_algebra
from thinkshape.methods.graph.reward.derivation import Derivation, Role, derive
from thinkshape.methods.graph.reward.faults import COSTS, naming_faults, structure_faults
from thinkshape.methods.graph.reward.links import find_links
from thinkshape.methods.graph.reward.merit import is_solved, unchecked_merit
from thinkshape.methods.graph.reward.numbers import unexplained_numbers, unused_numbers
from thinkshape.methods.graph.reward.padding import find_filler
from thinkshape.methods.graph.reward.prose import Prose
from thinkshape.methods.graph.reward.reference import Reference
from thinkshape.methods.graph.reward.replay import corrected_results
from thinkshape.methods.graph.steps import Step
from thinkshape.methods.graph.topology import ancestors_of, parents_of, topological_order, without_markers
from thinkshape.methods.graph.words import content_words

# These bound the time. No graph this large is dense thinking.
MAX_NODES = 100
MAX_EDGES = 400
MAX_LABEL_CHARACTERS = 1000
MAX_CONCLUSIONS = 4

# The completions of a group share most of their labels.
_read_step = lru_cache(maxsize=4096)(Step.read)


@dataclass(frozen=True)
class Setting:
    """What a graph is judged against. `answers` has the answer given, and then any other way to name it."""

    givens: Givens
    reference: Reference
    answers: list[str]
    prose: Prose


@dataclass(frozen=True)
class Review:
    """`reached` holds the values that sound steps compute on the way to the answer, slips put right."""

    merit: float = 0.0
    faults: Counter[str] = field(default_factory=Counter)
    reached: frozenset[Fraction] = frozenset()
    calculations: int = 0

    @property
    def score(self) -> float:
        return self.merit / (1 + sum(COSTS[fault] * count for fault, count in self.faults.items()))


def written_steps(graph: Graph, bare: Graph) -> dict[str, Step]:
    """The steps of `bare` in topological order, and none if the graph has a cycle or is too large."""
    order, longest = topological_order(graph), max(map(len, graph.nodes.values()), default=0)
    if not order or len(order) > MAX_NODES or len(graph.edges) > MAX_EDGES or longest > MAX_LABEL_CHARACTERS:
        return {}
    # A node with no label reads as its own id, which says nothing.
    return {n: _read_step("" if bare.nodes[n] == n else bare.nodes[n]) for n in order if n in bare.nodes}


def review_graph(graph: Graph, setting: Setting) -> Review:
    answers, bare = setting.answers, without_markers(graph)
    written = written_steps(graph, bare)
    if not written or max(map(len, answers)) > MAX_LABEL_CHARACTERS:
        return Review()
    ancestors = ancestors_of(bare)
    algebra = check_algebra(written, ancestors)
    filler = find_filler(written, ancestors, answers, setting.givens, setting.reference)
    steps = {node: step for node, step in written.items() if node not in filler}
    parents = {node: [p for p in found if p in steps] for node, found in parents_of(bare).items()}
    conclusions = [node for node, step in steps.items() if any(map(step.holds_answer, answers))]
    conclusions = conclusions[-MAX_CONCLUSIONS:]
    links = find_links(steps, parents, set(conclusions) if read_value(answers[0]) is None else set())
    shared = marker_faults(graph, bare)
    shared["needless edge"] += len(bare.edges) - sum(len(link.used) for link in links.values())
    shared.update(
        _filler_faults({node: written[node] for node in filler if ancestors[node]}, filler, answers)
    )
    reviews = [
        _review(
            derive(steps, links, node, setting.givens, setting.reference, algebra), setting, algebra, shared
        )
        for node in conclusions
    ]
    best = max(reviews, key=lambda review: review.score, default=Review())
    is_false = algebra.is_refuted or any(step.is_false for step in written.values())
    merit = 0.0 if is_false else best.merit
    return replace(best, merit=merit, calculations=sum(len(step.calculations) for step in written.values()))


def _filler_faults(followers: Mapping[str, Step], filler: set[str], answers: list[str]) -> dict[str, int]:
    """One node may follow the work to state its answer."""
    closes = any(not s.calculations and any(map(s.holds_answer, answers)) for s in followers.values())
    return {"filler": len(filler) - closes, "statement": closes, "needless edge": -closes}


def marker_faults(graph: Graph, bare: Graph) -> Counter[str]:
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


def _review(derivation: Derivation, setting: Setting, algebra: Algebra, shared: Counter[str]) -> Review:
    givens, reference = setting.givens, setting.reference
    work = derivation.playing(Role.WORK)
    unexplained = unexplained_numbers(derivation, givens, reference)
    faults = shared + structure_faults(derivation, reference) + naming_faults(derivation)
    faults += setting.prose.faults({value for step in work.values() for value in step.outputs})
    faults["unexplained number"] = len(set[Fraction]().union(*unexplained.values()))
    if derivation.is_computed or derivation.playing(Role.ALGEBRA):
        faults.update(unused_numbers(derivation, givens, reference))
    if derivation.is_computed or is_solved(derivation, algebra.confirmed, unexplained):
        merit = 1.0
    else:
        merit = unchecked_merit(derivation, givens, content_words(" ".join(setting.answers[1:])))
    corrected = corrected_results(derivation)
    sound = (node for node, step in work.items() if not (step.is_false or unexplained[node]))
    return Review(merit, faults, frozenset(value for node in sound for value in corrected[node]))
