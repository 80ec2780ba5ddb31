"""Supervised fine-tuning on the annotated rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from thinkshape.core.errors import UserError
from thinkshape.core.settings import ROOM_TO_THINK, Sft
from thinkshape.methods import Method
from thinkshape.runs.recipe import Traces
from thinkshape.stages.annotate import ROWS, AnnotateStage
from thinkshape.stages.base import Needs
from thinkshape.stages.mix import Mix
from thinkshape.stages.setup import Setup
from thinkshape.stages.training import TrainingStage
from thinkshape.tasks.base import Verifier

if TYPE_CHECKING:
    from thinkshape.models.checkpoint import Checkpoint


@dataclass(frozen=True, kw_only=True)
class SftStage(TrainingStage):
    kind = "sft"
    step_size_key = "sft.batch_size"

    settings: Sft
    rows: Path
    mix: Mix

    @classmethod
    def plan(cls, setup: Setup, settings: Sft, annotated: AnnotateStage) -> Self:
        mix, rows = Mix.of(setup, settings), setup.store.folder(annotated.name) / ROWS
        inputs = {"rows": annotated.name} | mix.identity()
        return cls._planned(setup, settings, inputs, ROOM_TO_THINK, rows=rows, mix=mix)

    def train(
        self, start: "Checkpoint", method: Method, verifier: Verifier | None, folder: Path
    ) -> dict[str, Any]:
        from thinkshape.training.trainer import encode_example, sft_trainer, train_and_save

        limit = min(self.settings.max_tokens, start.context_length or self.settings.max_tokens)
        examples, overlong = [], {}
        for problem, messages in self.mix.conversations(self.rows):
            example = encode_example(start.chat, messages, problem.tools)
            if (length := len(example["input_ids"])) > limit:
                overlong[problem.id] = length
            else:
                examples.append(example)
        if overlong and (self.settings.overlong == "stop" or not examples):
            longest = max(overlong, key=overlong.__getitem__)
            fits_model = overlong[longest] <= (start.context_length or overlong[longest])
            cure = "Raise `sft.max_tokens`" if fits_model else "That is more than the model reads: shorten it"
            raise UserError(
                f"{len(overlong):,} training example(s) pass the limit of {limit:,} tokens, and cutting "
                f"would lose their answers. The longest, problem {longest}, has {overlong[longest]:,}. {cure}"
                + (", or set `sft.overlong: drop` to leave them out." if examples else ".")
            )
        trainer = sft_trainer(start, examples, self.settings, folder, self.seed)
        trained = train_and_save(trainer, self.settings, start, folder, self._validator(verifier))
        tokens = sum(len(example["input_ids"]) for example in examples)
        return {"examples": len(examples), "tokens": tokens, **trained, "dropped_overlong": list(overlong)}

    def needs(self, setup: Setup) -> Needs:
        lengths = (min(length, self.settings.max_tokens) for length in self._lengths(setup))
        return {"trained_tokens": round(sum(lengths) * self.settings.epochs)}

    def lengths(self, setup: Setup) -> Callable[[Sft], tuple[int, int]]:
        lengths = set(self._lengths(setup))
        if not setup.store.done(self.inputs["rows"]):
            return lambda given: (0, min(max(lengths), given.max_tokens))
        # A cap that drops every row is no cure.
        return lambda given: (
            kept := max((each for each in lengths if each <= given.max_tokens), default=max(lengths)),
            kept,
        )

    def _lengths(self, setup: Setup) -> Iterator[int]:
        """Until there are rows, each solution stands in for what the teacher will make of it."""
        if setup.store.done(self.inputs["rows"]):
            rows = self.mix.conversations(self.rows)
            yield from (setup.length(messages, problem.tools) for problem, messages in rows)
            return
        traces = setup.recipe.traces or Traces()
        for problem in setup.problems.train:
            trace = None if traces.replace else problem.trace
            written = setup.count_tokens(trace) if trace else traces.max_tokens
            yield setup.length(setup.training_prompt.messages(problem), problem.tools) + written
        yield from (
            setup.length(each.messages) + setup.count_tokens(each.trace or "") for each in self.mix.general
        )
