"""The diversity method: what the model is told, shown and paid for."""

from collections.abc import Mapping
from typing import Any

from thinkshape.core import thinking
from thinkshape.core.errors import Rejected, UserError
from thinkshape.core.grading import judge
from thinkshape.core.tags import CANDIDATE, TRANSITION, read_tags, strip_tags
from thinkshape.core.types import Completion, Model, Problem, Request, Score, Verifier
from thinkshape.methods.diversity.metrics import Tally
from thinkshape.methods.diversity.reward.guarded import guarded_diversity
from thinkshape.methods.diversity.tagging import is_well_tagged, tag_thinking
from thinkshape.methods.diversity.teacher import span_requests
from thinkshape.methods.plain import PlainMethod
from thinkshape.methods.terms import choose_caps, choose_weights, require_final_answer

_WEIGHTS = {
    "guarded": {"task": 2.0, "diversity": 0.5, "format": 1.0}
    | {"candidates": 0.0, "transitions": 0.6, "unique": 0.1, "true": 0.3, "waste": -0.1},
    "paper": {"task": 2.0, "diversity": 1.0, "format": 1.0}
    | {"candidates": 0.1, "transitions": 0.1, "unique": 0.2, "true": 0.3},
}
_CAPS = {
    "guarded": {"candidates": 4, "transitions": 3, "unique": 2, "true": 1},
    "paper": {"candidates": 15, "transitions": 20, "unique": 15, "true": 15},
}
# The paper's name for the task, and what YAML makes of a bare `true`.
_ALIASES: dict[object, str] = {"accuracy": "task", True: "true"}


class DiversityMethod:
    """Thinking as prose that tags its candidate answers and its changes of approach.

    `reward` is "guarded" or "paper". `weights` replaces the weight of any of the terms task (or accuracy),
    diversity and format, and of the counts inside diversity: candidates, transitions, unique, true and, for
    "guarded", waste. `caps` replaces the most that each of the first four counts may reach.
    """

    instructions = (
        f"Think inside <think></think>. Mark possible answers with \\{CANDIDATE}{{}} "
        f"and changes of approach with \\{TRANSITION}{{}}."
    )
    evaluation_instructions = PlainMethod.instructions
    prefix = f"{thinking.OPEN}\n"

    def __init__(
        self,
        reward: str = "guarded",
        *,
        weights: Mapping[str, float] | None = None,
        caps: Mapping[str, int] | None = None,
        verifier: Verifier | None = None,
    ) -> None:
        self._reward = reward
        self._weights = choose_weights(_WEIGHTS, reward, _by_own_names(weights))
        self._caps = choose_caps(_CAPS[reward], _by_own_names(caps))
        self._verifier = verifier

    def annotate(self, problem: Problem, teacher: Model | None = None) -> str:
        """The problem's trace with tags in its thinking, or raise Rejected."""
        thought, reply, answer = self._right_trace(problem)
        if not is_well_tagged(thought):
            thought = tag_thinking(problem, strip_tags(thought), answer, teacher, need_candidate=True)
        if not any(tag.name == CANDIDATE for tag in read_tags(thought)):
            raise Rejected("no candidate")
        return thinking.join(thought, reply)

    def teacher_requests(self, problem: Problem) -> list[Request]:
        """The calls that `annotate` makes if no check fails, or raise Rejected."""
        thought, _, _ = self._right_trace(problem)
        return [] if is_well_tagged(thought) else span_requests(problem, strip_tags(thought))

    def score(self, problem: Problem, completion: str | Completion) -> Score:
        verdict = judge(problem, completion, self._verifier)
        completion = Completion.of(completion)
        text, weights, caps = completion.text, self._weights, self._caps
        tally = Tally.read(problem, text, self._verifier)
        parts = thinking.split(text, completion.thinking_open)
        # Where no answer format is imposed, any reply meets it.
        replies = problem.kind == "ifeval" and bool(parts.reply)
        if self._reward == "paper":
            diversity = sum(weights[name] * min(count, caps[name]) for name, count in tally.counts.items())
            form = 0.5 * (thinking.CLOSE in text) + 0.5 * (
                replies if problem.kind == "ifeval" else "\\boxed" in text
            )
        else:
            diversity = guarded_diversity(problem, parts, verdict, tally.right or frozenset(), weights, caps)
            has_thought = parts.closed and any(map(str.isalnum, strip_tags(parts.thinking)))
            form = 0.5 * has_thought + 0.5 * (verdict.correct or replies or verdict.answer is not None)
        values = {"task": float(verdict.correct), "diversity": diversity, "format": form}
        metrics = {"correct": verdict.correct, "timed_out": verdict.timed_out, "unchecked": tally.unchecked}
        return Score({name: weights[name] * value for name, value in values.items()}, metrics | tally.metrics)

    def _right_trace(self, problem: Problem) -> tuple[str, str, str | None]:
        """The trace's thinking, its reply with no tags, and the answer that the reply gives."""
        require_final_answer(problem)
        parts = thinking.split(PlainMethod(verifier=self._verifier).annotate(problem))
        reply = strip_tags(parts.reply or "")
        verdict = judge(problem, reply, self._verifier)
        if not verdict.correct:
            raise Rejected("wrong reply", f"it gives {verdict.answer or 'no answer'}, not {problem.answer}")
        return parts.thinking, reply, verdict.answer


def _by_own_names(setting: Any) -> Any:
    if not isinstance(setting, Mapping):
        return setting
    for alias, name in _ALIASES.items():
        if alias in setting and name in setting:
            raise UserError(f"{alias!r} and {name!r} name the same term. Give one of them.")
    return {_ALIASES.get(name, name): value for name, value in setting.items()}
