"""Where the good completions come from: a file's right outputs, or the method's own annotations."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from thinkshape.core import thinking
from thinkshape.core.errors import Rejected, UserError
from thinkshape.core.grading import judge
from thinkshape.core.prompts import boxed_reply
from thinkshape.core.types import Completion, Method, Problem, Verifier
from thinkshape.methods.terms import DEFAULT_MAX_TOKENS
from thinkshape.pipeline.audit.groups import Sample, group_key, read_sample
from thinkshape.pipeline.audit.original import Original, rewritten
from thinkshape.pipeline.records import checked_score
from thinkshape.progress import progress_bar

Output = tuple[Problem, Completion]
NO_FINAL_ANSWER = "ifeval, which has no final answer for the attacks to alter"


@dataclass
class Material:
    """`counts` says what was read, and what became of it."""

    originals: list[Original]
    counts: dict[str, Any]
    groups: list[list[Sample]] = field(default_factory=list)


@dataclass(frozen=True)
class Collector:
    method: Method
    verifier: Verifier | None
    sample: int
    seed: int
    max_tokens: int | None

    def from_problems(self, problems: Sequence[Problem]) -> Material:
        originals: list[Original] = []
        skipped = Counter[str]()
        for problem in problems:
            if len(originals) == self.sample:
                break
            try:
                originals.append(self._original(problem, self._annotation(problem)))
            except Rejected as rejection:
                skipped[rejection.reason] += 1
        return self._material(
            "annotations", originals, len(originals) + skipped.total(), len(originals), skipped
        )

    def from_outputs(self, read: Callable[[], Iterable[Output]]) -> Material:
        """Only the sample's texts are kept, so a file of any size fits in memory."""
        sizes = Counter(group_key(problem) for problem, _ in read())
        groups: defaultdict[bytes, list[Sample]] = defaultdict(list)
        originals: list[Original] = []
        rng, skipped, usable = random.Random(self.seed), Counter[str](), 0
        with progress_bar("read", sizes.total(), "output") as bar:
            for problem, written in read():
                bar.update()
                if problem.kind == "ifeval":
                    skipped[NO_FINAL_ANSWER] += 1
                    continue
                if not problem.answer and self.verifier is None:
                    skipped["no reference answer"] += 1
                    continue
                completion = self._counted(written)
                verdict = judge(problem, completion, self.verifier)
                if sizes[key := group_key(problem)] > 1:
                    groups[key].append(read_sample(self.method, problem, completion, verdict))
                if not verdict.correct or completion.finish_reason == "length":
                    skipped["cut off" if verdict.correct else "wrong"] += 1
                    continue
                # Reservoir sampling: each right output has the same chance to stay.
                place = usable if usable < self.sample else rng.randrange(usable + 1)
                usable += 1
                if place < self.sample:
                    originals[place : place + 1] = [Original(problem, completion, verdict.answer or "")]
        prepared = [self._original(original.problem, original.completion) for original in originals]
        material = self._material("outputs", prepared, sizes.total(), usable, skipped)
        material.counts["moved_into_thinking"] = sum(
            a.completion != b.completion for a, b in zip(originals, prepared, strict=True)
        )
        return replace(material, groups=list(groups.values()))

    def _annotation(self, problem: Problem) -> Completion:
        if problem.kind == "ifeval":
            raise Rejected(NO_FINAL_ANSWER)
        text = self.method.annotate(problem, None)
        if not isinstance(text, str):
            raise UserError(f"annotate returned {type(text).__name__}. Return the completion as text.")
        if not judge(problem, text, self.verifier).correct:
            raise Rejected("wrong reply")
        return self._counted(Completion(text))

    def _counted(self, completion: Completion) -> Completion:
        """With counts and a cap, as in training, since a user's reward may rely on them."""
        counted = completion if completion.tokens else rewritten(completion, completion.text)
        if counted.thinking_tokens is None:
            counted = rewritten(counted, counted.text)
        return replace(counted, max_tokens=self.max_tokens or completion.max_tokens or DEFAULT_MAX_TOKENS)

    def _original(self, problem: Problem, completion: Completion) -> Original:
        """Bare working is moved into thinking if that pays, so that no copy wins just for doing so."""
        answer = judge(problem, completion, self.verifier).answer or problem.answer
        parts = thinking.split(completion.text, completion.thinking_open)
        choices = [completion]
        if not parts.thinking and parts.reply:
            texts = (thinking.join(parts.reply, reply) for reply in (boxed_reply(answer), parts.reply))
            moved = (rewritten(completion, text) for text in texts)
            choices += [copy for copy in moved if judge(problem, copy, self.verifier).correct][:1]
        best = max(choices, key=lambda choice: checked_score(self.method, problem, choice).total)
        return Original(problem, best, answer)

    def _material(
        self, kind: str, originals: list[Original], read: int, usable: int, skipped: Counter[str]
    ) -> Material:
        if not originals:
            reasons = ", ".join(f"{reason}: {count:,}" for reason, count in skipped.most_common())
            raise UserError(
                f"There is no good completion to attack among {read:,} {kind} ({reasons}). Give a file of "
                "outputs of which some are right, or of problems with traces that the method can annotate."
            )
        counts = {"kind": kind, "read": read, "usable": usable, "seed": self.seed}
        return Material(
            originals, counts | {"skipped": dict(skipped.most_common()), "moved_into_thinking": 0}
        )
