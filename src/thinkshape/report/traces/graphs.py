"""What the page draws of a graph, and what it marks in it. dagre lays it out when it is opened."""

from fractions import Fraction
from typing import Any

from thinkshape.core.arithmetic import Calculation
from thinkshape.core.mermaid import Graph
from thinkshape.methods.graph.steps import Step, read_steps
from thinkshape.methods.graph.topology import is_marker, parents_of, topological_order, without_markers
from thinkshape.report.traces.prose import Prose

MOST_NODES = 80
MOST_EDGES = 160


def why_not_drawn(graph: Graph) -> str | None:
    nodes, edges = len(graph.nodes), len(set(graph.edges))
    if nodes > MOST_NODES or edges > MOST_EDGES:
        return (
            f"Too large to draw: {nodes:,} nodes and {edges:,} edges, "
            f"where the most are {MOST_NODES} and {MOST_EDGES}."
        )
    return None if nodes else "Empty graph. It has no nodes."


def drawing(graph: Graph, answer: str | None, prose: Prose) -> dict[str, Any]:
    steps, places = read_steps(graph), {node: place for place, node in enumerate(graph.nodes)}
    ends = _answer_nodes(graph, steps, answer)
    alive = _leading_to(graph, ends or _last_result(graph, steps, answer))
    nodes = []
    for node, label in graph.nodes.items():
        marks = {
            "false": [
                _correction(each.expression.text, each.expression.value) for each in _false(steps[node])
            ],
            "dead": bool(alive) and node not in alive and not is_marker(label),
            "answer": node in ends,
        }
        nodes.append({"label": prose.pieces(label)} | {name: mark for name, mark in marks.items() if mark})
    edges = [[places[source], places[target]] for source, target in dict.fromkeys(graph.edges)]
    return {"nodes": nodes, "edges": edges, "has_cycle": topological_order(graph) is None}


def _false(step: Step) -> list[Calculation]:
    return [calculation for calculation in step.calculations if not calculation.holds]


def _correction(expression: str, value: Fraction) -> str:
    if abs(value) >= 10**15:
        return f"{expression} has another value"
    exact = round(value, 4) == value
    return f"{expression} is {'about ' * (not exact)}{f'{float(value):.4f}'.rstrip('0').rstrip('.')}"


def _answer_nodes(graph: Graph, steps: dict[str, Step], answer: str | None) -> list[str]:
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
