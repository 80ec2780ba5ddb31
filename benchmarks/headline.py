"""The runs behind the headline result: SmolLM3-3B on GSM8K, in int8.

    python benchmarks/headline.py draw DATA        # the test problems' ids
    python benchmarks/headline.py choose DATA      # training problems, to choose settings on
    python benchmarks/headline.py test DATA        # full thinking and early exit, as `tune` tests them
    python benchmarks/headline.py controls DATA    # thinking off, and a fixed budget of equal cost
    python benchmarks/headline.py sources DATA     # replies to training problems, to make graphs of

DATA is the folder of public data. Every call is saved in results/headline/calls.jsonl as it ends, so a step
can be stopped and run again.
"""

import shutil
import sys
from bisect import bisect_left
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import date
from functools import cache
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import avx512
import torch
from public_data import read

from thinkshape import Problem, load_problems, run, tune
from thinkshape.api.evaluate import open_model
from thinkshape.core.settings import Generation
from thinkshape.data.files import write_jsonl
from thinkshape.data.overlap import overlapping
from thinkshape.decoding.base import Decoding
from thinkshape.decoding.continuing import CLOSING
from thinkshape.decoding.early_exit import LEAD_IN
from thinkshape.decoding.policy import ALL, Policy
from thinkshape.models.budget import Budget
from thinkshape.models.caller import Caller
from thinkshape.models.engines import Engines
from thinkshape.models.saved_calls import SavedCalls
from thinkshape.stages.evaluate import Evaluation
from thinkshape.storage import write_json
from thinkshape.tuning.candidates import STANDARD, Candidate
from thinkshape.tuning.sharing import Shared
from thinkshape.tuning.trials import ModelTrials

MODEL = "HuggingFaceTB/SmolLM3-3B"
ENGINES = Engines("int8", today=date(2026, 12, 31))  # The chat template writes the date.
SETTINGS = Generation(max_tokens=8192, batch_size=12 if avx512.can_run() else 8)
PROCESSES = 2  # Each takes up to 11 GB.
RESULTS = Path("results/headline")
TEST_IDS, CHOOSING_IDS = RESULTS / "test_ids.txt", RESULTS / "choosing_ids.txt"
CALLS = RESULTS / "calls.jsonl"
TRACES = "traces/math_gsm8k_traces.jsonl.gz"
CREDIT = "The question and its answer are from GSM8K (Cobbe et al. 2021), (c) 2021 OpenAI, MIT licence."
TESTED, SOURCES, SAMPLE_SIZE = 500, 820, 50
UNFINISHED = ("9", "218", "362", "503", "599")  # Sources that ran far longer than the others.
SAMPLE = Path("src/thinkshape/data/sample.jsonl.gz")
EARLY_EXIT = Candidate.of("early-exit", confidence=0.95, repeats=2)
FORCED = Candidate.of("early-exit", reply="forced")
# It never exits, so it takes every probe while the thinking is still in the KV cache.
ALL_PROBES = Candidate.of("early-exit", repeats=1000)
NO_THINKING = Candidate.of("no-thinking")


def opened(problems, model):
    """A trained model gets the same prompt, and saves its log-probabilities, so that it can be a draft."""
    engine, prompt = open_model(MODEL, ENGINES, problems, SETTINGS, None, None)
    overrides = {}
    if model != MODEL:
        engine, overrides = ENGINES.open(model, SETTINGS.batch_size), {"logprobs": True}
    caller = Caller(engine, SavedCalls(CALLS), Budget(), overrides=overrides)
    return Evaluation(problems, prompt, SETTINGS, Decoding(), 0), caller


def write_share(problems, candidates, model):
    torch.set_num_threads(1)
    avx512.use()
    baseline, caller = opened(problems, model)
    wanted = dict.fromkeys(range(len(problems)), candidates)
    ModelTrials(baseline, candidates, caller).run(wanted, "write")


def write(problems, candidates, model=MODEL):
    """Makes the calls that `tune` would, in a process for each core, which is faster than torch's threads."""
    shares = [problems[first::PROCESSES] for first in range(PROCESSES)]
    with ProcessPoolExecutor(PROCESSES, get_context("spawn")) as pool:
        list(pool.map(write_share, shares, repeat(candidates), repeat(model)))


class ProbeLog:
    """A Model that lists the probes that pass through it. `at` counts the characters before a probe."""

    def __init__(self, model):
        self._model, self.probes = model, []

    def generate(self, requests):
        answers = self._model.generate(requests)
        self.probes += [
            {"at": len(request.prefix.removesuffix(CLOSING + LEAD_IN)), "text": answer.text}
            | {key: getattr(answer, key) for key in ("logprob", "tokens", "finish_reason")}
            for request, answer in zip(requests, answers, strict=True)
            if request.purpose == "probe"
        ]
        return answers


