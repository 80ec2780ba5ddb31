"""A run's verdicts and counts for each problem, without the questions or the text, and its training curves.

`thinkshape compare` reads the files of problems. Usage: python benchmarks/keep_records.py RUN FOLDER
"""

import json
import sys
from pathlib import Path

from public_data import read

from thinkshape.data.files import write_jsonl
from thinkshape.runs.results import ROW_KEYS, distinct_rows, read_results

COUNTS = ("tokens", "thinking_tokens", "discarded_tokens", "prompt_tokens")
OF_A_PROBLEM = ("id", "correct", "finish_reason", *COUNTS, "metrics")
OF_A_STEP = ("step", "reward", "terms/", "metrics/", "completions/mean_length", "completions/clipped_ratio")

run, folder = map(Path, sys.argv[1:])
for row in distinct_rows(read_results(run)):
    records = ({key: record.get(key) for key in OF_A_PROBLEM} for record in read(run / row["outputs"]))
    write_jsonl(folder / f"{'_'.join(row[key] for key in ROW_KEYS)}.jsonl", records)

for variant, stages in json.loads((run / "run.json").read_text(encoding="utf-8"))["variants"].items():
    if "grpo" in stages:
        log = read(run / stages["grpo"] / "metrics.jsonl")
        steps = ({key: step[key] for key in step if key.startswith(OF_A_STEP)} for step in log)
        write_jsonl(folder / "training" / f"{variant}.jsonl", steps)
    for stage in ("sft", "grpo"):
        if stage in stages and (measures := run / stages[stage] / "validation.jsonl").exists():
            write_jsonl(folder / "validation" / f"{variant}_{stage}.jsonl", read(measures))
