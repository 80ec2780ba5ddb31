"""Measuring a model while it trains, and ending with its best weights."""

import json
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.distributed.fsdp import FSDPModule
from transformers import TrainerCallback

from thinkshape.backends.callbacks import as_the_first_process_has_it, save_weights
from thinkshape.backends.checkpoint import Checkpoint
from thinkshape.backends.local import LocalModel
from thinkshape.core.settings import Validation
from thinkshape.core.types import Model
from thinkshape.progress import note
from thinkshape.storage import whole_file

TIMES_BY_DEFAULT = 4


@dataclass(frozen=True)
class Validator:
    accuracy: Callable[[Model], float]
    settings: Validation


class KeepBest(TrainerCallback):
    """Of equally accurate steps the later one is kept, since it has learnt more of the format.

    Its weights lie among the checkpoints and, like the log, survive a resume. Every process validates all
    the problems, because sharded weights need them all for each pass.
    """

    def __init__(self, validator: Validator, start: Checkpoint, trainer: Any, log: Path) -> None:
        self._validator, self._start, self._trainer, self._log = validator, start, trainer, log
        self._checkpoints = Path(trainer.args.output_dir)
        self._accuracies: dict[int, float] = {}
        self.summary: dict[str, Any] = {}

    @property
    def best(self) -> Path | None:
        """None where the last weights are wanted."""
        if self._validator.settings.keep == "last" or not self._accuracies:
            return None
        return self._checkpoints / f"best-{self._best_step()}"

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        lines = self._log.read_text(encoding="utf-8").splitlines() if self._log.exists() else []
        self._accuracies = {entry["step"]: entry["accuracy"] for entry in map(json.loads, lines)}
        # Without a checkpoint, or its best weights, the log is of a training that has to be done again.
        if not state.global_step or (self.best and not self.best.exists()):
            self._accuracies = {}

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        every = self._validator.settings.every or math.ceil(state.max_steps / TIMES_BY_DEFAULT)
        if state.global_step % every == 0:
            self._validate(state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._validate(state.global_step)
        kept = self._best_step() if self.best else state.global_step
        self.summary = {"kept_step": kept, "validation_accuracy": self._accuracies[kept]}

    def _best_step(self) -> int:
        return max(self._accuracies, key=lambda step: (self._accuracies[step], step))

    def _validate(self, step: int) -> None:
        if step in self._accuracies:
            return
        trainer, best_before = self._trainer, self.best
        model = trainer.accelerator.unwrap_model(trainer.model)
        accuracy = self._validator.accuracy(LocalModel(self._start, weights=model.eval()))
        for module in model.train().modules():
            if isinstance(module, FSDPModule):  # With no backward pass, some would stay gathered.
                module.reshard()
        self._accuracies[step] = as_the_first_process_has_it(accuracy)
        note(f"step {step:,}: {accuracy:.1%} of the validation problems right")
        if self.best and self.best != best_before:
            save_weights(trainer, self.best)
        if not trainer.is_world_process_zero():
            return
        entries = ({"step": step, "accuracy": accuracy} for step, accuracy in self._accuracies.items())
        with whole_file(self._log) as draft:
            draft.write_text("".join(json.dumps(entry) + "\n" for entry in entries), encoding="utf-8")
        if best_before and best_before != self.best:
            shutil.rmtree(best_before)
