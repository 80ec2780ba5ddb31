import re
from collections import Counter

import pytest

import thinkshape as ts

STEP = re.compile(r": (\d+) (.) (\d+) = (\d+)\.")


def generated(split="train", limit=1500, seed=None):
    return ts.load_problems("generated", split=split, limit=limit, seed=seed)


def steps(problem):
    return [
        (int(left), symbol, int(right), int(value))
        for left, symbol, right, value in STEP.findall(problem.trace)
    ]


def test_a_seed_fixes_the_problems():
    assert generated(limit=50) == generated(limit=80)[:50]
    assert [p.question for p in generated(limit=50)] != [p.question for p in generated(limit=50, seed=1)]


def test_solutions_are_true_and_use_only_what_is_known():
    for problem in generated():
        known = {int(number) for number in re.findall(r"\d+", problem.question)}
        for left, symbol, right, value in steps(problem):
            assert {left, right} <= known
            assert {"+": left + right, "-": left - right, "*": left * right, "/": left / right}[
                symbol
            ] == value
            known.add(value)
        assert str(value) == problem.answer


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_problems_vary_and_half_need_three_operations(split):
    problems = generated(split, 500)
    assert len({problem.question for problem in problems}) == 500
    assert len({re.sub(r"\d+|[A-Z][a-z]+", "", problem.question) for problem in problems}) > 400
    assert sum(len(steps(problem)) >= 3 for problem in problems) >= 250


def test_shapes_and_distractors_are_what_meta_says():
    problems = generated(limit=400)
    for problem in problems:
        edges = ts.parse_graph(ts.GraphMethod().annotate(problem).split("think>")[1].removesuffix("</")).edges
        branches, merges = (max(Counter(ends).values()) > 1 for ends in zip(*edges, strict=True))
        assert problem.meta["shape"] == ("branch" if branches else "merge" if merges else "chain")
        unused = set(re.findall(r"\d+", problem.question)) - set(re.findall(r"\d+", problem.trace))
        assert bool(unused) == problem.meta["distractor"]
    assert len({(problem.meta["shape"], problem.meta["distractor"]) for problem in problems}) == 6


def test_splits_share_no_arithmetic_under_any_seeds():
    train, validation, test = (
        {frozenset(steps(problem)) for seed in (0, 1) for problem in generated(split, 800, seed)}
        for split in ("train", "validation", "test")
    )
    assert not (train & test or train & validation or validation & test)


def test_too_many_are_refused():
    with pytest.raises(ts.UserError, match="at most 100,000"):
        generated(limit=10**9)
