"""What a stage is. Its name is a hash of all that decides its output, so resuming, caching and sharing
stages between variants are one mechanism."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar, Self

from thinkshape.core.errors import UserError
from thinkshape.core.fingerprint import fingerprint
from thinkshape.core.settings import Hardware
from thinkshape.models.caller import Estimate
from thinkshape.models.card import ENOUGH, KEPT, ROUNDING
from thinkshape.models.engines import Engine, LocalEngine
from thinkshape.models.judge import Judge
from thinkshape.runs.manifest import SUMMARIES, Summary
from thinkshape.runs.migrations import with_old_defaults
from thinkshape.runs.recipe import BASE, Recipe
from thinkshape.runs.store import Done, Store
from thinkshape.stages.setup import Setup
from thinkshape.tasks.base import Problem
from thinkshape.tasks.prompts import Prompt, transcript

if TYPE_CHECKING:
    from thinkshape.models.machine import Machine
    from thinkshape.training.memory import Memory, Place, Weights

Needs = dict[str, int]
# It takes the recipe, so that it can be asked again about a change to it.
MemoryEstimate = Callable[[Recipe, "Machine"], "Memory"]


@dataclass(frozen=True, kw_only=True)
class Stage(ABC):
    """Plain data. Models, the method and the run folder are in the Setup that its functions are given.

    Each kind has a class method `plan`, which makes it from a recipe and refuses what cannot work.
    `inputs` hold contents and settings, never paths, so that a moved run still resumes. `revisions` are
    those of the grader and the reward, where the stage rests on them. `older` lists what an earlier
    release did otherwise, if its work stands in for today's.
    """

    kind: ClassVar[str]

    inputs: Mapping[str, Any]
    revisions: Mapping[str, int] = field(default_factory=dict)
    older: tuple[str, ...] = ()

    @abstractmethod
    def run(self, setup: Setup, folder: Path) -> Summary:
        """Do the work, or go on with it."""

    def memory(self, setup: Setup) -> Iterable[MemoryEstimate]:
        """One for each model that it loads in turn."""
        return ()

    def check_machine(self, recipe: Recipe, machine: "Machine") -> None:
        """For a stage that loads a model. Refuse a machine that lacks what it asks for."""
        machine.check(recipe.hardware or Hardware())

    def estimate(self, setup: Setup) -> Estimate | None:
        """What its calls to models will take, if it makes any."""
        return None

    def replies(self, setup: Setup) -> int:
        """How many it may grade."""
        return 0

    def needs(self, setup: Setup) -> Needs:
        """For a dry run: `trained_tokens`, if it trains."""
        return {}

    def is_whole(self, store: Store) -> bool:
        """Whether the files that it finished with are still there."""
        return True

    def refresh(self, setup: Setup) -> bool:
        """Bring finished work up to date, where that costs no call. True if there was need."""
        return False

    @cached_property
    def name(self) -> str:
        later = {part: revision for part, revision in self.revisions.items() if revision > 1}
        named = {**self.inputs, "revisions": later} if later else self.inputs
        return f"{self.kind}-{fingerprint(named)[:10]}"

    @property
    def label(self) -> str:
        return self.kind

    @property
    def outdated(self) -> str | None:
        if not (made_under := " and ".join(self.older)):
            return None
        return f"The {self.kind} stage was made under {made_under}. --retrain makes it again."

    def summary(self, store: Store) -> Summary | None:
        """None unless the stage is finished and whole."""
        done = store.done(self.name)
        return SUMMARIES[self.kind](**done.summary) if done and self.is_whole(store) else None

    def complete(self, setup: Setup) -> Summary:
        folder, started = setup.store.folder(self.name), monotonic()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            summary = self.run(setup, folder)
        except RuntimeError as error:
            if "torch" not in sys.modules or not isinstance(error, sys.modules["torch"].OutOfMemoryError):
                raise
            raise UserError(
                f"{self.label} ran out of GPU memory. Free the GPU of other programs, or lower "
                f"`micro_batch_size` or the cap on tokens. Running this again resumes. (torch says: {error})"
            ) from error
        setup.store.finish(self.name, self.inputs, self.revisions, summary.as_json(), monotonic() - started)
        return summary

    def or_outdated(self, setup: Setup) -> Self:
        """Training costs too much to be repeated unasked. So unless today's stage has begun, a finished one
        stands in for it if it is what an earlier release made of this recipe."""
        store = setup.store
        if setup.shared.retrain or store.folder(self.name).exists():
            return self
        made = {name: self._as_made(done, setup) for name, done in store.finished(self.kind).items()}
        found = [stage for name, stage in made.items() if stage.name == name]
        whole = [stage for stage in found if stage.is_whole(store)]
        starts = [done.inputs.get("model") for done in store.finished("grpo").values()]
        if not whole and (lost := [stage.name for stage in found if stage.name in starts]):
            raise UserError(
                f"{store.folder(lost[0])} has lost its weights, from which an earlier release trained GRPO. "
                "Restore its model/, or pass --retrain to train both stages again."
            )
        return min(whole, key=lambda stage: (-sum(stage.revisions.values()), len(stage.older)), default=self)

    def _as_made(self, done: Done, setup: Setup) -> Self:
        revisions = done.revisions(self.revisions)
        older = [
            f"revision {revisions[part]} of the {part} (today's is {revision})"
            for part, revision in self.revisions.items()
            if revisions[part] != revision
        ]
        inputs, defaults = with_old_defaults(
            self.kind, self.inputs, done.inputs, setup.as_written, done.recipe_revision
        )
        return replace(self, inputs=inputs, revisions=revisions, older=(*older, *defaults))


def generation_memory(
    setup: Setup,
    model: str | Engine,
    problems: Sequence[Problem],
    prompt: Prompt,
    section: str,
    cap: int,
    sequences: int,
    beside: Iterable[Engine] = (),
    vllm: bool = True,
) -> Iterator[MemoryEstimate]:
    """`model` is one of the run's by name, or another. The recipe's `section` may set its `max_tokens` and
    `precision`. The models `beside` it are called too, and only vLLM lets them take turns. Without
    `vllm`, the stage never uses that."""
    if not (loaded := [each for each in (weights_of(setup, one) for one in (model, *beside)) if each]):
        return
    from thinkshape.training import memory

    asked = longest_prompt(setup, problems, prompt) if problems else 0

    def estimate(weights: "Weights", recipe: Recipe, machine: "Machine") -> "Memory":
        recipe = recipe if vllm else recipe.model_copy(update={"hardware": Hardware(vllm=False)})
        own, take_turns = getattr(recipe, section), machine.uses_vllm(recipe.hardware or Hardware())
        others = [each for each in loaded if each is not weights and not take_turns]
        longest = weights.checkpoint.within_context(asked + (getattr(own, "max_tokens", None) or cap))
        place = place_of(setup, recipe, machine, getattr(own, "precision", None), others)
        return memory.generation_memory(weights, place, sequences, memory.Lengths(asked, longest))

    yield from (partial(estimate, weights) for weights in loaded)


def weights_of(setup: Setup, model: str | Engine) -> "Weights | None":
    """None for a served model. A trained one has the shapes of the base model."""
    if not isinstance(engine := setup.base if isinstance(model, str) else model, LocalEngine):
        return None
    from thinkshape.training.memory import Weights

    checkpoint = engine.model.checkpoint
    if not isinstance(model, str) or model == BASE:
        return Weights(checkpoint, checkpoint.rounds_well)
    if not (folder := setup.weights(model)):
        return Weights(checkpoint, None)
    measured = folder / ROUNDING
    return Weights(checkpoint, measured.exists() and json.loads(measured.read_bytes())[KEPT] >= ENOUGH)


def place_of(
    setup: Setup,
    recipe: Recipe,
    machine: "Machine",
    precision: str | None = None,
    beside: Sequence["Weights"] = (),
) -> "Place":
    """A local judge stays loaded through all stages."""
    from thinkshape.training.memory import Place

    judge = weights_of(setup, setup.verifier._engine) if isinstance(setup.verifier, Judge) else None
    loaded = [*beside, judge] if judge else beside
    return Place(machine, recipe.hardware or Hardware(), precision or recipe.precision, loaded)


def longest_prompt(setup: Setup, problems: Sequence[Problem], prompt: Prompt) -> int:
    """Found by its characters, since counting every prompt's tokens takes long."""
    longest = max(problems, key=lambda problem: len(transcript(problem)) + len(str(problem.tools)))
    return setup.length(prompt.messages(longest), longest.tools)
