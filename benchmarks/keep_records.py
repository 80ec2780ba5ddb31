"""A run's verdicts and token counts for each problem, without the questions or the text.

`thinkshape compare` reads the files that this writes. Usage: python benchmarks/keep_records.py RUN FOLDER
"""

import sys
from pathlib import Path

from public_data import read

from thinkshape.data.files import write_jsonl
from thinkshape.runs.results import ROW_KEYS, distinct_rows, read_results

KEPT = ("id", "correct", "tokens", "thinking_tokens", "discarded_tokens", "prompt_tokens", "finish_reason")

run, folder = map(Path, sys.argv[1:])
for row in distinct_rows(read_results(run)):
    records = ({key: record[key] for key in KEPT} for record in read(run / row["outputs"]))
    write_jsonl(folder / f"{'_'.join(row[key] for key in ROW_KEYS)}.jsonl", records)
