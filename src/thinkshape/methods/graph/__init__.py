"""Thinking as one Mermaid graph of steps (GoT-R1): what the model is told, shown and paid for."""

from collections.abc import Mapping
from typing import Any

from thinkshape.core import thinking
from thinkshape.core.errors import UserError
from thinkshape.core.types import Completion, Model, Request, Score
from thinkshape.mermaid import write_graph
from thinkshape.mermaid.graph import is_valid
from thinkshape.methods.base import SCALE_REWARDS, Attempt, Method, choose_weights
from thinkshape.methods.graph.checks import check_graph
from thinkshape.methods.graph.reward import (
    CHECKS,
    REVISIONS,
    WEIGHTS,
    GraphAttempt,
    failed_checks,
    guarded_terms,
    paper_terms,
)
from thinkshape.methods.graph.rules import graph_of_trace
from thinkshape.methods.graph.teacher import model_graph, planned_requests
from thinkshape.methods.replies import choose_reply, row_reply
from thinkshape.tasks.base import Problem, Verifier


class GraphMethod(Method):
    """Thinking as one Mermaid graph of steps.

    `reward` is "guarded" or "paper". `step_credit` pays a wrong answer for the reference solution's
    intermediate values that it reaches; it is on by default for "guarded" only. `weights` replaces the
    weight of any of the terms task, graph, format and length; the weight of length is negative. With
    `sentences`, the rules also keep opening sentences that only restate the question. `reply` is "short" or
    "own": whether one sentence with the answer replaces a trace's boxed reply.
    """

    instructions = "Think in a Mermaid graph inside <think></think>."
    rows_revision = 2

    def __init__(
        self,
        reward: str = "guarded",
        *,
        step_credit: bool | None = None,
        weights: Mapping[str, float] | None = None,
        sentences: bool = False,
        reply: str = "short",
        verifier: Verifier | None = None,
    ) -> None:
        if not isinstance(sentences, bool):
            raise UserError(f"sentences is {sentences!r}. Use true or false.")
        if not isinstance(step_credit, bool | None):
            raise UserError(f"step_credit is {step_credit!r}. Use true or false.")
        self._reward, self._sentences, self._reply = reward, sentences, choose_reply(reply)
        self._step_credit = reward == "guarded" if step_credit is None else step_credit
        self._weights = choose_weights(WEIGHTS, reward, weights)
        self._verifier = verifier
        self.revision = REVISIONS[reward, self._step_credit]
        self.scale_rewards = SCALE_REWARDS[reward]

    def annotate(self, problem: Problem, teacher: Model | None = None) -> str:
        """The completion to train on, made from the problem's trace, or raise Rejected."""
        reply = row_reply(problem, self._reply)
        if teacher is None:
            graph = graph_of_trace(problem, self._sentences)
            check_graph(graph, problem)
        else:
            graph = model_graph(teacher, problem, self._verifier)
        return thinking.join(write_graph(graph), reply)

    def teacher_requests(self, problem: Problem) -> list[Request]:
        return planned_requests(problem, self._verifier)

    def rows_identity(self, has_teacher: bool) -> dict[str, Any]:
        # Only where they are set, as stored runs have them.
        sentences = {"sentences": True} if self._sentences and not has_teacher else {}
        reply = {"reply": "own"} if self._reply == "own" else {}
        return super().rows_identity(has_teacher) | sentences | reply

    def score(self, problem: Problem, completion: str | Completion) -> Score:
        is_guarded = self._reward == "guarded"
        attempt = GraphAttempt.of(Attempt.read(problem, completion, self._verifier), is_guarded)
        if is_guarded:
            failed = failed_checks(attempt)
            values = guarded_terms(attempt, self._step_credit, failed)
            checks = {f"failed_{check}": float(check in failed) for check in CHECKS}
        else:
            values, checks = paper_terms(attempt, self._step_credit), {}
        graph = attempt.graph
        metrics = attempt.metrics | {
            "valid_graph": float(graph is not None and is_valid(graph)),
            "graph_score": values["graph"],
            "nodes": float(len(graph.nodes) if graph else 0),
            "edges": float(len(set(graph.edges)) if graph else 0),
        }
        terms = {name: weight * values[name] for name, weight in self._weights.items()}
        return Score(terms, metrics | checks)
