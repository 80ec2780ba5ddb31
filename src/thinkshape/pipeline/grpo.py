"""The GRPO stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkshape.adapters.trl import TrlReward
from thinkshape.core.prompts import Prompt
from thinkshape.core.settings import Grpo
from thinkshape.core.types import Method, Problem

if TYPE_CHECKING:
    from thinkshape.backends.checkpoint import Checkpoint


def run_grpo(
    start: "Checkpoint",
    problems: Sequence[Problem],
    method: Method,
    prompt: Prompt,
    settings: Grpo,
    folder: Path,
    seed: int,
) -> dict[str, Any]:
    from thinkshape.backends.grpo import grpo_trainer, train_grpo

    reward = TrlReward(method, lambda row: problems[row["index"]], start.chat.thinking_open())
    conversations = [prompt.messages(problem) for problem in problems]
    trainer = grpo_trainer(start, conversations, reward, settings, folder, seed)
    steps, stopped_early = train_grpo(trainer, start, settings, folder)
    return {"problems": len(problems), "steps": steps, "stopped_early": stopped_early}
