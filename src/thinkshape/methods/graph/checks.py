"""What a graph must be before it is trained on, whoever wrote it."""

from thinkshape.core.errors import Rejected
from thinkshape.mermaid import Graph, GraphError, parse_graph, write_graph
from thinkshape.mermaid.graph import parents_of
from thinkshape.methods.graph.reward import MAX_GRAPH_CHARACTERS, graph_faults
from thinkshape.methods.graph.steps import Step
from thinkshape.tasks.base import Problem
from thinkshape.text import false_equations, read_value

_REJECTIONS = {
    "empty_node": ("invalid graph", "a step has no label"),
    "cycle": ("cycle", "a step depends on its own result"),
    "answer": ("answer not reached", "no last step gives the answer"),
    "dead_end": ("unused step", "a step does not lead to the last one"),
    "repeated_node": ("invalid graph", "two steps say the same"),
    "question": ("invalid graph", "no step has a number or a word of the question"),
}


def check_graph(graph: Graph, problem: Problem) -> None:
    """Raise Rejected unless the graph, as written, earns the guarded reward's term and reaches its answer."""
    try:
        source = write_graph(graph)
        graph = parse_graph(source)
    except GraphError as error:
        raise Rejected("invalid graph", str(error)) from error
    if len(source) > MAX_GRAPH_CHARACTERS:
        raise Rejected("too many steps", f"the limit is {MAX_GRAPH_CHARACTERS:,} characters")
    answer = problem.task.final_answer(problem.answer)
    faults = graph_faults(graph, problem, [answer])
    if "false_equation" in faults:
        false = (label for label in graph.nodes.values() if false_equations(label, problem.question))
        raise Rejected("false arithmetic", next(false))
    for check, rejection in _REJECTIONS.items():
        if check in faults:
            raise Rejected(*rejection)
    if read_value(answer) is not None and not _is_worked_out(graph.without_markers(), answer):
        raise Rejected("answer not reached", f"no step works out {answer}")


def _is_worked_out(graph: Graph, answer: str) -> bool:
    """A last step that only states the number needs an earlier one that may have found it."""
    (end,) = graph.sinks
    steps = {node: Step.read(label) for node, label in graph.nodes.items()}
    last = steps.pop(end)
    gives_reasons = last.is_work or len(last.words) > 1
    follows_prose = any(not steps[node].calculations for node in parents_of(graph)[end])
    return gives_reasons or follows_prose or any(step.holds_answer(answer) for step in steps.values())
