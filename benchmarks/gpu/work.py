"""SFT, GRPO and generation on random weights of Qwen3-4B's shape, as thinkshape does them."""

import random
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch
from models import build, sums
from transformers import PrinterCallback, TrainerCallback

from thinkshape.core.settings import Grpo, Sft
from thinkshape.core.types import Message, Request
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.local import LocalModel
from thinkshape.training.config import NO_LOSS
from thinkshape.training.trainer import Example, grpo_trainer, sft_trainer


@dataclass(frozen=True)
class Work:
    start: Checkpoint
    folder: Path
    small: bool

    @classmethod
    def of(cls, folder: Path, small: bool) -> "Work":
        return cls(Checkpoint(build("small" if small else "Qwen3-4B", folder)), folder, small)

    def scaled(self, size: int, by: int = 16) -> int:
        return size // by if self.small else size

    def stop_after_about(self, tokens: int) -> None:
        """Random weights choose among all tokens. With many that stop them, lengths vary as real ones do."""
        size = self.start.text_config.vocab_size
        self.start.stop_tokens += random.Random(0).sample(range(512, size - 2), size // tokens)

    def examples(self, lengths: list[int]) -> list[Example]:
        rng, size = random.Random(0), self.start.text_config.vocab_size
        rows = [rng.choices(range(3, size), k=length) for length in lengths]
        return [{"input_ids": ids, "labels": [NO_LOSS] * 8 + ids[8:]} for ids in rows]

    def conversations(self, count: int) -> list[list[Message]]:
        return [[{"role": "user", "content": row["question"]}] for row in sums()[:count]]

    def scratch(self) -> Path:
        return Path(mkdtemp(dir=self.folder))

    def sft(self, settings: Sft, lengths: list[int]) -> Any:
        return sft_trainer(self.start, self.examples(lengths), settings, self.scratch(), seed=0)

    def grpo(self, settings: Grpo) -> Any:
        conversations = self.conversations(settings.prompts_per_step * settings.steps_for(0))
        return grpo_trainer(self.start, conversations, reward, settings, self.scratch(), seed=0)

    def generate(self, model: LocalModel, count: int, cap: int) -> int:
        """Gives the tokens that it wrote."""
        conversations = enumerate(self.conversations(count))
        requests = [Request(messages, cap, temperature=1.0, seed=seed) for seed, messages in conversations]
        return sum(completion.tokens for completion in model.generate(requests))


def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
    """It varies, so that no group is passed over."""
    return [float(ids[0] % 7) for ids in completion_ids]


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_after_first_step(trainer: Any) -> float:
    """The first step compiles kernels and allocates the optimiser."""
    ends = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(now())

    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Clock())
    trainer.train()
    return ends[-1] - ends[0]
