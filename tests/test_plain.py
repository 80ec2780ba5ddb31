import pytest
from hypothesis import given
from hypothesis import strategies as st

import thinkshape as ts

PROBLEM = ts.Problem("4 bags of 6?", "24")


@pytest.mark.parametrize(
    ("trace", "target"),
    [
        (
            "4 * 6 = <<4*6=24>>24 in 4 bags.\n#### 24",
            "4 * 6 = 24 in 4 bags.\n</think>\nThe answer is \\boxed{24}.",
        ),
        ("24 fit in the 4 bags", "24 fit in the 4 bags\n</think>\nThe answer is \\boxed{24}."),
        ("Hmm, 4 * 6.</think>So \\boxed{24}!", "Hmm, 4 * 6.\n</think>\nSo \\boxed{24}!"),
    ],
)
def test_a_trace_becomes_the_thinking(trace, target):
    assert ts.PlainMethod().annotate(ts.Problem("4 bags of 6?", "24", trace=trace)) == f"<think>\n{target}"


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        (None, "no trace"),
        ("<think>4 * 6 = 24, but", "cut-off trace"),
        ("4 * 6 = 24\nand 24 + 1 is \\boxed{25}", "misses the answer"),
    ],
)
def test_an_unusable_trace_is_rejected(trace, reason):
    with pytest.raises(ts.Rejected) as rejection:
        ts.PlainMethod().annotate(ts.Problem("4 bags of 6?", "24", trace=trace))
    assert rejection.value.reason == reason


def test_rewards():
    completion = ts.Completion("4 * 6</think>\\boxed{24}", tokens=50, max_tokens=100, thinking_open=True)
    assert ts.PlainMethod().score(PROBLEM, completion).terms == {"task": 1, "format": 0.2, "length": -0.025}
    assert ts.PlainMethod("paper").score(PROBLEM, completion).total == 1
    assert ts.PlainMethod().score(PROBLEM, "<think></think>\\boxed{24}").terms["format"] == 0


@given(st.text(), st.text(), st.integers(0, 10**6))
def test_any_right_answer_outranks_any_wrong_one(one, other, tokens):
    right = ts.Completion(f"{one}</think>\\boxed{{24}}", tokens=tokens)
    wrong = ts.Completion(f"{other}</think>\\boxed{{25}}", tokens=0)
    assert ts.PlainMethod().score(PROBLEM, right).total > ts.PlainMethod().score(PROBLEM, wrong).total
