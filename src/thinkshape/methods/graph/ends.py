"""Where a graph ends, for those who show it."""

from thinkshape.core.mermaid import Graph
from thinkshape.methods.graph.steps import Step
from thinkshape.methods.graph.topology import is_marker, parents_of, without_markers


def dead_ends(graph: Graph, steps: dict[str, Step], answer: str | None) -> set[str]:
    """The nodes that do not lead to the answer given."""
    alive = _leading_to(graph, answer_nodes(graph, steps, answer) or _last_result(graph, steps, answer))
    return {
        node for node, label in graph.nodes.items() if alive and node not in alive and not is_marker(label)
    }


def answer_nodes(graph: Graph, steps: dict[str, Step], answer: str | None) -> list[str]:
    """The ends of the graph that hold the answer given, or else the last node that does."""
    holding = [node for node in without_markers(graph).nodes if answer and steps[node].holds_answer(answer)]
    sinks = _sinks(graph)
    return [node for node in holding if node in sinks] or holding[-1:]


def _last_result(graph: Graph, steps: dict[str, Step], answer: str | None) -> list[str]:
    """With no answer, as in a plan or in thinking that was cut off, no branch can be called a dead end."""
    return [node for node in _sinks(graph) if answer and steps[node].calculations][-1:]


def _sinks(graph: Graph) -> list[str]:
    graph = without_markers(graph)
    sources = {source for source, _ in graph.edges}
    return [node for node in graph.nodes if node not in sources]


def _leading_to(graph: Graph, ends: list[str]) -> set[str]:
    parents, reached, waiting = parents_of(graph), set(ends), list(ends)
    while waiting:
        new = set(parents[waiting.pop()]) - reached
        reached |= new
        waiting += new
    return reached
