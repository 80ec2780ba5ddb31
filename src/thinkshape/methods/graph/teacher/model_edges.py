"""A model's edges, held against the values that the steps pass on."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import pairwise, takewhile

from thinkshape.core.arithmetic import implied_numbers, read_value
from thinkshape.core.errors import Rejected
from thinkshape.core.mermaid import Graph
from thinkshape.core.types import Problem
from thinkshape.methods.graph.givens import CONSTANTS, Givens, read_givens
from thinkshape.methods.graph.steps import Step, forms
from thinkshape.methods.graph.teacher.checks import check_graph
from thinkshape.methods.graph.teacher.prompts import Edges
from thinkshape.methods.graph.topology import ancestors_of

Steps = Mapping[str, Step]


def connect(problem: Problem, steps: Steps, reply: Edges) -> Graph:
    """The checked graph of all that leads to the last step."""
    order, givens = list(steps), read_givens(problem.question)
    edges = {(edge.source.strip(), edge.target.strip()) for edge in reply.edges}
    for source, target in sorted(edges):
        if source not in steps or target not in steps:
            raise Rejected("unknown step", f"The only ids are {', '.join(order)}.")
        if order.index(source) > order.index(target):
            raise Rejected("backward edge", f"{source} comes after {target}, so it cannot be its source.")
    edges = {(s, t) for s, t in edges if s != t and _may_use(steps[t], steps[s])}
    edges |= set(_plain_uses(steps, edges, givens))
    labels = {node: step.label for node, step in steps.items()}
    kept = {order[-1], *ancestors_of(Graph(labels, list(edges)))[order[-1]]}
    unused = [node for node in order if node not in kept and not _only_restates(steps[node], givens)]
    if unused and not _is_self_contained([steps[node] for node in order if node in kept], givens):
        listed = ", ".join(f'{node} ("{labels[node]}")' for node in unused)
        raise Rejected("unused step", f"Nothing leads from {listed} to the last step. Add their edges.")
    graph = Graph({n: labels[n] for n in order if n in kept}, sorted(e for e in edges if e[1] in kept))
    check_graph(graph, problem)
    return graph


def _result(step: Step) -> Fraction | None:
    _, equals, last = step.label.rpartition("=")
    return step.value if step.calculations or not equals else read_value(last)


def _may_use(target: Step, source: Step) -> bool:
    """Only an edge between two calculations can be shown to be false."""
    quoted = {form for value in implied_numbers(target.label) | set(target.inputs) for form in forms(value)}
    are_worked = all(
        any(calculation.result for calculation in step.calculations) for step in (source, target)
    )
    return not are_worked or bool(quoted & source.outputs) or _quotes_result(target, source)


def _quotes_result(target: Step, source: Step) -> bool:
    """A fraction is passed on as its two numbers."""
    written = [calculation.result or calculation.expression for calculation in source.calculations[-1:]]
    pairs: set[tuple[Fraction, ...]] = set(pairwise(target.inputs))
    return any(found.operators == ("/",) and found.operands in pairs for found in written)


def _plain_uses(steps: Steps, edges: set[tuple[str, str]], givens: Givens) -> Iterator[tuple[str, str]]:
    """The missing edges to steps that quote an earlier result, where that can be no coincidence."""
    used = {source for source, _ in edges}
    found_by: dict[Fraction, list[str]] = {}
    for target, step in steps.items():
        for value in dict.fromkeys(step.inputs if step.calculations else step.numbers - CONSTANTS):
            sources = found_by.get(value, [])
            if sources and not any((source, target) in edges for source in sources):
                is_needed = not givens.has(value) and value not in CONSTANTS
                if is_needed or (step.calculations and sources[-1] not in used):
                    used.add(sources[-1])
                    yield sources[-1], target
        earlier = takewhile(target.__ne__, steps)
        yield from ((source, target) for source in earlier if _quotes_result(step, steps[source]))
        if (result := _result(step)) is not None:
            found_by.setdefault(abs(result), []).append(target)


def _is_self_contained(steps: list[Step], givens: Givens) -> bool:
    """Whether these steps calculate the answer from the question's numbers, so that no other is needed."""
    known = set(givens.numbers | CONSTANTS)
    for step in steps:
        if not _only_restates(step, givens) and not (
            step.calculations and all(forms(value) & known for value in step.inputs)
        ):
            return False
        known |= step.outputs
    return bool(steps[-1].calculations)


def _only_restates(step: Step, givens: Givens) -> bool:
    return not (step.calculations or step.variables) and bool(step.numbers) and step.numbers <= givens.numbers
