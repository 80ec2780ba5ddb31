"""The probabilities of the tokens that a loss is about, and of no others."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from thinkshape.backends.packed.attention import packed_logits
from thinkshape.backends.packed.tree import Tree

# Half a gigabyte. Past it, TRL's head is used, which is slower but never holds all the logits.
MAX_LOGITS = 2**27


def can_score(targets: int, vocabulary: int) -> bool:
    return 0 < targets * vocabulary <= MAX_LOGITS


def score_targets(
    model: Any, tokens: Tensor, is_real: Tensor, is_target: Tensor, temperature: float = 1.0
) -> tuple[Tensor, Tensor]:
    """From padded rows, each target's log-probability and the whole distribution at its place, row by row."""
    rows: Sequence[tuple[Tensor, Tensor]] = [
        (row[real], target[real]) for row, real, target in zip(tokens, is_real, is_target, strict=True)
    ]
    tree = Tree([row[:-1].tolist() for row, target in rows if target.any()])
    wanted = [target[1:] for _, target in rows if target.any()]
    places = torch.cat([path[target] for path, target in zip(tree.paths, wanted, strict=True)])
    logits = packed_logits(model, tree.tokens, tree.positions, tree.attend, places)[0]
    distributions = (logits if temperature == 1 else logits / temperature).log_softmax(-1)
    return distributions.gather(1, tokens[is_target][:, None])[:, 0], distributions
