"""The graph model of the headline result. It follows the steps of headline.py.

python benchmarks/headline_graphs.py train DATA       # SFT on graphs of the model's own right replies
python benchmarks/headline_graphs.py validate DATA    # on the choosing problems, which it did not learn
python benchmarks/headline_graphs.py test DATA
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import mean

from headline import (
    CHOOSING_IDS,
    CREDIT,
    MODEL,
    RESULTS,
    TEST_IDS,
    ask_trained,
    learn,
    listed,
    opened,
    records,
)
from public_data import read

from thinkshape.data.files import write_jsonl
from thinkshape.decoding.draft_first import DRAFT
from thinkshape.tuning.candidates import Candidate
from thinkshape.tuning.sharing import Shared

RUN = Path("runs/headline")
# The longest drafts that stayed within a point of full thinking on the choosing problems.
GRAPH_DRAFT = Candidate.of("draft-first", model=str(RUN), tokens=192)
PLAIN_DRAFT = Candidate.of("draft-first", tokens=256)


def train(_data):
    held_out = CHOOSING_IDS.read_text().split()
    learn((row for row in read(RESULTS / "sources.jsonl.gz") if row["id"] not in held_out), RUN, {})


class Drafted:
    """A Model for one problem, which cuts its drafts from the graph and the rest from full thinking."""

    def __init__(self, baseline, *callers):
        self._thinking, self._graph = (Shared(each, baseline, each.engine.model) for each in callers)

    def generate(self, requests):
        (request,) = requests
        model = self._graph if request.purpose == DRAFT else self._thinking
        return model.generate([replace(request, purpose="", logprobs=False)])


def drafted(problems, candidate):
    (baseline, thinker), (_, drafter) = opened(problems, MODEL), opened(problems, str(RUN))
    evaluation = replace(baseline, decoding=candidate.decoding)
    written = {
        draw: evaluation.write(thinker.engine, draw, Drafted(baseline.request(*draw), thinker, drafter))
        for draw in baseline.draws
    }
    return [output.to_json() | {"trace": None, "credit": CREDIT} for output in evaluation.outputs(written)]


def validate(data):
    problems = listed(data, "train", CHOOSING_IDS)
    ask_trained(problems, RUN, "choosing-graph")
    for tokens in (128, 192, 256, None):
        rows = drafted(problems, Candidate.of("draft-first", model=str(RUN), tokens=tokens))
        spent = mean(row["tokens"] + row["discarded_tokens"] for row in rows)
        print(f"Drafts of up to {tokens}: {sum(row['correct'] for row in rows)} right, {spent:.0f} tokens")


def test(data):
    problems = listed(data, "test", TEST_IDS)
    ask_trained(problems, RUN, "graph")
    write_jsonl(RESULTS / "graph-draft.jsonl.gz", drafted(problems, GRAPH_DRAFT))
    write_jsonl(RESULTS / "no-thinking-draft.jsonl.gz", records(problems, PLAIN_DRAFT))


if __name__ == "__main__":
    steps = {step.__name__: step for step in (train, validate, test)}
    steps[sys.argv[1]](Path(sys.argv[2]))
