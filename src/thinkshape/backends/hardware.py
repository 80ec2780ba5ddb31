"""Which device and number format to use, so that one recipe runs on a CPU and on CUDA."""

import gc

import torch


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def resolve_precision(precision: str) -> str:
    if precision != "auto":
        return precision
    native_bfloat16 = device() == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native_bfloat16 else "float32"


def free_memory() -> None:
    """A trainer holds its model in reference cycles; the next stage needs the room."""
    gc.collect()
    torch.cuda.empty_cache()
