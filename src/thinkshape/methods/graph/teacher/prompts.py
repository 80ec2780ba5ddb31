"""What a model teacher is asked for a graph, and the shapes of its replies."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from thinkshape.core.thinking import Parts, estimate_tokens
from thinkshape.core.types import Problem, Request
from thinkshape.methods.asking import Form, shown, teacher_request

MAX_NODE_TOKENS = 8192

_NODE_TASK = """\
Condense the solution into the few steps that lead to its answer, in order. Write each step as \
"what it finds: maths = result", in plain text with no LaTeX. Leave out checks, second methods and \
facts that the problem gives. The last step works out the final answer.
Reply in JSON on one line, like this example from another problem:
{"nodes":[{"id":"A","content":"area of the wall: 13 * 4 = 52"},\
{"id":"B","content":"equation for tins t: 6t + 10 = 52"},\
{"id":"C","content":"tins: t = (52 - 10) / 6 = 7"}]}"""

_EDGE_TASK = """\
For each step but the last, give an edge from it (source) to each later step that directly uses it (target).
Reply in JSON on one line, like this:
{"edges":[{"source":"X","target":"Z"},{"source":"Y","target":"Z"}]}"""


class Node(Form):
    id: str = Field(json_schema_extra={"maxLength": 2})
    content: str


class Nodes(Form):
    nodes: list[Node]


class Edge(Form):
    source: str
    target: str


class Edges(Form):
    edges: list[Edge]


def node_request(problem: Problem, trace: Parts) -> Request:
    """A long reply is shown too: some models only plan in their thinking, and do the work after it."""
    material = shown(trace.thinking or trace.reply or "")
    if trace.thinking and trace.reply and len(trace.thinking) < 2 * len(trace.reply):
        material += f"\n\n<summary>\n{trace.reply}\n</summary>"
    cap = min(400 + estimate_tokens(material) // 4, MAX_NODE_TOKENS)
    return teacher_request("nodes", problem.question, material, _NODE_TASK, Nodes.model_json_schema(), cap)


def edge_request(problem: Problem, labels: Mapping[str, str]) -> Request:
    listed = "\n".join(f"{node}. {label}" for node, label in labels.items())
    material = f"Steps:\n{listed}\n\nAnswer: {problem.answer}"
    schema = Edges.model_json_schema()
    ends = schema["$defs"]["Edge"]["properties"]
    ends["source"]["enum"], ends["target"]["enum"] = list(labels)[:-1], list(labels)[1:]
    return teacher_request("edges", problem.question, material, _EDGE_TASK, schema, 100 + 50 * len(labels))


def one_edge_each(nodes: Sequence[str]) -> dict[str, Any]:
    """A schema that leaves no step unused: the teacher only chooses the later step that each one goes to."""
    schema = Edges.model_json_schema()
    edge = schema.pop("$defs")["Edge"]
    edges = [
        edge | {"properties": {"source": {"const": node}, "target": {"enum": list(nodes[place:])}}}
        for place, node in enumerate(nodes[:-1], 1)
    ]
    return schema | {"properties": {"edges": {"type": "array", "prefixItems": edges}}}
