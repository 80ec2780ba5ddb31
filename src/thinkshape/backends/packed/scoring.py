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
    model: Any,
    tokens: Tensor,
    is_real: Tensor,
    is_target: Tensor,
    temperature: float = 1.0,
    with_entropy: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """From padded rows, each target's log-probability and the entropy at its place, row by row."""
    rows: Sequence[tuple[Tensor, Tensor]] = [
        (row[real], target[real]) for row, real, target in zip(tokens, is_real, is_target, strict=True)
    ]
    tree = Tree([row[:-1].tolist() for row, target in rows if target.any()])
    wanted = [target[1:] for _, target in rows if target.any()]
    places = torch.cat([path[target] for path, target in zip(tree.paths, wanted, strict=True)])
    distinct, among = places.unique(return_inverse=True)  # Targets after the same text share their logits.
    logits = packed_logits(model, tree.tokens, tree.positions, tree.attend, distinct).squeeze(0)
    scaled = logits if temperature == 1 else logits / temperature
    apply: Any = _LogProbabilities.apply
    scores, distributions = apply(scaled, among, tokens[is_target])
    return scores, -distributions.exp().mul_(distributions).sum(-1)[among] if with_entropy else None


class _LogProbabilities(torch.autograd.Function):
    """`log_softmax` and indexing, whose own gradients would take two more tensors the size of the logits."""

    @staticmethod
    def forward(context: Any, logits: Tensor, rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        distributions = logits.log_softmax(-1)
        context.save_for_backward(distributions, rows, targets)
        context.mark_non_differentiable(distributions)
        context.set_materialize_grads(False)
        return distributions[rows, targets], distributions

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor, None, None]:
        distributions, rows, targets = context.saved_tensors
        by_row = distributions.new_zeros(len(distributions)).index_add_(0, rows, gradients[0])
        result = distributions.exp_().mul_(-by_row[:, None])
        result.view(-1).index_add_(0, rows * result.shape[1] + targets, gradients[0])
        return result, None, None
