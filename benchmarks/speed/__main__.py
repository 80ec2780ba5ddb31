"""thinkshape beside the stock tools: `make bench`, or `python benchmarks/speed DATA [KEY ...]`.

The contenders of a row take turns, each time in a new process. A ratio is of the medians of their rates.
Contenders other than the baseline and thinkshape are there for comparison, and run once.
"""

import argparse
import json
import os
import platform
import sys
from pathlib import Path
from statistics import median

import generation
import grading
import proxy
import training
from rich.console import Console
from rich.table import Table

ROWS = {
    "grpo_step": ("tokens", training.grpo_contenders),
    "sft": ("tokens", training.sft_contenders),
    "generate": ("tokens", generation.contenders),
    "grading": ("outputs", grading.contenders),
    "proxy": ("tokens", proxy.contenders),
}


def measure(key: str, data: Path, rounds: int) -> dict[str, list[float]]:
    contenders = ROWS[key][1](data)
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(rounds):
        for name in ("baseline", "thinkshape") if turn else contenders:
            rates[name].append(contenders[name]())
            print(f"{key}, {name}: {rates[name][-1]:,.1f} {ROWS[key][0]} a second", file=sys.stderr)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with benchmarks/ and graded/")
    parser.add_argument("keys", nargs="*", help=f"some of: {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("build/bench.json"))
    options = parser.parse_args()
    if unknown := set(options.keys) - ROWS.keys():
        parser.error(f"there is no row {unknown.pop()}")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    results = {"machine": {"processor": platform.machine(), "cores": os.cpu_count()}, "rates": {}}
    table = Table("key", "contender", "a second", "range", "× baseline", box=None)
    for key in options.keys or ROWS:
        rates = results["rates"][key] = measure(key, options.data, options.rounds)
        results[key] = median(rates["thinkshape"]) / median(rates["baseline"])
        options.out.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
        for name, values in rates.items():
            rate, spread = f"{median(values):,.1f} {ROWS[key][0]}", f"{min(values):,.1f}–{max(values):,.1f}"
            table.add_row(key, name, rate, spread, f"{median(values) / median(rates['baseline']):.2f}")
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
