"""The choice and the verdict, on files of outputs and in simulation."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import public_file

import thinkshape as ts
from thinkshape.core.statistics import TAIL, chance_within, change_interval
from thinkshape.decoding.policy import Policy
from thinkshape.tasks import Problem
from thinkshape.tuning.search import split

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "tune_simulation.py"))
SIZE = 400


def save(path, length, is_right=lambda team, n: True, teams="ab", **cells):
    rows = (
        {"id": f"{team}{n}", "team": team, "correct": is_right(team, n), "tokens": length + n % 7}
        | {key: cell(team, n) for key, cell in cells.items()}
        for team in teams
        for n in range(SIZE)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def held_out(team):
    problems = [Problem("", "", f"{team}{n}") for n in range(SIZE)]
    return set(split(problems, 0, None, None)["all"].held_out)


@pytest.fixture
def baseline(tmp_path):
    return save(tmp_path / "baseline.jsonl", 800)


def test_candidates_at_the_margin_are_seldom_recommended():
    world = SIMULATION["at_the_margin"](1, 0.01)
    assert (
        sum(SIMULATION["recommends_any"](SIMULATION["chosen"](world, 500, seed)) for seed in range(40)) <= 2
    )


def test_thinking_is_switched_off_where_that_is_harmless_and_nowhere_else():
    world = SIMULATION["easy_and_hard"](SIMULATION["HARMLESS"])
    choices = (SIMULATION["chosen"](world, 1000, seed, with_drafts=True) for seed in range(20))
    assert sum(map(SIMULATION["switches_off_easy_alone"], choices)) >= 18


@pytest.mark.parametrize(
    ("lost", "gained", "later"), [(0.005, 0.005, 400), (0.01, 0, 750), (0.04, 0.04, 900)]
)
def test_the_chance_of_a_pass_is_near_that_of_the_real_interval(lost, gained, later):
    shares = {-1: lost, 0: 1 - lost - gained, 1: gained}
    seen = np.repeat([*shares], [round(200_000 * share) for share in shares.values()])
    draws = np.random.default_rng(0).multinomial(later, [*shares.values()], 200)
    passes = [change_interval(dict(zip(shares, each, strict=True)), TAIL)[0] >= -0.02 for each in draws]
    assert chance_within(seen, later, 0.02, TAIL) == pytest.approx(np.mean(passes), abs=0.12)


def test_copies_of_a_problem_stay_on_one_side_whatever_rows_are_added():
    def sides(problems, seed=0):
        groups = split(problems, seed, "group", None).values()
        return {problems[place].id for each in groups for place in each.held_out}

    first = [Problem(f"What is {n} + 1?", "", f"a{n}", group="a") for n in range(100)]
    copies = [Problem(f"what is  {n}+1", "", f"b{n}", group="b") for n in range(100)]
    held = sides(first)
    assert sides(copies + first) == held | {each.replace("a", "b") for each in held}
    assert 60 < len(held) < 90 and sides(first, seed=1) != held


def test_the_overall_verdict_gains_nothing_from_a_group_that_fails_its_test(baseline, tmp_path):
    lost = sorted(held_out("b"))[:4]
    off = save(tmp_path / "no_thinking.jsonl", 100, lambda team, n: team == "a" or n not in lost)
    found = ts.tune(baseline, off, by="team", out=tmp_path)
    assert found.chosen == {"a": "no-thinking", "b": "standard"}
    assert found.accuracy_change == pytest.approx(-4 / found.n) and found.accuracy_interval[0] > -0.02
    assert found.verdict == "inconclusive" and "what was tested for b" in found.sentence
    assert found.token_ratio < 0.2 and 0.5 < found.policy_token_ratio < 0.6
    assert (
        found.groups["b"]["problems_needed"] > found.groups["b"]["n"]
        and found.groups["b"]["comparisons"] == 2
    )


def test_a_group_that_stays_on_standard_casts_no_doubt_with_its_cut_off_outputs(tmp_path):
    ending = {"finish_reason": lambda team, n: "length" if team == "b" and n % 5 == 0 else "stop"}
    baseline = save(tmp_path / "baseline.jsonl", 800, **ending)
    off = save(tmp_path / "off.jsonl", 100, lambda team, n: team == "a")
    found = ts.tune(baseline, off, by="team", out=tmp_path)
    assert (found.chosen, found.verdict) == ({"a": "no-thinking", "b": "standard"}, "pass")
    assert found.groups["a"]["comparisons"] == 1
    assert [row["n"] for row in found.candidates if (row["group"], row["name"]) == ("b", "no-thinking")] == [
        20
    ]


def test_a_safe_saving_is_chosen_over_a_larger_one_that_is_too_noisy_to_pass(tmp_path, cli):
    baseline = save(tmp_path / "baseline.jsonl", 800, lambda team, n: n % 10 != 0)
    noisy = save(tmp_path / "noisy.jsonl", 100, lambda team, n: n % 10 != 1)
    safe = save(tmp_path / "safe.jsonl", 500, lambda team, n: n % 10 != 0)
    status, printed, _ = cli("tune", baseline, "--on", noisy, safe, baseline, "--out", "out", "--json")
    found = json.loads(printed)
    assert (status, found["chosen"]) == (0, {"all": "safe.jsonl"}) and "--candidate" in found[
        "recommendation"
    ]
    assert Policy.read("out").decoding_for("").name == "standard"
    named = ts.tune(baseline, [noisy, safe], candidate=["concise", "thinking-budget:tokens=400"], out="out")
    assert Policy.read(named).decoding_for("").tokens == 400


def test_more_accuracy_with_no_saving_on_the_held_out_problems_is_not_recommended(tmp_path):
    held = held_out("a")
    baseline = save(tmp_path / "baseline.jsonl", 800, lambda team, n: n % 4 > 0, teams="a")
    dear = save(tmp_path / "concise.jsonl", 0, teams="a", tokens=lambda team, n: 900 if n in held else 100)
    found = ts.tune(baseline, dear, out=tmp_path)
    assert (found.chosen, found.verdict) == ({"all": "standard"}, "inconclusive")
    assert "must also be shown to save tokens" in found.sentence


def test_rows_that_a_file_leaves_out_count_against_it(baseline, tmp_path):
    off = save(tmp_path / "off.jsonl", 100)
    off.write_text("".join(row for n, row in enumerate(off.read_text().splitlines(True)) if n % 20))
    found = ts.tune(baseline, off, out=tmp_path)
    assert found.chosen == {"all": "standard"} and "40 problem(s) are only in" in found.warnings[0]


def test_a_tiny_group_stays_on_standard_and_widens_no_other_test(tmp_path):
    name = "<script>x</script>"
    team = {"desk": lambda team, n: name if n < 6 else "main"}
    baseline, off = save(tmp_path / "baseline.jsonl", 800, **team), save(tmp_path / "off.jsonl", 100)
    found = ts.tune(baseline, off, by="desk", out=tmp_path)
    assert (found.chosen, found.verdict) == ({name: "standard", "main": "no-thinking"}, "pass")
    assert (found.groups[name]["problems_needed"], found.groups["main"]["comparisons"]) == (183, 1)
    assert "<script" not in found.report.read_text() and "&lt;script" in found.report.read_text()


def test_the_result_on_qwen3s_records_is_as_the_docs_give_it(tmp_path):
    files = [public_file(f"modes/qwen3_8b_gsm8k_{mode}.jsonl") for mode in ("thinking", "no_thinking")]
    found = ts.tune(*files, hard_cap=True, out=tmp_path)
    assert (found.groups["all"]["tested"], found.verdict) == ("draft-first(tokens=512)", "inconclusive")
    assert "-0.5 points (95% interval -2.1 to +1.1), with 0.21 times" in found.sentence
    assert (found.n, found.problems_needed, found.chosen) == (996, 1200, {"all": "standard"})
