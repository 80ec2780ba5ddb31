"""Whether stages fit a machine, and which change to the recipe makes them fit."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

from thinkshape.core.errors import UserError
from thinkshape.core.settings import Hardware
from thinkshape.progress import note
from thinkshape.runs.loading import load_recipe, variant_recipes
from thinkshape.runs.recipe import Recipe
from thinkshape.stages.plan import Plan, Step
from thinkshape.stages.training import TrainingStage

if TYPE_CHECKING:
    from thinkshape.models.machine import Machine
    from thinkshape.training.memory import Memory

Changes = dict[str, Any]
Sizes = dict[str, "Memory"]

_TRAININGS = ("sft", "grpo")
# The key that switches off a kind of stage that a run can do without.
_SWITCHES = {"general": "general_check", "attention": "attention"}
_CAPS = (16_384, 8192, 4096, 2048, 1024)
_PAST_IT = "If the estimate is too high, --set hardware.check_memory=false runs it anyway."


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def check_gpus(gpus: int | None, gpu_memory: float | None, dry_run: bool) -> None:
    if gpus is None and gpu_memory is None:
        return
    if not dry_run:
        raise UserError(
            "--gpus and --gpu-memory are for --dry-run. A run uses the GPUs in `hardware.processes`."
        )
    if gpu_memory is None or not 0 < gpu_memory < 10_000:
        raise UserError("Give the memory of one GPU in GB, such as --gpu-memory 24.")
    if gpus is not None and not 0 < gpus <= 64:
        raise UserError(f"--gpus is {gpus}. Give the number of GPUs in one machine, from 1 to 64.")


class Fit:
    """The steps that load a model, on this machine, or on `gpus` of `gpu_memory` GB each."""

    def __init__(
        self, plan: Plan, steps: Sequence[Step], gpus: int | None = None, gpu_memory: float | None = None
    ) -> None:
        self._plan, self._gpus, self._gpu_memory = plan, gpus, gpu_memory
        self._estimates = {step.label: list(step.stage.memory(step.setup)) for step in steps}
        self._steps = [step for step in steps if self._estimates[step.label]]
        sizes = self._estimate({})
        self._steps = [step for step in self._steps if sizes[step.label].may_fit or not _is_all_saved(step)]
        self._sizes = {step.label: sizes[step.label] for step in self._steps}

    def needs(self) -> dict[str, dict[str, int]]:
        return {
            label: {"memory": size.most, "memory_here": size.limit} for label, size in self._sizes.items()
        }

    def refuse(self) -> None:
        """What cannot work here."""
        if faults := self._faults({}):
            raise UserError(faults[0])
        if any(
            setup.hardware.check_memory and not self._sizes[label].may_fit for label, _, setup in self._steps
        ):
            raise UserError("\n".join([*self._misfits(), _PAST_IT]))

    def warn(self) -> None:
        """Of all that may not work, or will not be as the recipe says."""
        warnings = [*self._faults({}), *self._idle_strategies()]
        ram = max((size.ram for size in self._sizes.values()), default=0)
        if ram and ram > self._machine.ram:
            has = gigabytes(self._machine.ram)
            warnings.append(f"Training and saving take about {gigabytes(ram)} of RAM, and there are {has}.")
        for warning in dict.fromkeys([*warnings, "\n".join(self._misfits())]):
            if warning:
                note(f"Warning: {warning}")

    @cached_property
    def _machine(self) -> "Machine":
        from thinkshape.models.machine import Machine

        if self._gpu_memory is None:
            return Machine.here()
        return Machine(self._gpus or 1, int(self._gpu_memory * 1e9))

    def _recipes(self, changes: Changes) -> Iterator[tuple[Step, Recipe]]:
        """Each step with its variant's recipe, as --set would change that."""
        recipes = {setup: setup.as_written for setup in self._plan.setups.values()}
        if changes:
            changed = load_recipe(self._plan.shared.recipe.model_dump(exclude_none=True), changes)
            recipes = dict(zip(recipes, variant_recipes(changed).values(), strict=True))
        switched_off = {kind for kind, key in _SWITCHES.items() if key in changes}
        return ((step, recipes[step.setup]) for step in self._steps if step.stage.kind not in switched_off)

    def _estimate(self, changes: Changes) -> Sizes:
        sizes = {}
        for step, recipe in self._recipes(changes):
            parts = [estimate(recipe, self._machine) for estimate in self._estimates[step.label]]
            sizes[step.label] = type(parts[0])(*map(max, zip(*parts, strict=True)))
        return sizes

    def _faults(self, changes: Changes) -> list[str]:
        faults = []
        for step, recipe in self._recipes(changes):
            try:
                step.stage.check_machine(recipe, self._machine)
            except UserError as error:
                faults.append(str(error))
        return faults

    def _idle_strategies(self) -> Iterator[str]:
        for _, stage, setup in self._steps:
            is_asked = isinstance(stage, TrainingStage) and setup.hardware.strategy != "ddp"
            if is_asked and self._machine.processes(setup.hardware) == 1:
                cure = " Set `hardware.processes: all`." * (self._machine.gpus > 1)
                yield (
                    f"`hardware.strategy: {setup.hardware.strategy}` is not applied, since there is one "
                    f"process. It holds the whole model.{cure}"
                )

    def _misfits(self) -> Iterator[str]:
        """The worst stage of each kind, and then the cure."""
        if not (too_large := _too_large(self._sizes)):
            return
        worst_last = sorted(self._steps, key=lambda step: self._sizes[step.label])
        worst = {stage.kind: label for label, stage, _ in worst_last if label in too_large}
        where = "here" if self._machine.is_here else "there"
        for label in (label for label in self._sizes if label in worst.values()):
            size = self._sizes[label]
            needs, fate = ("up to about", "may") if size.may_fit else ("about", "will")
            yield (
                f"{label} needs {needs} {gigabytes(size.most)} in each process, and {fate} not fit the "
                f"{gigabytes(size.limit)} that it can have {where}."
            )
        if any(self._sizes[label].may_fit for label in worst.values()):
            yield "The upper figure is for texts at their cap, and for a trained model that needs float32."
        cure, left = self._cure()
        options = " ".join(f"--set {key}={json.dumps(value)}" for key, value in cure.items()).replace('"', "")
        if left != too_large:
            yield f"{'The rest' if left else 'The estimate'} fits with: {options}"
        if left:
            kinds = dict.fromkeys(stage.kind for label, stage, _ in self._steps if label in left)
            yield (
                f"No setting makes {' or '.join(kinds)} fit. Take a smaller model or larger GPUs, "
                "or serve a model that is not trained."
            )

    def _cure(self) -> tuple[Changes, set[str]]:
        """Savings are added until all fits, and those that turn out not to be needed are taken back. Also
        gives the steps that still do not fit."""
        taken: list[Changes] = []
        sizes, faults = self._sizes, set(self._faults({}))

        def tried(savings: Sequence[Changes]) -> Sizes | None:
            changes = _together(savings)
            return self._estimate(changes) if set(self._faults(changes)) <= faults else None

        for saving in self._savings():
            if not _too_large(sizes):
                break
            if (after := tried([*taken, saving])) and self._excess(after) <= self._excess(sizes):
                taken, sizes = [*taken, saving], after
        left = _too_large(sizes)
        for saving in reversed(taken.copy()):
            others = [each for each in taken if each is not saving]
            if (after := tried(others)) and _too_large(after) <= left:
                taken = others
        return _together(taken), left

    def _excess(self, sizes: Sizes) -> tuple[float, int]:
        """RAM comes first, so that no saving moves more into it than there is."""
        ram = max(self._machine.ram, *(size.ram for size in sizes.values()))
        return ram, sum(max(size.most - size.limit, 0) for size in sizes.values())

    def _savings(self) -> Iterator[Changes]:
        """Those that leave the result as it is come first."""
        recipe, machine = self._plan.shared.recipe, self._machine
        pending = {step.stage.kind for step in self._steps}
        trainings = {kind: each for kind in _TRAININGS if kind in pending and (each := getattr(recipe, kind))}
        for size in (2, 1):
            yield from ({f"{kind}.micro_batch_size": size} for kind in trainings)
        yield from ({f"{kind}.engine.activation_checkpointing": True} for kind in trainings)
        yield {"hardware.vllm": "auto"}
        if machine.gpus > 1:
            is_alone = machine.processes(recipe.hardware or Hardware()) == 1
            every: Changes = {"hardware.processes": "all"} if is_alone else {}
            yield every
            yield from (every | {"hardware.strategy": strategy} for strategy in ("fsdp", "zero3"))
            yield every | {"hardware.strategy": "zero3", "hardware.offload": True}
        has_begun = any(stage.summary(setup.store) for _, stage, setup in self._plan.steps)
        if not has_begun:  # With another precision, finished stages would be done again.
            yield {"precision": "auto" if machine.gpus else "native"}
        yield from ({f"{kind}.lora": True} for kind, settings in trainings.items() if not settings.lora)
        yield {"hardware.vllm": False}
        yield from ({f"{kind}.lora.bits": 4} for kind in trainings if machine.gpus)
        if recipe.evaluate:
            yield {"evaluate.precision": "auto" if machine.gpus else "int8"}
        yield from ({key: False} for kind, key in _SWITCHES.items() if kind in pending)
        sections = [key for key in ("evaluate", "traces", "grpo", "sft") if getattr(recipe, key)]
        for cap, section in product(_CAPS, sections + ["validation"] * bool(recipe.data.validation)):
            if cap < (getattr(getattr(recipe, section), "max_tokens", None) or math.inf):
                yield {f"{section}.max_tokens": cap} | ({"sft.overlong": "drop"} if section == "sft" else {})


def _is_all_saved(step: Step) -> bool:
    """Then it loads no weights."""
    cost = step.stage.estimate(step.setup)
    return cost is not None and not cost.max_calls


def _too_large(sizes: Sizes) -> set[str]:
    return {label for label, size in sizes.items() if size.most > size.limit}


def _together(savings: Sequence[Changes]) -> Changes:
    return {key: value for saving in savings for key, value in saving.items()}
