"""A trace in, a graph out, by two calls to a model: the nodes, then the edges."""

from functools import partial

from thinkshape.core import thinking
from thinkshape.core.errors import Rejected
from thinkshape.core.grading import judge
from thinkshape.core.mermaid import Graph
from thinkshape.core.types import Model, Problem, Request, Verifier
from thinkshape.methods.asking import ask
from thinkshape.methods.graph.teacher.model_edges import connect
from thinkshape.methods.graph.teacher.model_nodes import checked_steps, named
from thinkshape.methods.graph.teacher.prompts import Edges, Nodes, edge_request, node_request, one_edge_each

_TYPICAL_STEP = "cost of the apples: 4 * 1.50 = 6"


def model_graph(teacher: Model, problem: Problem, verifier: Verifier | None = None) -> Graph:
    request = node_request(problem, _usable_trace(problem, verifier))
    steps = ask(teacher, request, Nodes, partial(checked_steps, problem))
    if len(steps) == 1:
        return connect(problem, steps, Edges(edges=[]))
    labels = {node: step.label for node, step in steps.items()}
    check = partial(connect, problem, steps)
    return ask(teacher, edge_request(problem, labels), Edges, check, stricter=one_edge_each(list(steps)))


def planned_requests(problem: Problem, verifier: Verifier | None = None) -> list[Request]:
    """The two calls if no check fails. Stand-ins take the place of the nodes, which are not known yet."""
    trace = _usable_trace(problem, verifier)
    count = min(4 + len(trace.thinking) // 2000, 20)
    return [node_request(problem, trace), edge_request(problem, named([_TYPICAL_STEP] * count))]


def _usable_trace(problem: Problem, verifier: Verifier | None) -> thinking.Parts:
    """Nothing is paid for a trace that cannot give a row. A worked solution need not mark its answer."""
    trace = thinking.split(problem.trace or "")
    if not (trace.thinking or trace.reply):
        raise Rejected("no trace", "a teacher needs a trace or a worked solution")
    if trace.reply is None:
        raise Rejected("cut-off trace", "its thinking never closes")
    verdict = judge(problem, problem.trace or "", verifier)
    if not verdict.correct and verdict.answer is not None:
        raise Rejected("wrong reply", f"it gives {verdict.answer!r}, and the reference is {problem.answer!r}")
    return trace
