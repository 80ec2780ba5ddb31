"""Generation that reads a shared prefix once, and writes keys and values in place."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from thinkshape.backends.packed.attention import packed_logits
from thinkshape.backends.packed.tree import Tree

PROMPT_TOKENS_AT_ONCE = 2048
ROOM = 128  # Tokens by which the store grows at least.


class PackedDecoder:
    """The store has each layer's keys and values as (2, row, head, token, width). Rows end together."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._store: dict[int, Tensor] = {}

    def start(self, prompts: Sequence[list[int]]) -> Tensor:
        self._lengths = torch.tensor([len(prompt) for prompt in prompts])
        self._end = int(self._lengths.max())
        logits: dict[int, Tensor] = {}
        for rows in _chunks(prompts):
            tree = Tree([prompts[row] for row in rows])
            last = torch.stack([path[-1] for path in tree.paths])
            layout = partial(self._read_prompts, tree, rows)
            read = packed_logits(self._model, tree.tokens, tree.positions, layout, last)[0]
            logits |= zip(rows, read, strict=True)
        return torch.stack([logits[row] for row in range(len(prompts))])

    def step(self, rows: list[int], tokens: Tensor) -> Tensor:
        moved = [(new, old) for new, old in enumerate(rows) if new != old]
        for layer, store in self._store.items():
            for new, old in moved:
                store[:, new, :, : self._end] = store[:, old, :, : self._end]
            self._store[layer] = _with_room(store[:, : len(rows)], self._end)
        positions = self._lengths[rows]
        self._lengths, self._end = positions + 1, self._end + 1
        span = int(self._lengths.max())
        sees = torch.arange(span) >= (span - self._lengths)[:, None]
        layout = partial(self._read_store, sees[:, None, None])
        return packed_logits(self._model, tokens[:, None], positions[:, None], layout, 1)[:, 0]

    def _read_prompts(
        self, tree: Tree, rows: list[int], layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        if layer not in self._store:
            shape = (2, len(self._lengths), key.shape[1], self._end + ROOM, key.shape[3])
            self._store[layer] = key.new_zeros(shape)
        both = torch.cat([key, value])
        for row, path in zip(rows, tree.paths, strict=True):
            self._store[layer][:, row, :, self._end - len(path) : self._end] = both.index_select(2, path)
        return tree.attend(layer, query, key, value, scale)

    def _read_store(
        self, sees: Tensor, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        keys, values = self._store[layer][..., self._end - sees.shape[-1] : self._end, :]
        keys[:, :, -1:], values[:, :, -1:] = key, value
        # Heads that share their keys go in as one head's several queries, so that the keys are read once.
        grouped = query.reshape(len(query), key.shape[1], -1, query.shape[-1])
        return scaled_dot_product_attention(grouped, keys, values, sees, scale=scale).reshape(query.shape)


def _chunks(prompts: Sequence[list[int]]) -> Iterator[list[int]]:
    """Rows of like beginnings, few enough to bound the memory. Equal prompts stay together."""
    rows: list[int] = []
    tokens = 0
    for row in sorted(range(len(prompts)), key=prompts.__getitem__):
        if not rows or prompts[row] != prompts[rows[-1]]:
            if rows and tokens + len(prompts[row]) > PROMPT_TOKENS_AT_ONCE:
                yield rows
                rows, tokens = [], 0
            tokens += len(prompts[row])
        rows.append(row)
    yield rows


def _with_room(store: Tensor, used: int) -> Tensor:
    if used < store.shape[3]:
        return store
    grown = store.new_empty(*store.shape[:3], used + max(ROOM, used // 4), store.shape[4])
    grown[:, :, :, :used] = store
    return grown
