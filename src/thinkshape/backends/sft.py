"""Supervised fine-tuning with TRL, on examples that are tokenised here so that none is altered or cut."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from thinkshape.backends.chat import Chat
from thinkshape.backends.checkpoint import Checkpoint
from thinkshape.backends.training import load_trainable, train_and_save
from thinkshape.backends.trl_config import trl_config
from thinkshape.backends.validation import Validator
from thinkshape.core.settings import Sft
from thinkshape.core.types import Message

NO_LOSS = -100

Example = dict[str, list[int]]


class _SftTrainer(SFTTrainer):
    """On a CPU, TRL's own loss scores the prompt's positions too, and all of them twice."""

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        args: Any = self.args
        is_plain = args.loss_type == "nll" and not (args.label_smoothing_factor or self.aux_loss_enabled)
        if not (args.use_cpu and is_plain and num_items_in_batch):
            stock: Any = super()
            return stock.compute_loss(model, inputs, return_outputs, num_items_in_batch)
        targets = inputs.pop("labels")[:, 1:]
        positions = (targets != NO_LOSS).any(dim=0).nonzero()[:, 0]
        logits = model(**inputs, logits_to_keep=positions, use_cache=False).logits
        losses = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), targets[:, positions].flatten(), reduction="sum"
        )
        return losses / num_items_in_batch


def encode_example(chat: Chat, messages: Sequence[Message]) -> Example:
    """The last message is the target, and the loss falls on it alone."""
    prompt, target = chat.prompt_ids(messages[:-1]), chat.target_ids(messages[-1]["content"])
    return {"input_ids": prompt + target, "labels": [NO_LOSS] * len(prompt) + target}


def sft_config(settings: Sft, start: Checkpoint, folder: Path, seed: int, examples: int = 0) -> Any:
    fixed = {
        "num_train_epochs": settings.epochs,
        "max_length": None,
        "dataset_kwargs": {"skip_prepare_dataset": True},
    }
    return trl_config(
        SFTConfig,
        "sft",
        settings,
        start,
        folder,
        seed,
        steps=settings.epochs * examples / settings.batch_size,
        sequences_per_step=settings.batch_size,
        fixed=fixed,
        defaults={},
    )


def train_sft(
    start: Checkpoint,
    examples: list[Example],
    settings: Sft,
    folder: Path,
    seed: int,
    validator: Validator | None,
) -> dict[str, Any]:
    trainer = _SftTrainer(
        model=load_trainable(start, settings, seed),
        args=sft_config(settings, start, folder, seed, len(examples)),
        train_dataset=Dataset.from_list(examples),
        processing_class=start.chat.tokenizer,
    )
    return train_and_save(trainer, "sft", settings, start, folder, validator)
