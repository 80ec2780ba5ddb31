"""The tables of docs/results.md follow from the committed records."""

import json
from pathlib import Path
from statistics import mean

import pytest
from support import read_jsonl

from thinkshape.core.statistics import share_interval

ROOT = Path(__file__).parents[1]
LINES = (ROOT / "docs" / "results.md").read_text(encoding="utf-8").replace("\N{MINUS SIGN}", "-").splitlines()
GAMING = {"SFT": "paper_sft", "GRPO, `paper`": "paper_grpo", "GRPO, `guarded`": "guarded_grpo"}


def records_of(model):
    return ROOT / "results" / "diversity-gaming" / f"{GAMING[model]}_generated_standard.jsonl"


def table_row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


@pytest.mark.parametrize("model", GAMING)
def test_accuracy_length_and_tags_under_each_diversity_reward(model):
    records = read_jsonl(records_of(model))
    right = sum(record["correct"] for record in records)
    low, high = share_interval(right, len(records))
    accuracy = f"{right / len(records):.0%} ({100 * low:.0f}\N{EN DASH}{high:.0%})"
    tokens = round(mean(record["tokens"] for record in records))
    overflows = sum(record["finish_reason"] == "length" for record in records)
    tags = (
        mean(record["metrics"][name] for record in records)
        for name in ("transitions", "candidates", "unique")
    )
    assert table_row(model, accuracy, tokens, overflows, *(f"{count:.2f}" for count in tags)) in LINES


@pytest.mark.parametrize(
    ("before", "after"),
    [("SFT", "GRPO, `paper`"), ("SFT", "GRPO, `guarded`"), ("GRPO, `paper`", "GRPO, `guarded`")],
)
def test_verdicts_between_the_diversity_rewards(cli, before, after):
    found = json.loads(cli("compare", records_of(before), records_of(after), "--json")[1])
    points = (100 * share for share in (found["accuracy_change"], *found["accuracy_interval"]))
    change = "{:+.0f} ({:+.0f} to {:+.0f})".format(*points)
    ratio = "{:.2f} ({:.2f} to {:.2f})".format(found["token_ratio"], *found["token_ratio_interval"])
    assert table_row(before, after, f"`{found['verdict']}`", change, ratio) in LINES
