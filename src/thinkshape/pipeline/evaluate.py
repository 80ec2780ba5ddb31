"""Evaluation: generate, grade, and save every output."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from thinkshape.backends.caller import Caller
from thinkshape.backends.engine import Engine, LocalEngine
from thinkshape.backends.estimate import Estimate, next_requests
from thinkshape.core.errors import at_problem
from thinkshape.core.fingerprint import seed_from
from thinkshape.core.prompts import Prompt
from thinkshape.core.settings import Generation
from thinkshape.core.types import Completion, Method, Model, Problem, Request, Verifier
from thinkshape.data.files import write_jsonl
from thinkshape.decoding.base import Decoding
from thinkshape.pipeline.records import Tally, graded_record


@dataclass(frozen=True)
class Evaluation:
    problems: Sequence[Problem]
    prompt: Prompt
    settings: Generation
    decoding: Decoding
    seed: int
    method: Method | None
    verifier: Verifier | None

    def generation_inputs(self) -> dict[str, Any]:
        """All that decides the generated text, the model aside."""
        inputs = self.prompt.identity(self.problems) | {
            "max_tokens": self.settings.max_tokens,
            "temperature": self.settings.temperature,
            "seed": self.seed if self.settings.temperature else None,
        }
        if type(self.decoding) is Decoding:
            return inputs
        return inputs | {"seed": self.seed, "decoding": {self.decoding.name: self.decoding.model_dump()}}

    def run(self, caller: Caller, label: str, out: Path) -> dict[str, Any]:
        if self.decoding.continues and not isinstance(caller.engine, LocalEngine):
            caller.engine.model.check_can_continue()
        # Prompts of like length need less padding.
        order = sorted(range(len(self.problems)), key=lambda index: -len(self.problems[index].question))
        finished = caller.each(partial(self.decode, caller.engine), order, label)
        completions = {order[place]: completion for place, completion in finished}
        tally, records = Tally(), []
        for index, problem in enumerate(self.problems):
            records.append(graded_record(problem, completions[index], self.method, self.verifier))
            tally.add(records[-1])
        write_jsonl(out, records)
        return tally.summary()

    def estimate(self, caller: Caller | None) -> Estimate:
        """With no caller, as for a model that is still to be trained, no call is saved yet."""
        requests = [self.request(index) for index in range(len(self.problems))]
        if caller:
            requests = [
                request
                for index in range(len(self.problems))
                for request in next_requests(partial(self.decode, caller.engine, index), caller)
            ]
        return Estimate.of(requests, tries=self.decoding.max_calls)

    def decode(self, engine: Engine, index: int, model: Model) -> Completion:
        with at_problem(self.problems[index].id):
            return self.decoding.decode(self.request(index), model, engine.model)

    def request(self, index: int) -> Request:
        cap, temperature = self.settings.max_tokens, self.settings.temperature
        return self.prompt.request(self.problems[index], cap, temperature, seed_from(self.seed, index))


def check_prompts_fit(
    engine: Engine, problems: Sequence[Problem], prompt: Prompt, max_tokens: int, setting: str
) -> None:
    """A server says so only when it is asked."""
    if isinstance(engine, LocalEngine):
        cure = f"Lower {setting}, or shorten or remove the problem."
        for problem in problems:
            engine.model.check_fits(prompt.request(problem, max_tokens), f"Problem {problem.id}", cure)
