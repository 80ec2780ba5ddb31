"""The unweighted terms of both rewards, side by side."""

from dataclasses import dataclass

from thinkshape.core import thinking
from thinkshape.core.mermaid import FoundGraph, Graph, GraphError, find_graph, parse_graph
from thinkshape.core.types import Completion, Problem
from thinkshape.methods.graph.givens import option_text, read_givens
from thinkshape.methods.graph.reward.guarded import Review, Setting, review_graph
from thinkshape.methods.graph.reward.paper import paper_graph_score
from thinkshape.methods.graph.reward.plan import review_plan
from thinkshape.methods.graph.reward.prose import Prose
from thinkshape.methods.graph.reward.reference import Reference, read_reference
from thinkshape.methods.graph.reward.step_credit import guarded_share, paper_share

PAPER_STEP_CREDIT = 0.5
GUARDED_STEP_CREDIT = 0.25
WRONG_ANSWER_SCALE = 0.1


@dataclass(frozen=True)
class Attempt:
    """A completion taken apart. Thinking that was cut off has no graph."""

    parts: thinking.Parts
    answer: str | None
    found: FoundGraph | None
    graph: Graph | None

    @classmethod
    def read(cls, completion: Completion, answer: str | None) -> "Attempt":
        parts = thinking.split(completion.text, completion.thinking_open)
        found = find_graph(parts.thinking) if parts.closed else None
        try:
            graph = parse_graph(found.source) if found else None
        except GraphError:
            graph = None
        return cls(parts, answer, found, graph)

    @property
    def has_header(self) -> bool:
        return self.found is not None and self.found.has_header


@dataclass(frozen=True)
class Measures:
    graph: float
    format: float
    step_credit: float


def paper_measures(problem: Problem, attempt: Attempt) -> Measures:
    layout = 0.5 * attempt.parts.closed + 0.5 * attempt.has_header
    if attempt.graph is None:
        return Measures(0.0, layout, 0.0)
    share = paper_share(_reference(problem), attempt.graph)
    return Measures(paper_graph_score(attempt.graph), layout, PAPER_STEP_CREDIT * share)


def guarded_measures(problem: Problem, attempt: Attempt, correct: bool) -> Measures:
    review = guarded_review(problem, attempt)
    # Bare tags and a graph that would fit any problem are empty structure, and earn no format either.
    has_thought = attempt.parts.closed and any(map(str.isalnum, attempt.parts.thinking))
    has_graph = attempt.has_header and bool(review.merit or review.reached)
    has_answer = bool(attempt.parts.reply if problem.kind == "ifeval" else attempt.answer)
    layout = 0.25 * has_thought + 0.25 * has_graph + 0.5 * has_answer
    reference = _reference(problem)
    share = guarded_share(reference, review.reached, review.calculations)
    # True but senseless arithmetic is easy to write, so a wrong answer's graph earns little.
    scale = 1.0 if correct else WRONG_ANSWER_SCALE * (share if reference.intermediates else 1)
    return Measures(review.score * scale, layout, GUARDED_STEP_CREDIT * share)


def guarded_review(problem: Problem, attempt: Attempt) -> Review:
    if problem.kind == "ifeval" and attempt.found and attempt.graph:
        # The reply is the product here, so its length is no prose.
        prose = Prose.around(attempt.found, attempt.graph, "")
        return review_plan(attempt.graph, read_givens(problem.question), attempt.parts.reply or "", prose)
    if not (attempt.found and attempt.graph and attempt.answer):
        return Review()
    prose = Prose.around(attempt.found, attempt.graph, attempt.parts.reply or "")
    option = option_text(problem.question, attempt.answer) if problem.kind == "choice" else None
    answers = [attempt.answer, option] if option else [attempt.answer]
    return review_graph(
        attempt.graph, Setting(read_givens(problem.question), _reference(problem), answers, prose)
    )


def _reference(problem: Problem) -> Reference:
    if problem.kind == "ifeval":
        return read_reference("", "")
    return read_reference(problem.trace or "", problem.answer)