def records(problems, candidate, model=MODEL):
    """As `tune` saves them, with their probes. The baseline has every probe, though it pays for none."""
    baseline, caller = opened(problems, model)

    def under(way):
        return replace(baseline, decoding=Policy(None, {ALL: way.decoding}))

    @cache  # One replay gives both the output and its probes.
    def replay(way, draw):
        log = ProbeLog(Shared(caller, baseline.request(*draw), caller.engine.model))
        return under(way).write(caller.engine, draw, log), log.probes

    outputs = under(candidate).outputs({draw: replay(candidate, draw)[0] for draw in baseline.draws})
    probed = ALL_PROBES if (model, candidate) == (MODEL, STANDARD) else candidate
    return [
        output.to_json() | {"trace": None, "probes": replay(probed, draw)[1], "credit": CREDIT}
        for draw, output in zip(baseline.draws, outputs, strict=True)
    ]


def learn(outputs, folder, changes):
    """The training of the recipe `gsm8k-3b`, on those of our saved outputs that are right."""
    file = folder.with_suffix(".jsonl")
    rows = (
        {"id": row["id"], "question": row["question"], "answer": row["answer"], "trace": row["completion"]}
        for row in outputs
        if row["correct"]
    )
    write_jsonl(file, rows)
    overrides = {"data": {"train": str(file)}, "traces": None, "evaluate": None, "general_check": False}
    run("gsm8k-3b", folder, overrides=overrides | changes)


def ask_trained(problems, folder, name):
    write(problems, [STANDARD], str(folder))
    write_jsonl(RESULTS / f"{name}.jsonl.gz", records(problems, STANDARD, str(folder)))


def gsm8k(data, split, limit=None):
    return load_problems("gsm8k", split=split, limit=limit, folder=data / "benchmarks")


def listed(data, split, file):
    ids = file.read_text().split()
    return [problem for problem in gsm8k(data, split) if problem.id in ids]


def draw(data):
    """The test problems, by seed, from those that no earlier result or rule has seen."""
    seen = {row["id"] for row in read(Path("results/gsm8k-3b/default_base_gsm8k_standard.jsonl"))}
    files = ("graded/gsm8k_model_solutions.jsonl", "traces/disco_tagged_gsm8k.jsonl", TRACES)
    asked = [
        Problem(row.get("problem") or row["question"], "") for name in files for row in read(data / name)
    ]
    problems = gsm8k(data, "test")
    seen |= {problems[place].id for place in overlapping(problems, asked)}
    unused = [problem.id for problem in problems if problem.id not in seen]
    TEST_IDS.write_text("\n".join(sorted(Random(0).sample(unused, TESTED), key=int)) + "\n")
    print(f"Drew {TESTED} of the {len(unused)} unused problems.")


def choose(data):
    problems = listed(data, "train", CHOOSING_IDS)
    write(problems, [STANDARD, ALL_PROBES])
    thinking = records(problems, STANDARD)
    write_jsonl(RESULTS / "choosing.jsonl.gz", thinking)
    write_jsonl(SAMPLE, thinking[:SAMPLE_SIZE])


def test(data):
    problems = listed(data, "test", TEST_IDS)
    write(problems, [STANDARD, ALL_PROBES, EARLY_EXIT])
    write_jsonl(RESULTS / "thinking.jsonl.gz", records(problems, STANDARD))
    write_jsonl(RESULTS / "tuned.jsonl.gz", records(problems, EARLY_EXIT))
    write_jsonl(RESULTS / "forced.jsonl.gz", records(problems, FORCED))
    run_tune(data, problems)


def run_tune(data, problems):
    """`tune` itself, which finds every call saved."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(CALLS, folder)
        rows = ({"id": each.id, "question": each.question, "answer": each.answer} for each in problems)
        write_jsonl(folder / "test.jsonl", rows)
        found = tune(
            MODEL,
            "gsm8k",
            split=f"train[:{SAMPLE_SIZE}]",
            data_folder=data / "benchmarks",
            test_on=folder / "test.jsonl",
            candidate=EARLY_EXIT.name,
            precision="int8",
            max_tokens=SETTINGS.max_tokens,
            out=folder,
        )
        shutil.copy(found.policy, RESULTS)
        write_json(RESULTS / "tune.json", found.to_json() | {"policy": found.policy.name, "report": None})


def equal_budget():
    """The budget that leaves as much thinking as early exit's, with its probes. No grade plays a part."""
    lengths = [row["thinking_tokens"] for row in read(RESULTS / "thinking.jsonl.gz")]
    spent = sum(row["thinking_tokens"] + row["discarded_tokens"] for row in read(RESULTS / "tuned.jsonl.gz"))
    tokens = bisect_left(range(max(lengths)), spent, key=lambda cap: sum(min(cap, each) for each in lengths))
    return Candidate.of("thinking-budget", tokens=tokens)


def controls(data):
    problems = listed(data, "test", TEST_IDS)
    for candidate in (NO_THINKING, equal_budget()):
        write(problems, [candidate])
        write_jsonl(RESULTS / f"{candidate.decoding.name}.jsonl.gz", records(problems, candidate))


def sources(data):
    problems = [problem for problem in gsm8k(data, "train", SOURCES) if problem.id not in UNFINISHED]
    write(problems, [NO_THINKING])
    write_jsonl(RESULTS / "sources.jsonl.gz", records(problems, NO_THINKING))


if __name__ == "__main__":
    steps = {step.__name__: step for step in (draw, choose, test, controls, sources)}
    steps[sys.argv[1]](Path(sys.argv[2]))
