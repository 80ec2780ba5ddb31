"""The control for the graph method: the same steps as short prose, with no edges."""

from thinkshape.core import thinking
from thinkshape.core.mermaid import parse_graph
from thinkshape.core.types import Model, Problem, Request
from thinkshape.methods.graph import GraphMethod
from thinkshape.methods.plain import PlainMethod


class ShortProseMethod(PlainMethod):
    """It keeps the rows that the graph method keeps, and shares its teacher's calls."""

    instructions = "Think in a few short steps inside <think></think>."

    def annotate(self, problem: Problem, teacher: Model | None = None) -> str:
        parts = thinking.split(GraphMethod(verifier=self._verifier).annotate(problem, teacher))
        steps = (label.rstrip(".") + "." for label in parse_graph(parts.thinking).nodes.values())
        return thinking.join(" ".join(steps), parts.reply or "")

    def teacher_requests(self, problem: Problem) -> list[Request]:
        return GraphMethod(verifier=self._verifier).teacher_requests(problem)
