"""The `trim` model of the headline result. It follows the steps of headline.py.

python benchmarks/headline_trim.py train DATA       # SFT on the model's own right traces, cut
python benchmarks/headline_trim.py validate DATA    # on the choosing problems that it did not learn
python benchmarks/headline_trim.py test DATA
"""

import sys
from pathlib import Path

from headline import CHOOSING_IDS, RESULTS, TEST_IDS, ask_trained, learn, listed
from public_data import read

RUN = Path("runs/headline-trim")
HELD_OUT = 24
# LoRA's default rate, and one long trace at a time to fit in memory.
CHANGES = {"method": "trim", "sft.learning_rate": 2e-4, "sft.micro_batch_size": 1}


def train(_data):
    learn(read(RESULTS / "choosing.jsonl.gz")[:-HELD_OUT], RUN, CHANGES)


def validate(data):
    ask_trained(listed(data, "train", CHOOSING_IDS)[-HELD_OUT:], RUN, "choosing-trim")


def test(data):
    ask_trained(listed(data, "test", TEST_IDS), RUN, "trim")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (train, validate, test)}
    steps[sys.argv[1]](Path(sys.argv[2]))
