"""Layers that only generate, multiplied in 8-bit integers on an x86 CPU."""

import math
import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor

BLOCK = 64
INPUT_LIMIT, INPUT_ZERO = 127, 128
# Without VNNI, a CPU adds two products in 16 bits, which wider weights could overflow.
WEIGHT_LIMIT = 63


class _Int8Linear(torch.nn.Module):
    """It has no gradient. Each token has its own scale, so that no row of a batch blurs another."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        weight = _spread(layer.weight.data.float())
        scales = _scales(weight, WEIGHT_LIMIT).flatten().double()
        zeros = torch.zeros_like(scales, dtype=torch.long)
        # torch deprecates these tensors, but its other 8-bit products are far slower for a few rows.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            rounded = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
        self._packed = torch.ops.quantized.linear_prepack(rounded, None)
        self.bias = layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        rows = _spread(rows)
        scales = _scales(rows, INPUT_LIMIT)
        multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
        product: Tensor = multiply(rows.div_(scales), 1.0, INPUT_ZERO, self._packed).mul_(scales)
        return product if self.bias is None else product.add_(self.bias)


def store_in_int8(model: Any) -> Any:
    """What is not a plain linear layer becomes float32."""
    # By name, so that each layer is let go as soon as it is replaced.
    for name in [name for name, layer in model.named_modules() if type(layer) is torch.nn.Linear]:
        model.set_submodule(name, _Int8Linear(model.get_submodule(name)))
    return model.float()


def _spread(rows: Tensor) -> Tensor:
    """A few inputs are far larger than the rest, and would take up the whole range. A rotation spreads each
    over its block, and changes no product if the weights are rotated too."""
    rotation = _hadamard(math.gcd(rows.shape[-1], BLOCK))
    return (rows.reshape(-1, len(rotation)) @ rotation).view(rows.shape)


@cache
def _hadamard(size: int) -> Tensor:
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2)
    return torch.kron(pair, _hadamard(size // 2)) if size > 1 else torch.ones(1, 1)


def _scales(rows: Tensor, limit: int) -> Tensor:
    return rows.abs().amax(-1, keepdim=True).div_(limit).clamp_(min=1e-20)
