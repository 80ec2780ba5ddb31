"""A trace in, a graph out, with no model. A step that cannot be placed rejects the row."""

from string import ascii_uppercase as IDS

from thinkshape.core import thinking
from thinkshape.core.errors import Rejected
from thinkshape.core.mermaid import Graph, find_graph
from thinkshape.core.types import Problem
from thinkshape.methods.graph.givens import read_givens
from thinkshape.methods.graph.teacher.checks import parse_or_reject
from thinkshape.methods.graph.teacher.closing import without_closing_check
from thinkshape.methods.graph.teacher.nodes import read_nodes
from thinkshape.methods.graph.teacher.sentences import sentence_labels
from thinkshape.methods.graph.teacher.solution import read_solution
from thinkshape.methods.graph.teacher.wiring import wire


def graph_of_trace(problem: Problem, in_sentences: bool = False) -> Graph:
    if not problem.trace or not problem.trace.strip():
        raise Rejected("no trace", "the rule-based teacher needs a worked solution")
    parts = thinking.split(problem.trace)
    found = find_graph(parts.thinking) or find_graph(parts.reply or "")
    if found and found.has_header:
        return parse_or_reject(found.source)
    sentences = read_solution(problem.trace)
    if unread := [equation for sentence in sentences for equation in sentence.unread]:
        raise Rejected("unreadable equation", unread[0])
    sentences = without_closing_check(sentences, problem)
    equations = sum(len(sentence.calculations) for sentence in sentences)
    if not equations:
        raise Rejected("no arithmetic", "the trace has no equation between numbers")
    if equations > len(IDS) or len(nodes := read_nodes(sentences, problem)) > len(IDS):
        raise Rejected("too many steps", f"the limit is {len(IDS)}")
    edges = wire(nodes, read_givens(problem.question))
    texts = sentence_labels(nodes, sentences) if in_sentences else (node.step.label for node in nodes)
    labels = dict(zip(IDS, texts, strict=False))
    return Graph(labels, [(IDS[source], IDS[target]) for source, target in edges])
