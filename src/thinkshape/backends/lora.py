"""Which layers LoRA trains."""

from typing import Any

from peft import LoraConfig

from thinkshape.backends.checkpoint import Checkpoint
from thinkshape.core.errors import UserError, did_you_mean
from thinkshape.core.settings import Lora


def lora_config(lora: Lora, model: Any) -> LoraConfig:
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=lora.modules or "all-linear",
        exclude_modules=lora.frozen_modules(model.config.get_text_config().num_hidden_layers),
    )


def check_modules(lora: Lora | None, start: Checkpoint, stage: str) -> None:
    """PEFT passes over a name that matches nothing, as long as another one matches."""
    if lora is None or not lora.modules:
        return
    paths = [path for path, _ in start.outline().named_modules()]
    for name in lora.modules:
        if not any(f".{path}".endswith(f".{name}") for path in paths):
            hint = did_you_mean(name, {path.rpartition(".")[2] for path in paths})
            raise UserError(f"`{stage}.lora.modules` has {name!r}, which is no module of the model.{hint}")
