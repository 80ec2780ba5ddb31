"""An attention function for transformers that lets a layout say which tokens see which."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from thinkshape.backends.hardware import device, keep_few_kernels

NAME = "thinkshape_packed"
# In these, tokens meet in attention and nowhere else. A test holds each to its plain path.
MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")
# The other kinds change with the longest sequence in the batch.
_FIXED_ROPES = ("default", "linear", "llama3", "yarn")

# From a layer's number, queries, keys, values and scale to its output, in the shapes of torch's attention.
Layout = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    layout: Layout | None = None,
    **rest: Any,
) -> Any:
    if layout is None:
        return AttentionInterface()["sdpa"](module, query, key, value, mask, **rest)
    # Under autocast, the rotation leaves queries and keys in float32.
    query, key = query.to(value.dtype), key.to(value.dtype)
    return layout(module.layer_idx, query, key, value, rest["scaling"]).transpose(1, 2), None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])


def enable_packing(model: Any) -> bool:
    """False where the model has to take the plain path. Its ordinary calls work as before either way."""
    config = model.config
    is_supported = (
        device() == "cpu"
        and config.model_type in MODEL_TYPES
        and type(config).__module__.startswith("transformers.")
        and config._attn_implementation in ("sdpa", NAME)
        and config.rope_parameters["rope_type"] in _FIXED_ROPES
        and not (config.attention_dropout or getattr(config, "sliding_window", None))
    )
    if is_supported and config._attn_implementation != NAME:
        model.set_attn_implementation(NAME)
        keep_few_kernels()
    return bool(is_supported)


def packed_logits(
    model: Any, tokens: Tensor, positions: Tensor, layout: Layout, keep: Tensor | int
) -> Tensor:
    logits: Tensor = model(
        input_ids=tokens,
        position_ids=positions,
        attention_mask=torch.empty(1, 1, 0, 0),  # Given a mask of four dimensions, the model builds none.
        layout=layout,
        logits_to_keep=keep,
        use_cache=False,
    ).logits
    return logits.float()
