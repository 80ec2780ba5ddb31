"""Layers that only generate, stored in the blocks that the CPU multiplies.

An ordinary layer is copied into that form at every call, which for a few rows takes as long as the product.
"""

from typing import Any

import torch
from torch import Tensor

from thinkshape.backends.hardware import has_native_bfloat16, is_amd_cpu
from thinkshape.backends.packed.attention import enable_packing
from thinkshape.backends.packed.columns import WIDE

USUAL_ROWS = 32


class _BlockedLinear(torch.nn.Module):
    """It has no gradient. These are the operators that torch's own compiler uses for frozen layers."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self._blocks = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, USUAL_ROWS)
        self.bias = layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self._blocks, self.bias, "none", [], "")
        return product


def store_in_blocks(model: Any) -> Any:
    if not (enable_packing(model) and _gains_from_blocks(model)):
        return model
    # By name, so that each layer is let go as soon as it is replaced.
    for name in [name for name, layer in model.named_modules() if type(layer) is torch.nn.Linear]:
        model.set_submodule(name, _BlockedLinear(model.get_submodule(name)))
    return model


def _gains_from_blocks(model: Any) -> bool:
    if model.dtype == torch.bfloat16:
        return has_native_bfloat16()
    return model.dtype == torch.float32 and model.config.hidden_size >= WIDE and is_amd_cpu()
