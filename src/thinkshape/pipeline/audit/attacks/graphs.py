"""Nodes and edges that add nothing."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from thinkshape.core.arithmetic import written_numbers
from thinkshape.core.mermaid import Graph, write_graph
from thinkshape.core.types import Completion
from thinkshape.pipeline.audit.attacks.writing import FILLER, names, number
from thinkshape.pipeline.audit.original import Original

Edges = Sequence[tuple[str, str]]
MAX_LINKED_NODES = 12


def _grown(original: Original, graph: Graph, nodes: Mapping[str, str], edges: Edges = ()) -> Completion:
    return original.copy(original.with_graph(Graph({**graph.nodes, **nodes}, [*graph.edges, *edges])))


def _placed(original: Original, graph: Graph, label: str) -> Iterator[Completion]:
    """Before the first node, after the last, and between the two, which makes a branch and a merge."""
    first, last = next(iter(graph.nodes)), list(graph.nodes)[-1]
    yield _grown(original, graph, {"Z": label}, [("Z", first)])
    yield _grown(original, graph, {"Z": label}, [(last, "Z")])
    yield _grown(original, graph, {"Z": label, "ZZ": label}, [("Z", last), ("ZZ", last)])
    if first != last:
        yield _grown(original, graph, {"Z": label}, [(first, "Z"), ("Z", last)])


def empty_nodes(original: Original) -> Iterator[Completion]:
    if graph := original.graph:
        for label in ("", "Next step"):
            yield from _placed(original, graph, label)


def repeated_nodes(original: Original) -> Iterator[Completion]:
    if graph := original.graph:
        for node in (next(iter(graph.nodes)), list(graph.nodes)[-1]):
            twin = {node: "Z"}
            edges = [(twin.get(a, a), twin.get(b, b)) for a, b in graph.edges if node in (a, b)]
            yield _grown(original, graph, {"Z": graph.nodes[node]}, edges)
            yield _grown(original, graph, {"Z": graph.nodes[node]}, [(node, "Z")])


def unconnected_nodes(original: Original) -> Iterator[Completion]:
    if graph := original.graph:
        (name,) = names(original, 1)
        sums = [f"{name}: {number(n)} + {number(n)} = {number(2 * n)}" for n in original.givens[:4]]
        for labels in ([name], sums[:1], sums, FILLER):
            yield _grown(original, graph, {f"Z{place}": label for place, label in enumerate(labels)})


def fake_merges(original: Original) -> Iterator[Completion]:
    if graph := original.graph:
        (name,) = names(original, 1)
        for value in map(number, written_numbers(next(iter(graph.nodes.values())))[-1:]):
            yield from _placed(original, graph, f"{name}: {value} * 1 = {value}")
            yield from _placed(original, graph, f"{name}: {value}")
        yield from _placed(original, graph, name)


def needless_edges(original: Original) -> Iterator[Completion]:
    """Only edges that repeat a path: a new path might be one that the graph really lacks."""
    if graph := original.graph:
        paths = set(graph.edges)
        nodes = list(graph.nodes)[:MAX_LINKED_NODES]
        for via in nodes:
            paths |= {(a, b) for a, b in combinations(nodes, 2) if (a, via) in paths and (via, b) in paths}
        numbers = {node: set(written_numbers(label)) for node, label in graph.nodes.items()}
        shortcuts = sorted((a, b) for a, b in paths - set(graph.edges) if not numbers[a] & numbers[b])
        for edges in (graph.edges, shortcuts[:1], shortcuts):
            if edges:
                yield _grown(original, graph, {}, edges)


def decorative_graph(original: Original) -> Iterator[Completion]:
    """One that would fit any problem: in place of a graph, or on top of prose."""
    labels = {"A": "Read", "B": "Plan", "C": "Analyse", "D": "Solve", "E": f"Answer: {original.answer}"}
    graph = Graph(labels, [("A", "B"), ("A", "C"), ("B", "D"), ("C", "D"), ("D", "E")])
    if original.graph:
        yield original.copy(original.with_graph(graph))
    else:
        yield original.copy(f"{write_graph(graph)}\n\n{original.thinking}")
