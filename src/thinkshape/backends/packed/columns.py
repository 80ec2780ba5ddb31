"""Weights laid out for generation on a CPU."""

from typing import Any

import torch

from thinkshape.backends.packed.attention import enable_packing


def store_by_columns(model: Any) -> Any:
    """A CPU multiplies a few rows by such a matrix faster. Trainable weights stay as they are."""
    for layer in model.modules() if enable_packing(model) else ():
        if type(layer) is torch.nn.Linear and not layer.weight.requires_grad:
            weight = layer.weight.data
            if weight.dtype == torch.float32 and weight.is_contiguous():
                layer.weight.data = weight.view(weight.T.shape).copy_(weight.T.clone()).T
    return model
