"""The GRPO stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkshape.adapters.trl import TrlReward
from thinkshape.core.errors import UserError
from thinkshape.core.prompts import Prompt
from thinkshape.core.settings import Grpo
from thinkshape.core.types import Method, Problem

if TYPE_CHECKING:
    from thinkshape.backends.checkpoint import Checkpoint
    from thinkshape.backends.validation import Validator

FILTER_CURE = "That is what `filter` left: widen its band, or add problems."


def check_enough(problems: int, settings: Grpo, cure: str) -> None:
    if problems < settings.prompts_per_step:
        raise UserError(
            f"`grpo.prompts_per_step` is {settings.prompts_per_step}, "
            f"but there are only {problems} problems. {cure}"
        )


def run_grpo(
    start: "Checkpoint",
    problems: Sequence[Problem],
    method: Method,
    prompt: Prompt,
    settings: Grpo,
    folder: Path,
    seed: int,
    validator: "Validator | None",
) -> dict[str, Any]:
    from thinkshape.backends.grpo import grpo_trainer, train_grpo

    reward = TrlReward(method, lambda row: problems[row["index"]], start.chat.thinking_open(prompt.prefix))
    conversations = [prompt.messages(problem) for problem in problems]
    trainer = grpo_trainer(start, conversations, reward, settings, folder, seed, prompt.prefix)
    return {"problems": len(problems)} | train_grpo(trainer, start, settings, folder, validator)
