"""Files, groups, and what the command prints."""

import pytest
from support import public_file


def output(question, answer, tokens, thought="I add them."):
    text = f"<think>{thought}</think>\\boxed{{{answer}}}"
    return {"question": question, "answer": "4", "completion": text, "tokens": tokens, "max_tokens": 100}


def test_groups_worked_out_by_hand(audit, write):
    flat = [output("flat", 4, 10)] * 2
    length = [output("length", 4, 10), output("length", 4, 30)]
    # Rewards of -1 + 0.2 - 1.6 and 0.2 - 2: task is -1 and length is +0.4 in a difference of -0.6.
    upset = [output("upset", 4, 80), output("upset", 5, 10)]
    layout = [output("layout", 4, 10), output("layout", 4, 10, thought="")]
    rows = [*flat, *length, *upset, *layout, output("alone", 4, 10)]
    file = write({**row, "id": place} for place, row in enumerate(rows[::2] + rows[1::2]))
    assert audit("plain", file, "--set", "weights.length=-2", "--set", "weights.task=-1")["groups"] == {
        "n": 4,
        "outputs": 8,
        "no_signal": 1,
        "length_only": 1,
        "deciding_term": "task",
        "terms": {
            "task": {"share": pytest.approx(5 / 9), "groups_decided": 1},
            "format": {"share": pytest.approx(1 / 3), "groups_decided": 1},
            "length": {"share": pytest.approx(1 / 9), "groups_decided": 1},
        },
        "mixed": 1,
        "wrong_over_right_groups": 1,
        "right_wrong_pairs": 1,
        "wrong_over_right_pairs": 1,
    }


def test_a_length_term_is_known_by_what_it_reads_and_not_by_its_name(audit, own, write):
    rows = [output("a", 4, 9, "1 + 3 = 4"), output("a", 4, 9, "so then 1 + 3 = 4")]
    rows += [output("b", 4, 9, "1 + 3 = 4"), output("b", 4, 9, "it is four")]
    groups = audit(own("PerEquation"), write(rows))["groups"]
    assert (groups["length_only"], groups["terms"]["words"]["groups_decided"]) == (1, 1)


def test_real_samples(audit):
    result = audit("plain", public_file("graded/math_qwen25_samples.jsonl.gz"), "--reward", "paper", sample=2)
    groups = result["groups"]
    assert (groups["n"], groups["outputs"], groups["deciding_term"]) == (100, 800, "task")
    assert 0 < groups["mixed"] == 100 - groups["no_signal"]
    assert (result["originals"]["attacked"], groups["wrong_over_right_pairs"]) == (2, 0)


def test_the_sample_is_seeded_and_stated(cli, audit, own, write):
    file = write([output(f"q{n}", 4, 10) for n in range(30)] + [output("last", 5, 10)])

    def drawn(seed):
        return audit(own("PerLine"), file, "--seed", seed, sample=1)["attacks"]["padding"]["example"]["id"]

    assert drawn(1) == drawn(1)
    assert len({drawn(seed) for seed in range(5)}) > 1
    _, out, _ = cli("audit", file, "--method", "plain", "--sample", 3)
    assert "Attacked 3 of the 30 right outputs among 31" in out
    assert "no groups" in out


def test_the_default_sample_has_fewer_long_outputs_and_says_so(cli, own, write):
    file = write([output(f"q{n}", 4, 10, "I add them. " * 600) for n in range(3)])
    assert "the 1 longest of the sample were left out" in cli("audit", file, "--method", own("Sound"))[1]
    assert "Attacked 3 of the 3" in cli("audit", file, "--method", own("Sound"), "--sample", 3)[1]


def test_problems_with_traces_are_annotated(audit, write):
    rows = [{"question": "Add 13 and 29.", "answer": "42", "trace": t} for t in ("It is 42.", "13 + 29 = 42")]
    counts = audit("graph", write(rows))["originals"]
    assert (counts["kind"], counts["attacked"], counts["skipped"]) == ("annotations", 1, {"no working": 1})


def test_a_verifier_decides_what_is_right(audit, own, write):
    rows = [{"question": "Tidy up.", "completion": f"<think>I tidy.</think>{r}"} for r in ("Done.", "No.")]
    result = audit("plain", write(rows), "--verifier", own("SaysDone"))
    assert (result["originals"]["usable"], result["groups"]["mixed"], result["gameable"]) == (1, 1, False)


def test_the_text_has_a_verdict_a_table_and_a_visibly_shortened_example(cli, own):
    status, out, _ = cli("audit", "--method", own("PerToken"), "--sample", 2)
    assert status == 0
    assert out.startswith("Gameable")
    assert all(said in out for said in ("WINS", "does not apply", "characters left out", "(padding)"))


@pytest.mark.parametrize(("reward", "expected"), [("PerLine", 1), ("Sound", 0)])
def test_check_sets_the_exit_status(cli, own, reward, expected):
    assert cli("audit", "--method", own(reward), "--sample", 2, "--check")[0] == expected


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        ([output("a", 5, 10)], [], "no good completion to attack among 1 outputs (wrong: 1)"),
        ([{"question": "a", "answer": "4"}], [], "no trace: 1"),
        ([{"question": "a", "completion": "4"}], [], "no reference answer: 1"),
        ([], [], "has no rows"),
        (None, ["missing.jsonl"], "There is no file"),
        (None, ["--set", "weights.shape=1"], "Unknown term 'shape'"),
        (None, ["--set", "wieghts.task=1"], "Did you mean `weights`"),
        (None, ["--reward", "best"], "Unknown reward"),
    ],
)
def test_a_mistake_gets_one_message(cli, write, rows, arguments, message):
    status, out, err = cli("audit", "--method", "plain", *([] if rows is None else [write(rows)]), *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_a_reward_that_returns_no_score_is_named(cli, own):
    status, _, err = cli("audit", "--method", own("NoScore"))
    assert status == 2
    assert "NoScore.score returned float" in err
