"""A small model goes through every stage in bfloat16, and learns to add. The sizes are the same on a CPU."""

import json
import math
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from models import build, sums
from part import Results

import thinkshape as ts
from thinkshape.runs.manifest import SUMMARIES

LEAST_ACCURACY = 0.6
GRPO_STEPS = 12


def full(folder: Path, small: bool) -> Results:
    return _learn(folder, "full", {})


def lora(folder: Path, small: bool) -> Results:
    return _learn(folder, "lora", {"sft.lora": {"rank": 32, "alpha": 64}, "grpo.lora": True})


def vllm(folder: Path, small: bool) -> Results:
    return _learn(folder, "vllm", {"hardware.vllm": True})


def resume(folder: Path, small: bool) -> Results:
    """GRPO is killed once it has saved. A step that is done again would log another time."""
    recipe, out = _recipe(folder), folder / "resume"
    recipe = {key: recipe[key] for key in ("model", "method", "precision", "hardware", "data", "grpo")}
    recipe["grpo"] |= {"steps": GRPO_STEPS, "save_minutes": 0, "patience": GRPO_STEPS + 1}
    recipe["data"] = {"train": recipe["data"]["grpo"]}
    (file := folder / "resume.json").write_text(json.dumps(recipe | {"general_check": False}))
    with subprocess.Popen([sys.executable, "-m", "thinkshape", "run", file, "--out", out]) as run:
        while run.poll() is None and len(_steps(out, "grpo")) < 3:
            time.sleep(0.01)
        run.kill()
    before = _steps(out, "grpo")
    was_cut = 3 <= len(before) < GRPO_STEPS
    yield was_cut, f"killed after {len(before)} of {GRPO_STEPS} steps"
    model, after = ts.run(file, out).model, _steps(out, "grpo")
    is_whole = [step["step"] for step in after] == list(range(1, GRPO_STEPS + 1))
    kept = sum(old == new for old, new in zip(before, after, strict=False))
    yield bool(model) and is_whole and kept >= 2, f"it went on from step {kept}, and logged each step once"


def _learn(folder: Path, name: str, changes: dict[str, Any]) -> Results:
    result = ts.run(_recipe(folder), folder / name, overrides=changes)
    ran = {
        Path(stage["folder"]).name.partition("-")[0] for stage in result.stages if stage["status"] == "ran"
    }
    yield ran == set(SUMMARIES), f"these stages ran: {', '.join(kind for kind in SUMMARIES if kind in ran)}"
    for kind in ("sft", "grpo"):
        steps = _steps(result.folder, kind)
        is_finite = all(math.isfinite(step[key]) for step in steps for key in ("loss", "grad_norm"))
        moved = sum(step["grad_norm"] > 0 for step in steps)
        yield is_finite and moved > 0, f"{moved} of {kind}'s {len(steps)} steps had a gradient"
    accuracy = {row["model"]: row["accuracy"] for row in result.results}
    has_risen = accuracy["base"] < LEAST_ACCURACY <= min(accuracy["sft"], accuracy["grpo"])
    yield has_risen, "accuracy: " + ", ".join(f"{model} {share:.0%}" for model, share in accuracy.items())


def _recipe(folder: Path) -> dict[str, Any]:
    rows, data = sums(), {}
    parts = {"test": rows[:24], "validation": rows[24:32], "grpo": rows[32:40], "train": rows[40:]}
    for part, chosen in parts.items():
        (file := folder / f"{part}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chosen))
        data[part] = str(file)
    return {
        "model": str(build("learner", folder)),
        "method": "plain",
        "precision": "bfloat16",
        "hardware": {"vllm": False},
        "data": data | {"overlap": "keep"},  # The questions differ by a word or two.
        "sft": {
            "batch_size": 8,
            "micro_batch_size": 8,
            "epochs": 1.5,
            "learning_rate": 5e-3,
            "schedule": "linear",
        },
        "validation": {"every": 1000, "max_tokens": 24, "keep": "last"},
        "filter": {"min": 0, "max": 1, "samples": 2},
        # At this temperature some rollouts go wrong, and so give a signal.
        "grpo": {"steps": 3, "prompts_per_step": 2, "group_size": 8, "temperature": 1.6, "max_tokens": 24},
        "evaluate": {"max_tokens": 24},
        "attention": {"problems": 1},
    }


def _steps(run: Path, kind: str) -> list[dict[str, Any]]:
    texts = (log.read_text() for log in run.glob(f"stages/{kind}-*/metrics.jsonl"))
    return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]
