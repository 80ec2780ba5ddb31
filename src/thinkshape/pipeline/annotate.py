"""Problems in, checked training rows out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from thinkshape.backends.caller import Caller
from thinkshape.backends.estimate import Estimate
from thinkshape.backends.schedule import Result
from thinkshape.core.errors import BudgetSpent, Rejected, UserError
from thinkshape.core.grading import judge
from thinkshape.core.types import Method, Model, Problem, Request, Verifier
from thinkshape.data.files import expand_home, write_jsonl
from thinkshape.methods.diversity import DiversityMethod
from thinkshape.methods.graph import GraphMethod
from thinkshape.methods.registry import prompt_for
from thinkshape.methods.short_prose import ShortProseMethod
from thinkshape.pipeline.naming import short_name
from thinkshape.pipeline.records import problem_fields
from thinkshape.pipeline.teaching import estimate_teaching, or_rejection, with_teacher
from thinkshape.pipeline.traces import TraceSampler, lacks_trace
from thinkshape.progress import note


def beside(out: Path, role: str) -> Path:
    return expand_home(out).with_name(f"{short_name(out)}.{role}.jsonl")


def rejected_path(out: Path) -> Path:
    return beside(out, "rejected")


def describe_yield(summary: dict[str, Any]) -> str:
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in summary["rejected"].items())
    return f"kept {summary['kept']:,} of {summary['read']:,}" + (
        f" (rejected for {reasons})" if reasons else ""
    )


@dataclass(frozen=True)
class Annotation:
    """With no `teacher` the method's rules do the work. With no `sampler` a missing trace stays missing."""

    method: Method
    verifier: Verifier | None = None
    teacher: Caller | None = None
    sampler: TraceSampler | None = None

    @property
    def calls_models(self) -> bool:
        return bool(self.teacher or self.sampler)

    def run(self, problems: Sequence[Problem], out: Path) -> dict[str, Any]:
        """Write the kept rows to `out` and the rejected ones beside it, and count them.

        Where the budget ends the work, the rows that are done are written, and `stopped` says why.
        """
        problems = list(problems)
        outcomes: dict[int, str | Rejected] = {}
        stops: list[BudgetSpent] = []
        for index, sampled in _within_budget(self._sample(problems), stops):
            if isinstance(sampled, Rejected):
                outcomes[index] = sampled
            else:
                problems[index] = sampled
        ready = [
            index
            for index, problem in enumerate(problems)
            if index not in outcomes and not (stops and lacks_trace(problem))
        ]
        targets = with_teacher(self._target, [problems[index] for index in ready], self.teacher, "annotate")
        outcomes |= {ready[place]: outcome for place, outcome in _within_budget(targets, stops)}
        stop = {"stopped": str(stops[-1]), "pending": len(problems) - len(outcomes)} if stops else {}
        done = [(problems[index], outcomes[index]) for index in sorted(outcomes)]
        return {"read": len(problems), **self._write(done, out), **stop}

    def estimate(self, problems: Sequence[Problem]) -> Estimate:
        total = Estimate()
        for problem in problems:
            if self.sampler and self._needs_trace(problem):
                cost, sampled = self.sampler.estimate(problem)
                total += cost
                if isinstance(sampled, Rejected):
                    continue
                problem = sampled
            if self.teacher:
                planned = partial(self._planned, problem)
                total += estimate_teaching(partial(self.method.annotate, problem), planned, self.teacher)
        return total

    def _needs_trace(self, problem: Problem) -> bool:
        """Nothing is paid for the trace of a problem that the method will reject in any case."""
        is_refused = problem.kind == "ifeval" and type(self.method) in (
            GraphMethod,
            DiversityMethod,
            ShortProseMethod,
        )
        return lacks_trace(problem) and not is_refused

    def _planned(self, problem: Problem) -> list[Request]:
        return self.method.teacher_requests(problem) if hasattr(self.method, "teacher_requests") else []

    def _sample(self, problems: Sequence[Problem]) -> Iterator[tuple[int, Problem | Rejected]]:
        bare = [index for index, problem in enumerate(problems) if self._needs_trace(problem)]
        if self.sampler and bare:
            if not self.sampler.settings.replace:
                note(
                    f"{len(bare):,} of {len(problems):,} problems have no trace, so one is sampled. If the "
                    "data has traces, name their column: --column trace=NAME, or `columns` in a recipe."
                )
            wanted = [problems[index] for index in bare]
            for place, result in self.sampler.caller.each(self.sampler.with_trace, wanted, "sample traces"):
                yield bare[place], result

    def _target(self, problem: Problem, teacher: Model | None) -> str | Rejected:
        target = or_rejection(problem, partial(self.method.annotate, problem, teacher))
        if isinstance(target, Rejected):
            return target
        if not isinstance(target, str):
            raise UserError(
                f"{type(self.method).__name__}.annotate returned {type(target).__name__} for problem "
                f"{problem.id}. Return the completion as text, or raise thinkshape.Rejected."
            )
        verdict = judge(problem, target, self.verifier)
        if not verdict.correct and problem.kind == "ifeval":
            return Rejected("wrong reply", "it does not follow every instruction")
        if not verdict.correct:
            return Rejected(
                "wrong reply", f"it gives {verdict.answer!r}, and the reference is {problem.answer!r}"
            )
        return target

    def _write(self, done: Sequence[tuple[Problem, str | Rejected]], out: Path) -> dict[str, Any]:
        prompt = prompt_for(self.method, self.verifier)
        kept, rejected = [], []
        for problem, outcome in done:
            fields = problem_fields(problem)
            if isinstance(outcome, Rejected):
                rejected.append(
                    fields | {"trace": problem.trace, "reason": outcome.reason, "detail": outcome.detail}
                )
            else:
                kept.append(
                    fields
                    | {"messages": [*prompt.messages(problem), {"role": "assistant", "content": outcome}]}
                )
        write_jsonl(rejected_path(out), rejected)
        write_jsonl(out, kept)
        return {"kept": len(kept), "rejected": dict(Counter(row["reason"] for row in rejected).most_common())}


def _within_budget(results: Iterator[Result], stops: list[BudgetSpent]) -> Iterator[Result]:
    try:
        yield from results
    except BudgetSpent as stop:
        stops.append(stop)
