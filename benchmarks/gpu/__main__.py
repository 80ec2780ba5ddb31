"""Does thinkshape work on this GPU? `make check-gpu`, or `python benchmarks/gpu [PART ...]`.

It needs no network and no weights. Each part runs in a process of its own, and prints its results as they
come. The status is 1 if a check fails. With --small, the same parts run on a CPU, on a far smaller model.
"""

import argparse
import multiprocessing
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from part import run_part

# Each part is a function of that name, in this module.
PARTS = {
    "full": "learning",
    "lora": "learning",
    "resume": "learning",
    "memory": "peaks",
    "sft": "speeds",
    "grpo": "speeds",
    "generation": "speeds",
    "vllm": "learning",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(PARTS)}. By default, all but vllm")
    parser.add_argument("--small", action="store_true", help="scale it down, for a CPU")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    if "vllm" in options.parts and not find_spec("vllm"):
        parser.error("vLLM is not installed")
    os.environ |= {"HF_HUB_OFFLINE": "1"} | ({"CUDA_VISIBLE_DEVICES": ""} if options.small else {})
    import torch

    has_gpu = torch.cuda.is_available()
    if not (has_gpu or options.small):
        parser.error("there is no GPU. Pass --small to try the check itself on a CPU")
    print(
        f"{torch.cuda.get_device_name() if has_gpu else 'A CPU'}, with torch {torch.__version__}", flush=True
    )
    # A fork saves the imports, but CUDA does not survive one.
    context = multiprocessing.get_context("spawn" if has_gpu else "forkserver")
    context.set_forkserver_preload(["thinkshape.training.trainer", "thinkshape.training.trl_internals"])
    started, failed = time.monotonic(), []
    with TemporaryDirectory() as folder:
        for part in options.parts or [part for part in PARTS if part != "vllm"]:
            process = context.Process(target=run_part, args=(PARTS[part], part, Path(folder), options.small))
            process.start()
            process.join()
            if process.exitcode:
                failed.append(part)
                print(f"FAILED  {part}: it ended with status {process.exitcode}", flush=True)
    outcome = f"Failed: {', '.join(failed)}." if failed else "All checks passed."
    print(f"{outcome} It took {time.monotonic() - started:.0f} s.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
