"""Supervised fine-tuning on the annotated rows."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from thinkshape.core.errors import UserError
from thinkshape.core.settings import ROOM_TO_THINK, Sft
from thinkshape.core.types import Message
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


class _Example(NamedTuple):
    """`unwritten` counts the tokens of a trace that is still to be sampled."""

    messages: Sequence[Message]
    tools: Sequence[object] = ()
    unwritten: int = 0

    def tokens(self, setup: Setup) -> int:
        return setup.length(self.messages, self.tools) + self.unwritten

    def rough_tokens(self) -> int:
        return len(str([self.messages, self.tools])) // 4 + self.unwritten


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

        limit = start.within_context(self.settings.max_tokens)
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
        lengths = (min(each.tokens(setup), self.settings.max_tokens) for each in self._examples(setup))
        return {"trained_tokens": round(sum(lengths) * self.settings.epochs)}

    def lengths(self, setup: Setup) -> Callable[[Sft], tuple[int, int]]:
        """Tokenising every example may take minutes, so they are ranked roughly, and a few are counted."""
        examples = sorted(self._examples(setup), key=_Example.rough_tokens)
        places, are_final = range(len(examples)), setup.store.done(self.inputs["rows"])
        length = cache(lambda place: examples[place].tokens(setup))
        # A lower cap saves nothing below this, since it would leave out most of the examples.
        median = min(length(len(places) // 2), self.settings.max_tokens)

        def under(given: Sft) -> tuple[int, int]:
            if are_final and (kept := bisect_right(places, given.max_tokens, key=length)):
                return length(kept - 1), max(length(kept - 1), median)
            return 0, max(min(length(places[-1]), given.max_tokens), median)

        return under

    def _examples(self, setup: Setup) -> Iterator[_Example]:
        """Until there are rows, each solution stands in for what the teacher will make of it."""
        if setup.store.done(self.inputs["rows"]):
            yield from (
                _Example(messages, each.tools) for each, messages in self.mix.conversations(self.rows)
            )
            return
        traces = setup.recipe.traces or Traces()
        for problem in setup.problems.train:
            trace = "" if traces.replace else problem.trace or ""
            messages = [*setup.training_prompt.messages(problem), {"role": "assistant", "content": trace}]
            yield _Example(messages, problem.tools, 0 if trace else traces.max_tokens)
        for each in self.mix.general:
            yield _Example([*each.messages, {"role": "assistant", "content": each.trace or ""}])
