"""What SFT and GRPO share: TRL's settings, LoRA, resuming, and saving a plain model."""

import dataclasses
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, NoMatchingPeftModuleError, PeftModel, get_peft_model
from transformers import PrinterCallback, set_seed

from thinkshape.backends.callbacks import SaveByTheClock, StepLog
from thinkshape.backends.checkpoint import Checkpoint
from thinkshape.backends.hardware import device
from thinkshape.core.errors import UserError, did_you_mean
from thinkshape.core.settings import Training

# A token would be saved with the recipe; the others would be ignored, since the model is loaded here.
_REFUSED_ENGINE_KEYS = {"hub_token", "model_init_kwargs", "resume_from_checkpoint", "chat_template_path"}


def trl_config(
    config_class: Any,
    stage: str,
    settings: Training,
    start: Checkpoint,
    folder: Path,
    seed: int,
    *,
    sequences_per_step: int,
    fixed: dict[str, Any],
    defaults: dict[str, Any],
) -> Any:
    """`fixed` follows from the recipe's named settings; `defaults` give way to its `engine` key."""
    # The largest micro-batch that divides the step, so that the step's size is exactly as asked.
    micro_batch = max(n for n in range(1, settings.micro_batch_size + 1) if sequences_per_step % n == 0)
    fixed = fixed | {
        "output_dir": str(folder / "checkpoints"),
        "seed": seed,
        "learning_rate": settings.learning_rate,
        "warmup_steps": settings.warmup,
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": sequences_per_step // micro_batch,
        "bf16": start.precision == "bfloat16",
        "trust_remote_code": start.trust_remote_code,
        "logging_steps": 1,
    }
    defaults = defaults | {
        "lr_scheduler_type": settings.schedule.replace("constant", "constant_with_warmup"),
        "use_cpu": device() == "cpu",
        "activation_checkpointing": device() == "cuda",
        "dataloader_pin_memory": device() == "cuda",
        "save_strategy": "no",
        "save_total_limit": 1,
        "disable_tqdm": True,
        "report_to": "none",
    }
    _check_engine_keys(config_class, stage, settings.engine, taken=fixed.keys() | _REFUSED_ENGINE_KEYS)
    try:
        config = config_class(**(defaults | settings.engine | fixed))
    except (TypeError, ValueError) as error:
        raise UserError(f"TRL refuses the settings under `{stage}`: {error}") from error
    # With several GPUs in sight, transformers would pick DataParallel, which TRL refuses.
    config._n_gpu = min(config.n_gpu, 1)
    return config


def _check_engine_keys(config_class: Any, stage: str, engine: dict[str, Any], taken: set[str]) -> None:
    known = {field.name for field in dataclasses.fields(config_class) if field.init}
    for key in engine:
        if key in taken:
            raise UserError(f"`{stage}.engine.{key}` is set by thinkshape. Use the recipe's named settings.")
        if key not in known:
            raise UserError(
                f"`{stage}.engine.{key}` is not a setting of TRL's {config_class.__name__}."
                + did_you_mean(key, known)
            )


def load_trainable(start: Checkpoint, settings: Training, seed: int) -> Any:
    if settings.lora is None:
        # Small updates vanish in bfloat16 weights, so only the arithmetic is done in it.
        return start.load("float32")
    lora, model = settings.lora, start.load()
    layers = model.config.get_text_config().num_hidden_layers
    frozen = "|".join(map(str, range(layers - (lora.last_layers or layers))))
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=lora.modules or "all-linear",
        # The first number in a module's path is its layer.
        exclude_modules=rf"\D*\.({frozen})\..*" if frozen else None,
    )
    set_seed(seed)
    try:
        return get_peft_model(model, config)
    except NoMatchingPeftModuleError as error:
        raise UserError(f"`lora.modules` names no module of {start.name}: {lora.modules}.") from error


def train_and_save(trainer: Any, label: str, settings: Training, start: Checkpoint, folder: Path) -> None:
    """Train from the last whole checkpoint, and leave `model/` and `metrics.jsonl` in the folder."""
    checkpoints = Path(trainer.args.output_dir)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(StepLog(label, folder / "metrics.jsonl"))
    trainer.add_callback(SaveByTheClock(settings.save_minutes))
    trainer.train(resume_from_checkpoint=_last_whole_checkpoint(checkpoints))
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    if isinstance(model, PeftModel):
        model = model.merge_and_unload()
    model.config.use_cache = True
    model.to(getattr(torch, start.precision)).save_pretrained(folder / "model")
    start.chat.tokenizer.save_pretrained(folder / "model")
    shutil.rmtree(checkpoints, ignore_errors=True)


def _last_whole_checkpoint(checkpoints: Path) -> str | None:
    steps = {}
    for state in checkpoints.glob("checkpoint-*/trainer_state.json"):
        # The state is written last, so one that parses marks a whole checkpoint.
        try:
            steps[json.loads(state.read_text(encoding="utf-8"))["global_step"]] = str(state.parent)
        except ValueError:
            continue
    return steps[max(steps)] if steps else None
