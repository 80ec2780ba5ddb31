"""What the rewards of all methods share: their weights, and the cost of length."""

import math
from collections.abc import Mapping

from thinkshape.core.errors import UserError
from thinkshape.core.thinking import token_count
from thinkshape.core.types import Completion

DEFAULT_MAX_TOKENS = 8192


def share_of_cap(completion: Completion) -> float:
    return min(1.0, token_count(completion) / (completion.max_tokens or DEFAULT_MAX_TOKENS))


def choose_weights(
    rewards: Mapping[str, Mapping[str, float]], reward: str, weights: Mapping[str, float] | None
) -> dict[str, float]:
    """The weights of the named reward, with the user's own in place of some."""
    if not isinstance(reward, str) or reward not in rewards:
        raise UserError(f"Unknown reward {reward!r}. Use one of: {', '.join(rewards)}.")
    defaults, weights = rewards[reward], {} if weights is None else weights
    names = ", ".join(defaults)
    if not isinstance(weights, Mapping):
        raise UserError(f"weights is {weights!r}. Give a number for any of these terms, by name: {names}.")
    for name, weight in weights.items():
        if name not in defaults:
            raise UserError(f"Unknown term {name!r} in weights. Use any of: {names}.")
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not math.isfinite(weight):
            raise UserError(f"The weight of {name} is {weight!r}. Use a finite number.")
    return {name: float(weights.get(name, default)) for name, default in defaults.items()}
