"""What SFT and GRPO share: loading, resuming, and saving a plain model."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model
from transformers import PrinterCallback, set_seed

from thinkshape.backends.callbacks import SaveByTheClock, StepLog
from thinkshape.backends.checkpoint import Checkpoint
from thinkshape.backends.lora import lora_config
from thinkshape.backends.trackers import tracking
from thinkshape.backends.validation import KeepBest, Validator
from thinkshape.core.settings import Training


def load_trainable(start: Checkpoint, settings: Training, seed: int) -> Any:
    if settings.lora is None:
        # Small updates vanish in bfloat16 weights, so only the arithmetic is done in it.
        return start.load("float32")
    model = start.load()
    set_seed(seed)
    return get_peft_model(model, lora_config(settings.lora, model))


def train_and_save(
    trainer: Any, label: str, settings: Training, start: Checkpoint, folder: Path, validator: Validator | None
) -> dict[str, Any]:
    """Train from the last whole checkpoint, and leave `model/` and `metrics.jsonl` in the folder."""
    checkpoints = Path(trainer.args.output_dir)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(StepLog(label, folder / "metrics.jsonl"))
    trainer.add_callback(SaveByTheClock(settings.save_minutes))
    keeper = validator and KeepBest(validator, start, folder / "validation.jsonl", checkpoints / "best.pt")
    if keeper:
        trainer.add_callback(keeper)
    with tracking(trainer, folder):
        trainer.train(resume_from_checkpoint=_last_whole_checkpoint(checkpoints))
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    if isinstance(model, PeftModel):
        model = model.merge_and_unload()
    model.config.use_cache = True
    model.to(getattr(torch, start.precision)).save_pretrained(folder / "model")
    start.chat.tokenizer.save_pretrained(folder / "model")
    shutil.rmtree(checkpoints, ignore_errors=True)
    return {"steps": int(trainer.state.global_step)} | (keeper.summary if keeper else {})


def _last_whole_checkpoint(checkpoints: Path) -> str | None:
    steps = {}
    for state in checkpoints.glob("checkpoint-*/trainer_state.json"):
        # The state is written last, so one that parses marks a whole checkpoint.
        try:
            steps[json.loads(state.read_text(encoding="utf-8"))["global_step"]] = str(state.parent)
        except ValueError:
            continue
    return steps[max(steps)] if steps else None
