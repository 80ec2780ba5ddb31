import csv
import json
from pathlib import Path

import pytest

GRAPH = '<think>graph TD\nA["1 + 1 = 2"] --> B["2 * 2 = 4"]</think>'


def rows(n, tokens, **changes):
    return [
        {
            "question": f"What is {i} + 0?",
            "answer": i,
            "completion": f"\\boxed{{{i}}}",
            "tokens": tokens + i % 9,
        }
        | changes
        for i in range(n)
    ]


def without(key, given):
    return [{name: value for name, value in row.items() if name != key} for row in given]


@pytest.fixture
def compare(cli):
    def run(before, after, *flags):
        for name, side in (("before", before), ("after", after)):
            Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in side))
        status, out, err = cli("compare", "before.jsonl", "after.jsonl", *flags)
        return status, json.loads(out) if out and "--json" in flags else out, err

    return run


def test_half_the_tokens_and_the_same_answers_pass(compare):
    status, found, _ = compare(rows(300, 996), rows(300, 496), "--json", "--check")
    assert (status, found["verdict"], found["n"], found["accuracy_change"]) == (0, "pass", 300, 0)
    assert found["token_ratio"] == pytest.approx(0.5, abs=0.001)
    assert found["accuracy_interval"][0] < 0 < found["accuracy_interval"][1]


def test_check_exits_with_1_unless_it_passes_and_the_margin_is_in_points(compare):
    status, out, _ = compare(rows(30, 1000), rows(30, 500), "--check")
    assert status == 1 and "inconclusive" in out and "About 190 problems" in out
    assert compare(rows(30, 1000), rows(30, 500))[0] == 0
    assert compare(rows(30, 1000), rows(30, 500), "--check", "--margin", 15)[0] == 0
    assert "For 15%, write 15." in compare(rows(30, 1000), rows(30, 500), "--margin", 0.15)[2]


def test_discarded_tokens_count_and_prompt_tokens_stand_beside_them(compare):
    after = rows(9, 96, discarded_tokens=300, prompt_tokens=70)
    _, found, _ = compare(rows(9, 196, prompt_tokens=10), after, "--json")
    assert found["token_ratio"] == 2
    assert (found["before"]["prompt_tokens"], found["after"]["prompt_tokens"]) == (10, 70)


def test_flips_are_listed_by_cause(compare):
    after = rows(8, 50)
    spoilt = {
        "overflow": {"completion": "<think>First I"},
        "loop": {"completion": "<think>" + "one two three four five six " * 40, "finish_reason": "length"},
        "no answer": {"completion": "<think>Hm.</think>I cannot say."},
        "broken structure": {"completion": GRAPH.replace('4"]', "4") + "\\boxed{77}"},
        "wrong answer": {"completion": GRAPH + "\\boxed{77}"},
    }
    for place, change in enumerate(spoilt.values()):
        after[place] |= change
    after[5]["completion"] = "<think>So \\possibleAnswer{77 it is.</think>\\boxed{77}"
    before = rows(8, 50)
    before[7]["completion"] = "\\boxed{77}"
    _, found, _ = compare(before, after, "--json")
    assert [flip["cause"] for flip in found["flipped"]["lost"]] == [*spoilt, "broken structure"]
    assert found["flipped"]["gained"] == [{"id": "8", "cause": "wrong answer", "before": 0, "after": 1}]
    assert "broken structure, 2: 4, 6" in compare(before, after)[1]


def test_rows_pair_by_question_and_not_by_place(compare):
    before = rows(40, 100)
    before[3]["completion"] = "No."
    _, found, _ = compare(before, before[::-1], "--json")
    assert (found["n"], found["flipped"], found["warnings"]) == (40, {"lost": [], "gained": []}, [])


def test_ids_pair_a_wrapped_question_but_never_another(compare):
    wrapped = [row | {"question": f"Be brief. {row['question']}"} for row in rows(5, 10)]
    assert compare(rows(5, 10), wrapped, "--json")[1]["n"] == 5
    assert compare(without("question", rows(5, 10)), wrapped, "--json")[1]["n"] == 5
    status, _, err = compare(rows(5, 10), rows(10, 10)[5:])
    assert status == 2 and "no problem in common" in err


def test_sides_that_differ_are_said_to(compare):
    after = rows(10, 10)[2:]
    after[0]["answer"], after[1]["answer"] = 99, "3.0"
    _, found, err = compare(rows(7, 10), [*after, after[2]], "--json")
    assert (found["n"], found["only_before"], found["only_after"]) == (5, 2, 3)
    assert all(
        part in err for part in ("2 problem(s) are only in before", "answer of 1 problem", "samples of 1")
    )


def test_samples_of_a_problem_count_once_whatever_their_ids(compare):
    before, after = rows(20, 100) * 16, rows(20, 50) * 16
    after[0] = after[0] | {"completion": "No."}
    _, found, _ = compare(before, after, "--json")
    assert (found["n"], found["verdict"]) == (20, "inconclusive")
    assert found["accuracy_change"] == pytest.approx(-1 / 320)


def test_a_question_that_all_rows_share_does_not_merge_them(compare):
    same = [row | {"question": "Solve it.", "answer": 0, "id": f"p{i}"} for i, row in enumerate(rows(6, 10))]
    assert compare(same, same[::-1], "--json")[1]["n"] == 6


def test_estimates_say_so_and_are_not_mixed_with_counts(compare):
    bare = without("tokens", rows(5, 10))
    assert "estimated tokens" in compare(bare, bare)[1]
    for sides in ((rows(5, 10), bare), (rows(5, 10), [*rows(5, 10)[:4], bare[4]])):
        status, _, err = compare(*sides)
        assert status == 2 and "--column tokens=" in err
        assert compare(*sides, "--column", "tokens=", "--json")[1]["token_ratio"] == 1


def test_verdicts_and_counts_are_enough_as_a_spreadsheet_saves_them(cli):
    for name, tokens, wrong in (("a.csv", "1,000", 0), ("b.csv", "250", 60)):
        with Path(name).open("w", encoding="utf-8-sig", newline="") as file:
            cells = [[f"p{i}", "FALSE" if i < wrong else "TRUE", tokens] for i in range(200)]
            csv.writer(file, delimiter=";").writerows([["ID", "Is Correct", "Tokens"], *cells])
    found = json.loads(cli("compare", "a.csv", "b.csv", "--json")[1])
    assert (found["verdict"], found["accuracy_change"], found["token_ratio"]) == ("fail", -0.3, 0.25)


def test_our_own_verdicts_stand_and_others_are_checked(compare):
    theirs, ours = rows(4, 10, is_correct=False), rows(4, 10, correct=False, given="x")
    _, found, _ = compare(theirs, ours, "--json")
    assert (found["before"]["accuracy"], found["after"]["accuracy"]) == (1, 0)


def test_evaluations_of_a_run_are_chosen_by_name(cli, trained_run):
    run = trained_run.folder
    found = json.loads(cli("compare", f"{run}:base", run, "--json")[1])
    (saved,) = trained_run.verdicts
    assert found["sentence"] == saved["sentence"] and found["accuracy_interval"] == list(
        saved["accuracy_interval"]
    )
    assert (saved["before"]["model"], saved["after"]["model"]) == ("base", "grpo")
    stage = (run / trained_run.results[1]["outputs"]).parent
    assert json.loads(cli("compare", stage, f"{run}:sft/generated", "--json")[1])["token_ratio"] == 1
    status, _, err = cli("compare", f"{run}:dpo", run)
    assert status == 2 and "model base, sft, grpo" in err
