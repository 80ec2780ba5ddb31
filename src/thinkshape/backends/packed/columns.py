"""Frozen float32 layers, set up so that a CPU multiplies a few rows by them faster."""

from typing import Any

import torch
from torch import Tensor

from thinkshape.backends.packed.attention import enable_packing

# From this hidden size on, weights that are stored by columns make long passes slower.
WIDE = 1024
FEW_ROWS = 64


class _WideLinear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not 1 < input.numel() // self.in_features <= FEW_ROWS:
            return super().forward(input)
        product = (self.weight @ input.reshape(-1, self.in_features).T).T.contiguous()
        product = product if self.bias is None else product + self.bias
        return product.view(*input.shape[:-1], -1)


def store_by_columns(model: Any) -> Any:
    """A wide model keeps its layout, and takes the rows as columns instead. Trainable weights are left."""
    for layer in model.modules() if enable_packing(model) else ():
        if type(layer) is not torch.nn.Linear or layer.weight.requires_grad:
            continue
        weight = layer.weight.data
        if weight.dtype == torch.float32 and model.config.hidden_size >= WIDE:
            layer.__class__ = _WideLinear
        elif weight.dtype == torch.float32 and weight.is_contiguous():
            layer.weight.data = weight.view(weight.T.shape).copy_(weight.T.clone()).T
    return model
