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
    """From padded rows, each target's log-probability and the whole distribution at its place, row by row.

    The backward pass overwrites the distributions.
    """
    rows: Sequence[tuple[Tensor, Tensor]] = [
        (row[real], target[real]) for row, real, target in zip(tokens, is_real, is_target, strict=True)
    ]
    tree = Tree([row[:-1].tolist() for row, target in rows if target.any()])
    wanted = [target[1:] for _, target in rows if target.any()]
    places = torch.cat([path[target] for path, target in zip(tree.paths, wanted, strict=True)])
    logits = packed_logits(model, tree.tokens, tree.positions, tree.attend, places).squeeze(0)
    scaled = logits if temperature == 1 else logits / temperature
    apply: Any = _LogProbabilities.apply
    scores, distributions = apply(scaled, tokens[is_target][:, None])
    return scores[:, 0], distributions


class _LogProbabilities(torch.autograd.Function):
    """`log_softmax` and `gather`, whose own gradients would take two more tensors the size of the logits."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        distributions = logits.log_softmax(-1)
        context.save_for_backward(distributions, targets)
        context.mark_non_differentiable(distributions)
        context.set_materialize_grads(False)
        return distributions.gather(1, targets), distributions

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor, None]:
        distributions, targets = context.saved_tensors
        return distributions.exp_().mul_(-gradients[0]).scatter_add_(1, targets, gradients[0]), None
