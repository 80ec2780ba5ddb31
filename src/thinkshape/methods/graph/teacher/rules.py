"""A trace in, a graph out, with no model."""

from string import ascii_uppercase

from thinkshape.core import thinking
from thinkshape.core.errors import Rejected
from thinkshape.core.mermaid import Graph, find_graph
from thinkshape.core.types import Problem
from thinkshape.methods.graph.givens import read_givens
from thinkshape.methods.graph.steps import Step
from thinkshape.methods.graph.teacher.checks import parse_or_reject
from thinkshape.methods.graph.teacher.labels import describe
from thinkshape.methods.graph.teacher.solution import read_solution
from thinkshape.methods.graph.teacher.wiring import wire


def graph_of_trace(problem: Problem) -> Graph:
    if not problem.trace or not problem.trace.strip():
        raise Rejected("no trace", "the rule-based teacher needs a worked solution")
    parts = thinking.split(problem.trace)
    found = find_graph(parts.thinking) or find_graph(parts.reply or "")
    if found and found.has_header:
        return parse_or_reject(found.source)
    steps = [
        Step.read(f"{describe(sentence, position, problem.question)}: {calculation.text}")
        for sentence in read_solution(problem.trace)
        for position, calculation in enumerate(sentence.calculations)
    ]
    if not steps:
        raise Rejected("no arithmetic", "the trace has no equation between numbers")
    if len(steps) > len(ascii_uppercase):
        raise Rejected("too many steps", f"{len(steps)} equations")
    ids = ascii_uppercase
    edges = wire(steps, read_givens(problem.question))
    nodes = {node: step.label for node, step in zip(ids, steps, strict=False)}
    return Graph(nodes, [(ids[source], ids[target]) for source, target in edges])
