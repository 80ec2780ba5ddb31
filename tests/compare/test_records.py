"""Saved outputs, rows and verdicts read back as they were written."""

import json
import shutil
from pathlib import Path

import pytest
from support import read_jsonl

import thinkshape as ts
from thinkshape.analysis.verdicts import judge_run, saved_results
from thinkshape.methods import make_method
from thinkshape.runs.records import Output, Tally, Totals, grade_output
from thinkshape.runs.results import Results

OLD_RUN = Path(__file__).parents[1] / "released/format_1/run"
RULES = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}


@pytest.mark.parametrize("method", [None, "diversity"])
@pytest.mark.parametrize(
    "problem",
    [ts.Problem("Six?", "6"), ts.Problem("Why?", ""), ts.Problem("Greet.", "", "g", "ifeval", meta=RULES)],
)
def test_an_output_and_its_totals_survive_json(problem, method):
    completion = ts.Completion("<think>So \\possibleAnswer{6}.</think>\\boxed{6}", tokens=9)
    output, tally = grade_output(problem, completion, method and make_method(method, {}, None), None), Tally()
    assert Output.from_json(json.loads(json.dumps(output.to_json()))) == output
    for _ in range(2):
        tally.add(output)
    assert Totals.from_json(json.loads(json.dumps(tally.totals().to_json()))) == tally.totals()


def test_a_format_1_run_is_read_whole():
    saved = json.loads((OLD_RUN / "results.json").read_text())["results"]
    for old, row in zip(saved, Results.read(OLD_RUN).rows, strict=True):
        assert old.items() <= row.to_json().items()
        for line in read_jsonl(OLD_RUN / row.outputs):
            assert line.items() <= Output.from_json(line).to_json().items()


def test_saved_verdicts_stand_until_their_terms_change(tmp_path):
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    rows = Results.read(run).rows
    judged = judge_run(run, rows, 0.02)
    (run / "results.json").write_text(json.dumps(judged.to_json()))
    shutil.rmtree(run / "stages")
    assert len(judged.verdicts) == 1 and saved_results(run, rows, 0.02, False).to_json() == judged.to_json()
    assert saved_results(run, rows, 0.05, False) is None
