"""One side of a comparison: a file of outputs, reduced to a few numbers for each problem."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from thinkshape.core import thinking
from thinkshape.core.errors import UserError
from thinkshape.core.types import Completion, Method, Problem, Verifier
from thinkshape.data.outputs import SavedOutput, read_saved_outputs
from thinkshape.pipeline.compare.causes import cause_of
from thinkshape.pipeline.records import graded_record


@dataclass(slots=True)
class Outcome:
    """All samples of one problem. `question` has its spacing evened out; `causes` are of the wrong ones."""

    id: str
    question: str
    answer: str
    tokens: int
    prompt_tokens: int | None
    causes: list[str]
    samples: int = 1

    @property
    def share(self) -> float:
        return (self.samples - len(self.causes)) / self.samples

    @property
    def mean_tokens(self) -> float:
        return self.tokens / self.samples

    def absorb(self, other: "Outcome") -> None:
        self.samples += other.samples
        self.tokens += other.tokens
        prompts = self.prompt_tokens, other.prompt_tokens
        self.prompt_tokens = None if prompts[0] is None or prompts[1] is None else prompts[0] + prompts[1]
        self.causes += other.causes


@dataclass(frozen=True)
class Side:
    name: str
    outcomes: list[Outcome]
    estimated: bool
    ungraded: int


@dataclass(frozen=True)
class Reading:
    """How files of outputs are read and graded. `options` are those of `read_saved_outputs`."""

    method: Method | None = None
    verifier: Verifier | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def side(self, path: Path) -> Side:
        outcomes = []
        example_ids: dict[bool, str] = {}
        ungraded = 0
        for output in read_saved_outputs(path, **self.options):
            problem, completion = output.problem, output.completion
            result = self._result(output)
            if result["correct"] is None:
                ungraded += 1
                continue
            example_ids.setdefault(completion.tokens is None, problem.id)
            outcomes.append(
                Outcome(
                    problem.id,
                    sys.intern(" ".join(problem.question.split())),
                    problem.answer,
                    thinking.token_count(completion) + completion.discarded_tokens,
                    completion.prompt_tokens,
                    [] if result["correct"] else [_cause(problem, completion, result)],
                )
            )
        if not outcomes:
            raise UserError(
                f"No output in {path} has a reference answer or a verdict. "
                "Name the column with --column answer=NAME."
            )
        if len(example_ids) > 1:
            raise UserError(
                f"In {path}, problem {example_ids[False]} has a token count and problem {example_ids[True]} "
                "has none. Add the counts, or pass --column tokens= to estimate them all."
            )
        return Side(str(path), _by_problem(outcomes), True in example_ids, ungraded)

    def _result(self, output: SavedOutput) -> Mapping[str, Any]:
        """Our own verdict stands, as a verifier may have given it. Another's is the last resort."""
        saved = output.result
        is_ours = "given" in saved and not (self.method or self.verifier)
        if not output.has_text or (is_ours and saved["correct"] is not None):
            return saved
        record = graded_record(output.problem, output.completion, self.method, self.verifier)
        return saved if record["correct"] is None else record


def _by_problem(samples: list[Outcome]) -> list[Outcome]:
    """Samples of one problem may each have an id of their own, and must not count as several problems.

    A question that every row has tells nothing apart: it is an instruction, or a placeholder.
    """
    by_id = len({sample.question for sample in samples}) == 1
    problems: dict[tuple[str, str], Outcome] = {}
    for sample in samples:
        key = ("", sample.id) if by_id or not sample.question else (sample.question, sample.answer)
        if problems.setdefault(key, sample) is not sample:
            problems[key].absorb(sample)
    return list(problems.values())


def _cause(problem: Problem, completion: Completion, result: Mapping[str, Any]) -> str:
    if problem.kind == "ifeval" and completion.text:
        has_answer = bool(thinking.split(completion.text, completion.thinking_open).reply)
    else:
        has_answer = result.get("given", "unknown") not in (None, "")
    metrics = result.get("metrics")
    return cause_of(completion, has_answer, metrics if isinstance(metrics, dict) else {})
