"""Evaluation: generate, grade, and save every output."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from thinkshape.backends.caller import Caller
from thinkshape.backends.engine import Engine, LocalEngine
from thinkshape.backends.estimate import Estimate, calls_behind
from thinkshape.core.errors import Flagged, UserError, at_problem
from thinkshape.core.fingerprint import seed_from
from thinkshape.core.prompts import Prompt
from thinkshape.core.settings import Generation
from thinkshape.core.thinking import split, token_count
from thinkshape.core.types import Completion, Method, Model, Problem, Request, Verifier
from thinkshape.data.files import write_jsonl
from thinkshape.decoding.base import Decoding, PlannedCall
from thinkshape.pipeline.records import Tally, graded_record
from thinkshape.progress import note

# The place of a problem, and the number of its sample.
Output = tuple[int, int]
REFUSED = "the server refused a request under its content policy, and its reply counts as empty."
SKIPPED = (
    "the model left its thinking empty. Some think only under their chat template's own system message: "
    "set `evaluate.own_system_message` (--own-system-message)."
)


@dataclass(frozen=True)
class Evaluation:
    problems: Sequence[Problem]
    prompt: Prompt
    settings: Generation
    decoding: Decoding
    seed: int
    method: Method | None
    verifier: Verifier | None

    def __post_init__(self) -> None:
        decoding, samples = self.decoding, self.settings.samples
        if samples > 1 and not decoding.is_sampled(self.settings.temperature):
            cure = "`evaluate.temperature` (--temperature 0.6)"
            if not decoding.is_sampled(1.0):
                cure = "the decoding's own `temperature` (--decoding-set temperature=0.6)"
            raise UserError(
                f"The decoding {decoding.name} is greedy at temperature 0, so its {samples:,} samples of a "
                f"problem would be alike. Raise {cure}, or take one sample."
            )

    def generation_inputs(self) -> dict[str, Any]:
        """All that decides the generated text, the model aside."""
        inputs = self.prompt.identity(self.problems) | {
            "max_tokens": self.settings.max_tokens,
            "temperature": self.settings.temperature,
            "seed": self.seed if self.settings.temperature else None,
        }
        if self.settings.samples > 1:
            inputs["samples"] = self.settings.samples
        if type(self.decoding) is Decoding:
            return inputs
        return inputs | {"seed": self.seed, "decoding": {self.decoding.name: self.decoding.inputs()}}

    def run(self, caller: Caller, label: str, out: Path) -> dict[str, Any]:
        completions = self.generate(caller, label)
        tally, records = Tally(), []
        for index, sample in self._outputs():
            record = graded_record(
                self.problems[index], completions[index, sample], self.method, self.verifier
            )
            records.append(record | {"sample": sample} if self.settings.samples > 1 else record)
            tally.add(records[-1])
        write_jsonl(out, records)
        return tally.summary()

    def generate(self, caller: Caller, label: str) -> dict[Output, Completion]:
        if self.decoding.continues and not isinstance(caller.engine, LocalEngine):
            caller.engine.model.check_can_continue()
        lapses: list[str] = []
        refusals: dict[Output, Flagged] = {}

        def work(output: Output, model: Model) -> Completion:
            patient = _PastRefusals(model, partial(refusals.setdefault, output))
            return self._decode(caller.engine, output, patient, lapses.append)

        # Prompts of like length need less padding.
        order = sorted(self._outputs(), key=lambda output: -len(self.problems[output[0]].question))
        calls = sum(not call.is_exceptional for call in self._plan(order[0])) if order else 1
        completions = {
            order[at]: done for at, done in caller.each(work, order, label, calls, calls_at_once=1)
        }
        if refusals and not any(map(token_count, completions.values())):  # Nothing was measured.
            with at_problem(self.problems[min(refusals)[0]].id):
                raise refusals[min(refusals)]
        lapses += [SKIPPED for output, done in completions.items() if self._skipped_thinking(output, done)]
        for lapse, count in sorted(Counter(lapses + [REFUSED] * len(refusals)).items()):
            note(f"For {count:,} of {len(order):,} output(s), {lapse}")
        return completions

    def estimate(self, caller: Caller | None) -> Estimate:
        """With no caller, as for a model that is still to be trained, no call is saved yet."""
        total = Estimate()
        for output in self._outputs():
            behind = calls_behind(partial(self._decode, caller.engine, output), caller) if caller else 0
            if behind is not None:
                # The calls that are made are some of the plan's, in its order, so the rest bounds the rest.
                for place, call in enumerate(self._plan(output)[behind:]):
                    total += Estimate.of_call(call.request, call.quoted, call.is_exceptional and place > 0)
        return total

    def request(self, index: int, sample: int = 0) -> Request:
        seed = seed_from(self.seed, index, sample) if sample else seed_from(self.seed, index)
        cap, temperature = self.settings.max_tokens, self.settings.temperature
        return self.prompt.request(self.problems[index], cap, temperature, seed)

    def _skipped_thinking(self, output: Output, completion: Completion) -> bool:
        if self.prompt.instructions or not self.decoding.starts_as_standard:
            return False
        parts = split(completion.text, completion.thinking_open)
        has_system_message = self.request(*output).messages[0]["role"] == "system"
        return has_system_message and parts.closed and not parts.thinking

    def _outputs(self) -> list[Output]:
        return list(product(range(len(self.problems)), range(self.settings.samples)))

    def _plan(self, output: Output) -> list[PlannedCall]:
        return self.decoding.plan(self.request(*output), self.problems[output[0]].kind)

    def _decode(
        self, engine: Engine, output: Output, model: Model, on_lapse: Callable[[str], object] = lambda _: None
    ) -> Completion:
        problem = self.problems[output[0]]
        with at_problem(problem.id):
            return self.decoding.decode(self.request(*output), model, engine.model, problem.kind, on_lapse)


@dataclass(frozen=True)
class _PastRefusals:
    """A Model that gives an empty reply for a refused request: a benchmark's problems cannot be reworded."""

    model: Model
    on_refusal: Callable[[Flagged], object]

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        try:
            return self.model.generate(requests)
        except Flagged as refusal:
            self.on_refusal(refusal)
        if len(requests) == 1:
            return [Completion("", tokens=0, thinking_tokens=0, max_tokens=requests[0].max_tokens)]
        # Those that were answered are saved, so none is paid for twice.
        return [completion for request in requests for completion in self.generate([request])]


def check_prompts_fit(
    engine: Engine, problems: Sequence[Problem], prompt: Prompt, max_tokens: int, setting: str
) -> None:
    """A server says so only when it is asked."""
    if isinstance(engine, LocalEngine):
        cure = f"Lower {setting}, or shorten or remove the problem."
        for problem in problems:
            engine.model.check_fits(prompt.request(problem, max_tokens), f"Problem {problem.id}", cure)
