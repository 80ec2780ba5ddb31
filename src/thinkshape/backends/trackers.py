"""TRL's trackers, kept apart for each stage."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from transformers.integrations.integration_utils import TensorBoardCallback, WandbCallback


@contextmanager
def tracking(trainer: Any, stage_folder: Path) -> Iterator[None]:
    """Left alone, TensorBoard would write among the checkpoints, which are deleted, and W&B would put all
    stages in one run."""
    with ExitStack() as afterwards:
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, TensorBoardCallback):
                callback.logging_dir = callback.logging_dir or str(stage_folder / "tensorboard")
            elif isinstance(callback, WandbCallback):
                import wandb

                if wandb.run is None:
                    run = wandb.init(
                        project=os.environ.get("WANDB_PROJECT", "thinkshape"),
                        group=stage_folder.resolve().parents[1].name,
                        name=trainer.args.run_name or stage_folder.name,
                        dir=os.environ.get("WANDB_DIR", stage_folder),
                    )
                    afterwards.enter_context(run)
        yield
