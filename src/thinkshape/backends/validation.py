"""Measuring a model while it trains, and ending with its best weights."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from thinkshape.backends.checkpoint import Checkpoint
from thinkshape.backends.local import LocalModel
from thinkshape.backends.whole_file import whole_file
from thinkshape.core.settings import Validation
from thinkshape.core.types import Model
from thinkshape.progress import note

TIMES_BY_DEFAULT = 4


@dataclass(frozen=True)
class Validator:
    accuracy: Callable[[Model], float]
    settings: Validation


class KeepBest(TrainerCallback):
    """Of equally accurate steps the later one is kept, since it has learnt more of the format.

    `best` holds the trainable weights alone, which for LoRA is little. Like the log, it survives a resume.
    """

    def __init__(self, validator: Validator, start: Checkpoint, log: Path, best: Path) -> None:
        self._validator, self._start, self._log, self._best = validator, start, log, best
        self._accuracies: dict[int, float] = {}
        self.summary: dict[str, Any] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Without the weights that go with it, the log is of a training that has to be done again.
        resumes = self._log.exists() and (self._best.exists() or self._validator.settings.keep == "last")
        lines = self._log.read_text(encoding="utf-8").splitlines() if resumes else []
        self._accuracies = {entry["step"]: entry["accuracy"] for entry in map(json.loads, lines)}

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        every = self._validator.settings.every or math.ceil(state.max_steps / TIMES_BY_DEFAULT)
        if state.global_step % every == 0:
            self._validate(state.global_step, given["model"])

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        kept = state.global_step
        self._validate(kept, given["model"])
        if self._validator.settings.keep == "best":
            best = torch.load(self._best, map_location="cpu", weights_only=True)
            given["model"].load_state_dict(best["weights"], strict=False)
            kept = best["step"]
        self.summary = {"kept_step": kept, "validation_accuracy": self._accuracies[kept]}

    def _validate(self, step: int, model: Any) -> None:
        if step in self._accuracies:
            return
        accuracy = self._validator.accuracy(LocalModel(self._start, weights=model.eval()))
        model.train()
        note(f"step {step:,}: {accuracy:.1%} of the validation problems right")
        if self._validator.settings.keep == "best" and accuracy >= max(self._accuracies.values(), default=0):
            weights = {
                name: value.detach() for name, value in model.named_parameters() if value.requires_grad
            }
            with whole_file(self._best) as draft:
                torch.save({"step": step, "weights": weights}, draft)
        self._accuracies[step] = accuracy
        entries = ({"step": step, "accuracy": accuracy} for step, accuracy in self._accuracies.items())
        with whole_file(self._log) as draft:
            draft.write_text("".join(json.dumps(entry) + "\n" for entry in entries), encoding="utf-8")
