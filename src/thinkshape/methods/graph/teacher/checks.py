"""The checks on every annotated row, whichever teacher wrote it."""

from thinkshape.core.arithmetic import read_value
from thinkshape.core.errors import Rejected
from thinkshape.core.mermaid import Graph, GraphError, parse_graph, write_graph
from thinkshape.core.types import Problem
from thinkshape.methods.graph.steps import Step, read_steps
from thinkshape.methods.graph.topology import has_real_label, parents_of, topological_order, without_markers


def parse_or_reject(source: str) -> Graph:
    try:
        return parse_graph(source)
    except GraphError as error:
        raise Rejected("invalid graph", str(error)) from error


def check_graph(graph: Graph, problem: Problem) -> None:
    """Raise Rejected unless the graph, as written, is acyclic and true, and all of it leads to the answer."""
    graph = parse_or_reject(write_graph(graph))
    if not has_real_label(graph):
        raise Rejected("invalid graph", "no node has a label")
    if topological_order(graph) is None:
        raise Rejected("cycle", "a step depends on its own result")
    graph = without_markers(graph)
    steps = read_steps(graph)
    for step in steps.values():
        if step.is_false:
            raise Rejected("false arithmetic", step.label)
    sources = {source for source, _ in graph.edges}
    sinks = [node for node in graph.nodes if node not in sources]
    parents = {node: [steps[parent] for parent in ids] for node, ids in parents_of(graph).items()}
    if not any(_reaches(steps[node], parents[node], problem.answer) for node in sinks):
        raise Rejected("answer not reached", f"no last step gives {problem.answer}")
    if len(sinks) > 1:
        raise Rejected("unused step", f"nothing uses {graph.nodes[sinks[0]]!r}")


def _reaches(sink: Step, sources: list[Step], answer: str) -> bool:
    """A sink that only states a number must have a source, and must agree with any that calculate."""
    if not sink.concludes(answer):
        return False
    if sink.calculations or sink.variables or read_value(answer) is None:
        return True
    calculating = [source for source in sources if source.calculations]
    return any(source.holds_answer(answer) for source in calculating) if calculating else bool(sources)
