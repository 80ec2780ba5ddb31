"""Frozen float32 layers, set up so that a CPU multiplies a few rows by them faster."""

from typing import Any

import torch
from torch import Tensor

from thinkshape.backends.hardware import is_amd_cpu
from thinkshape.backends.packed.attention import enable_packing

# From this hidden size on, weights that are stored by columns make long passes slower.
WIDE = 1024
FEW_ROWS = 128
LANES = 8  # Rows that do not fill a vector take longer than a full one.


class _TurnedLinear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        count = input.numel() // self.in_features
        if not 1 < count <= FEW_ROWS:
            return super().forward(input)
        rows = torch.nn.functional.pad(input.reshape(count, -1), (0, 0, 0, -count % LANES))
        product = (self.weight @ rows.T).T[:count].contiguous()
        product = product if self.bias is None else product + self.bias
        return product.view(*input.shape[:-1], -1)


def store_by_columns(model: Any) -> Any:
    """In a wide model or on an AMD CPU, the rows are turned instead. Trainable weights are left."""
    for layer in model.modules() if enable_packing(model) else ():
        if type(layer) is not torch.nn.Linear or layer.weight.requires_grad:
            continue
        weight = layer.weight.data
        if weight.dtype == torch.float32 and (model.config.hidden_size >= WIDE or is_amd_cpu()):
            layer.__class__ = _TurnedLinear
        elif weight.dtype == torch.float32 and weight.is_contiguous():
            layer.weight.data = weight.view(weight.T.shape).copy_(weight.T.clone()).T
    return model
