"""The checks on every annotated row, whichever teacher wrote it."""

from thinkshape.core.errors import Rejected
from thinkshape.core.mermaid import Graph, GraphError, parse_graph, write_graph
from thinkshape.core.types import Problem
from thinkshape.methods.graph.steps import Step
from thinkshape.methods.graph.topology import has_real_label, topological_order, without_markers


def parse_or_reject(source: str) -> Graph:
    try:
        return parse_graph(source)
    except GraphError as error:
        raise Rejected("invalid graph", str(error)) from error


def check_graph(graph: Graph, problem: Problem) -> None:
    """Raise Rejected unless the graph, as it will be written, is acyclic, true, and ends at the answer."""
    graph = parse_or_reject(write_graph(graph))
    if not has_real_label(graph):
        raise Rejected("invalid graph", "no node has a label")
    if topological_order(graph) is None:
        raise Rejected("cycle", "a step depends on its own result")
    graph = without_markers(graph)
    steps = {node: Step.read(label) for node, label in graph.nodes.items() if label != node}
    for step in steps.values():
        if step.is_false:
            raise Rejected("false arithmetic", step.label)
    sinks = steps.keys() - {source for source, _ in graph.edges}
    if not any(steps[node].concludes(problem.answer) for node in sinks):
        raise Rejected("answer not reached", f"no last step gives {problem.answer}")
