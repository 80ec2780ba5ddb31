"""The filter samples no more problems than its limit needs."""

import tiny
from support import read_jsonl

import thinkshape as ts

VERIFIER = "class Odd:\n    def verify(self, problem, reply):\n        return len(reply) % 2 == 1\n"


def test_the_filter_stops_early_and_keeps_what_a_full_pass_would(tiny_model, tmp_path):
    def run(name, **settings):
        changes = {
            "verifier": f"{tmp_path}/own.py:Odd",
            "data": {"grpo": {"source": "generated", "limit": 40}},
        }
        recipe = tiny.recipe(tiny_model, sft=None, evaluate=None, **changes)
        recipe["filter"] = {"samples": 2, "batch_size": 2} | settings
        result = ts.run(recipe, tmp_path / name, until="filter")
        rows = read_jsonl(result.folder / result.stages[0]["folder"] / "pass_rates.jsonl")
        return rows, len(read_jsonl(result.folder / "calls/filter.jsonl"))

    (tmp_path / "own.py").write_text(VERIFIER)
    every, all_calls = run("every")
    few, calls = run("few", limit=3)
    assert calls < 30 and all_calls == 80 and sum(row["kept"] for row in few) == 3
    assert all(row == full for row, full in zip(few, every, strict=True) if row["pass_rate"] is not None)
    assert run("wide", limit=3, batch_size=64)[0] == few
