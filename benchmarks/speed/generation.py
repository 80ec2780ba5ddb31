"""Greedy answers to the first GSM8K test problems, from the quick start's SFT model, with its settings.

The baseline and thinkshape get the prompts sorted by length, and have the same batch size and precision.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import torch
from apart import apart

import thinkshape as ts
from thinkshape.core.types import Request
from thinkshape.methods import prompt_for
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.hardware import device
from thinkshape.models.local import LocalModel
from thinkshape.runs.loading import load_recipe

sys.path.append(str(Path(__file__).parents[2] / "tests"))
import real_server

PROMPTS = 128
RECIPE = load_recipe("quickstart")
BATCH, MAX_TOKENS = RECIPE.evaluate.batch_size, RECIPE.evaluate.max_tokens
SLOT_TOKENS = 512


def contenders(data: Path) -> dict[str, Callable[[], float]]:
    # `make demo` has left it there, or it is trained now.
    run = ts.run("quickstart", dry_run=True)
    sft = next(stage for stage in run.stages if stage["stage"] == "sft")
    if sft["status"] == "pending":
        ts.run("quickstart", until="sft")
    model = run.folder / sft["folder"] / "model"
    problems = ts.load_problems(data / "benchmarks" / "gsm8k_test.jsonl", limit=PROMPTS)
    problems.sort(key=lambda problem: -len(problem.question))
    requests = [
        prompt_for(ts.GraphMethod(), None, evaluation=True).request(problem, MAX_TOKENS)
        for problem in problems
    ]
    found = {
        "baseline": apart(_transformers, model, requests),
        "thinkshape": apart(_thinkshape, model, requests),
    }
    if real_server.find_program():
        return found | {"llama.cpp, Q8_0": apart(_llama_cpp, model, requests)}
    print("llama.cpp is left out, since there is no llama-server.", file=sys.stderr)
    return found


def _batches(requests: list[Request]) -> list[list[Request]]:
    return [requests[first : first + BATCH] for first in range(0, len(requests), BATCH)]


def _transformers(folder: Path, requests: list[Request]) -> tuple[int, float]:
    checkpoint = Checkpoint(folder, RECIPE.precision)
    model, chat = checkpoint.load().to(device()).eval(), checkpoint.chat
    tokens, began = 0, time.perf_counter()
    for batch in _batches(requests):
        prompts = {"input_ids": [chat.prompt_ids(request.messages) for request in batch]}
        inputs = chat.tokenizer.pad(prompts, padding_side="left", return_tensors="pt").to(device())
        output = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        stops = torch.isin(
            output[:, inputs["input_ids"].shape[1] :].cpu(), torch.tensor(checkpoint.stop_tokens)
        )
        tokens += int((stops.cumsum(1) - stops.int() == 0).sum())
    return tokens, time.perf_counter() - began


def _thinkshape(folder: Path, requests: list[Request]) -> tuple[int, float]:
    model = LocalModel(Checkpoint(folder, RECIPE.precision), batch_size=BATCH)
    model._runner()  # Loading is outside the clock on every side.
    began = time.perf_counter()
    tokens = sum(completion.tokens for completion in model.generate(requests))
    return tokens, time.perf_counter() - began


def _llama_cpp(folder: Path, requests: list[Request]) -> tuple[int, float]:
    options = ["--parallel", BATCH, "--ctx-size", BATCH * SLOT_TOKENS, "--threads", torch.get_num_threads()]
    with TemporaryDirectory() as scratch, ExitStack() as running:
        real_server.write_gguf(folder, file := Path(scratch, "model.gguf"))
        url = running.enter_context(real_server.serving(Path(scratch), *options, model=file))
        client = running.enter_context(httpx2.Client(base_url=url, timeout=3600, trust_env=False))

        def ask(request: Request) -> int:
            body = {"messages": list(request.messages), "max_tokens": MAX_TOKENS, "temperature": 0}
            reply = client.post("/chat/completions", json=body).raise_for_status().json()
            return reply["usage"]["completion_tokens"]

        began = time.perf_counter()
        with ThreadPoolExecutor(BATCH) as pool:
            return sum(pool.map(ask, requests)), time.perf_counter() - began
