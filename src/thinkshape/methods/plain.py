"""The controls against which a shape is measured: thinking as ordinary prose, and as short prose."""

import re
from collections.abc import Mapping

from thinkshape.core import thinking
from thinkshape.core.errors import Rejected, UserError
from thinkshape.core.formats import to_think_tags
from thinkshape.core.tags import strip_tags
from thinkshape.core.types import Completion, Model, Request, Score
from thinkshape.mermaid import parse_graph
from thinkshape.methods.base import SCALE_REWARDS, Attempt, Method, choose_weights
from thinkshape.methods.graph import GraphMethod
from thinkshape.methods.replies import require_right, row_reply
from thinkshape.tasks import judge
from thinkshape.tasks.base import Problem, Verifier
from thinkshape.tasks.extraction import CALCULATOR_NOTE
from thinkshape.tasks.json import is_json, unfenced
from thinkshape.tasks.prompts import labelled_reply
from thinkshape.text import read_value, written_numbers

_WEIGHTS = {
    "guarded": {"task": 1.0, "format": 0.2, "length": -0.05},
    "paper": {"task": 1.0, "format": 0.0, "length": 0.0},
}
# Raise one with any change that can alter a score.
_REVISIONS = {"guarded": 2, "paper": 1}
_ANSWER_LINE = re.compile(r"^(?:####|The answer is) ?\S+\Z", re.MULTILINE)
_MARKS_ANSWER = re.compile(r"^####|\\boxed|<answer>|answer\W*:", re.IGNORECASE)


class PlainMethod(Method):
    """Thinking as prose, with no shape imposed.

    The "paper" reward pays for the task alone, as the papers' controls do. "guarded" also pays for thinking
    that is closed and not empty, and charges a right answer for its length, and a wrong one in full.
    `weights` replaces the weight of any of the terms task, format and length.
    """

    instructions = "Think step by step inside <think></think>."
    takes_teacher = False

    def __init__(
        self,
        reward: str = "guarded",
        *,
        weights: Mapping[str, float] | None = None,
        verifier: Verifier | None = None,
    ) -> None:
        self._weights = choose_weights(_WEIGHTS, reward, weights)
        self._reward, self._verifier = reward, verifier
        self.revision = _REVISIONS[reward]
        self.scale_rewards = SCALE_REWARDS[reward]

    def annotate(self, problem: Problem, teacher: Model | None = None) -> str:
        """The problem's trace as the thinking, followed by its own reply or else by the answer."""
        if teacher is not None:
            raise UserError("The plain method keeps traces as they are. Leave the teacher out.")
        parts, reply = thinking.split(to_think_tags(problem.trace or "")), row_reply(problem, "own")
        if parts.thinking:
            return thinking.join(parts.thinking, reply)
        solution = CALCULATOR_NOTE.sub("", parts.reply or "")
        if solution and _is_all_reply(problem, solution):
            raise Rejected("no thinking", f"the traces of {problem.kind} problems need thinking and a reply")
        if not (working := _ANSWER_LINE.sub("", solution.removesuffix(labelled_reply(problem))).strip()):
            raise Rejected("no trace")
        if not self._reaches_answer(problem, solution):
            raise Rejected("misses the answer", f"the solution does not arrive at {problem.answer}")
        return thinking.join(working, reply)

    def score(self, problem: Problem, completion: str | Completion) -> Score:
        attempt = Attempt.read(problem, completion, self._verifier)
        values = {
            "task": float(attempt.verdict.correct),
            "format": float(attempt.parts.closed and bool(attempt.parts.thinking)),
            "length": attempt.guarded_length if self._reward == "guarded" else attempt.share_of_cap,
        }
        return Score({name: weight * values[name] for name, weight in self._weights.items()}, attempt.metrics)

    def _reaches_answer(self, problem: Problem, solution: str) -> bool:
        if judge(problem, solution, self._verifier).correct:
            return True
        if not problem.task.answer_format:
            # Prose that gives no other answer must still name a label, but need not spell out an object.
            if is_json(unfenced(problem.answer)):
                return judge(problem, solution).answer is None
            return problem.answer.casefold() in solution.casefold() and not _MARKS_ANSWER.search(solution)
        # People often end on a sentence with several numbers, and mark none of them as the answer.
        value, last_line = read_value(problem.answer), solution.rpartition("\n")[2]
        return "\\boxed" not in solution and value is not None and abs(value) in written_numbers(last_line)


def right_trace(problem: Problem, verifier: Verifier | None) -> tuple[str, str]:
    """The thinking of a right trace and its answer, which may be empty. Or raise Rejected."""
    parts = thinking.split(PlainMethod(verifier=verifier).annotate(problem))
    reply = strip_tags(parts.reply or "")
    answer = require_right(problem, reply, verifier).answer or ""
    # A reply in words may be a whole sentence around the answer.
    is_held = (
        problem.answer and not problem.task.answer_format and problem.answer.casefold() in answer.casefold()
    )
    return parts.thinking, problem.answer if is_held else answer


def _is_all_reply(problem: Problem, solution: str) -> bool:
    task = problem.task
    if not problem.answer:
        return True
    if task.answer_format:
        return solution == problem.answer
    return not task.has_answer or task.agree(unfenced(solution), task.final_answer(problem.answer))


class ShortProseMethod(PlainMethod):
    """It keeps the rows that the graph method keeps, and shares its teacher's calls."""

    instructions = "Think in a few short steps inside <think></think>."
    takes_teacher = True
    rows_revision = GraphMethod.rows_revision

    def annotate(self, problem: Problem, teacher: Model | None = None) -> str:
        parts = thinking.split(GraphMethod(verifier=self._verifier).annotate(problem, teacher))
        steps = (label.rstrip(".") + "." for label in parse_graph(parts.thinking).nodes.values())
        return thinking.join(" ".join(steps), parts.reply or "")

    def teacher_requests(self, problem: Problem) -> list[Request]:
        return GraphMethod(verifier=self._verifier).teacher_requests(problem)
