"""The `trim` model of the headline result. It follows the steps of headline.py.

python benchmarks/headline_trim.py train DATA       # SFT on the model's own right traces, cut
python benchmarks/headline_trim.py validate DATA    # on the choosing problems that it did not learn
python benchmarks/headline_trim.py test DATA
"""

import sys
from pathlib import Path

from headline import CHOOSING_IDS, RESULTS, TEST_IDS, listed, records, write
from public_data import read

from thinkshape import run
from thinkshape.data.files import write_jsonl
from thinkshape.tuning.candidates import STANDARD

RUN = Path("runs/headline-trim")
HELD_OUT = 24


def train(_data):
    file = RUN.with_suffix(".jsonl")
    rows = (
        {"id": row["id"], "question": row["question"], "answer": row["answer"], "trace": row["completion"]}
        for row in list(read(RESULTS / "choosing.jsonl.gz"))[:-HELD_OUT]
        if row["correct"]
    )
    write_jsonl(file, rows)
    overrides = {"data": {"train": str(file)}, "traces": None, "evaluate": None, "general_check": False}
    overrides |= {"method": "trim", "sft.learning_rate": 2e-4, "sft.micro_batch_size": 1}
    run("gsm8k-3b", RUN, overrides=overrides)


def validate(data):
    problems = listed(data, "train", CHOOSING_IDS)[-HELD_OUT:]
    write(problems, [STANDARD], str(RUN))
    write_jsonl(RESULTS / "choosing-trim.jsonl.gz", records(problems, STANDARD, str(RUN)))


def test(data):
    problems = listed(data, "test", TEST_IDS)
    write(problems, [STANDARD], str(RUN))
    write_jsonl(RESULTS / "trim.jsonl.gz", records(problems, STANDARD, str(RUN)))


if __name__ == "__main__":
    steps = {step.__name__: step for step in (train, validate, test)}
    steps[sys.argv[1]](Path(sys.argv[2]))
