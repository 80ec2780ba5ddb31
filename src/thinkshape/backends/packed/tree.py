"""Sequences as one row of tokens, in which a shared prefix stands once."""

from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def shared_length(first: list[int], second: list[int]) -> int:
    return sum(takewhile(bool, map(int.__eq__, first, second)))


class Tree:
    """`paths` has, for each sequence, the places of its tokens in the row."""

    def __init__(self, sequences: Sequence[list[int]]) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        paths: dict[int, Tensor] = {}
        branches: list[Tensor] = []
        self._shared: list[int] = []
        previous: list[int] = []
        path = torch.empty(0, dtype=torch.long)
        # Once they are sorted, a sequence shares the most with the one before it.
        for index, sequence in sorted(enumerate(sequences), key=lambda entry: entry[1]):
            shared = shared_length(previous, sequence)
            path = torch.cat([path[:shared], torch.arange(len(sequence) - shared) + len(tokens)])
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            paths[index], previous = path, sequence
            if shared < len(sequence):
                branches.append(path)
                self._shared.append(shared)
        self.tokens, self.positions = torch.tensor([tokens]), torch.tensor([positions])
        self.paths = [paths[index] for index in range(len(sequences))]
        self._unfolded, self._lengths = torch.cat(branches), [len(branch) for branch in branches]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Each branch attends as a whole sequence, which needs no mask, and gives its own tokens' output."""
        parts = (part.index_select(2, self._unfolded).split(self._lengths, 2) for part in (query, key, value))
        outputs = [
            scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=True)[:, :, shared:]
            for shared, q, k, v in zip(self._shared, *parts, strict=True)
        ]
        return torch.cat(outputs, dim=2)
