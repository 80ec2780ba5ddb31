"""The devices, number format, processes and memory to use, so that one recipe runs on a CPU and on CUDA."""

import ctypes
import gc
import platform
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

import psutil
import torch

from thinkshape.core.settings import Hardware
from thinkshape.cpu import hardware as cpu
from thinkshape.progress import note


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def resolve_precision(precision: str) -> str:
    """The format of floating-point numbers. Beside `int8` weights, it is that of `native`."""
    if precision not in ("auto", "native", "int8"):
        return precision
    is_wanted = precision != "auto" or device() == "cuda"
    return "bfloat16" if is_wanted and has_native_bfloat16() else "float32"


def has_native_bfloat16() -> bool:
    """Where it is only emulated, it is slower than float32."""
    if device() == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return cpu.has_bfloat16()


def process_count(hardware: Hardware) -> int:
    return max(torch.cuda.device_count(), 1) if hardware.processes == "all" else hardware.processes


def uses_vllm(hardware: Hardware) -> bool:
    return (
        (device() == "cuda" and find_spec("vllm") is not None) if hardware.vllm == "auto" else hardware.vllm
    )


def trains_with_vllm(hardware: Hardware) -> bool:
    """A trainer imports vLLM itself, so `auto` first sees whether that works."""
    return uses_vllm(hardware) and (hardware.vllm is True or _imports_vllm())


@cache
def _imports_vllm() -> bool:
    tried = subprocess.run(
        [sys.executable, "-P", "-c", "from vllm import LLM"], capture_output=True, text=True
    )
    if tried.returncode:
        cause = tried.stderr.strip().rpartition("\n")[2]
        note(f"vLLM is installed, but cannot be imported ({cause}). Training goes on without it.")
    return not tried.returncode


def gpu_memory() -> int:
    """In bytes. With no GPU, the machine's own memory stands in."""
    if device() == "cuda":
        return int(torch.cuda.get_device_properties(0).total_memory)
    return int(psutil.virtual_memory().total)


def spare_memory() -> int:
    """The bytes that this process can still take."""
    if device() == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    processes = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    return int(psutil.virtual_memory().available // processes)


def free_memory() -> None:
    """A trainer holds its model in reference cycles; the next stage needs the room."""
    gc.collect()
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":  # It would keep the freed memory, in pieces too small to use.
        ctypes.CDLL(None).malloc_trim(0)
