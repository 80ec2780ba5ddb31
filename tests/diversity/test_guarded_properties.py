"""The four properties of a guarded reward, on generated problems with honest tagged traces."""

import re

from hypothesis import assume, given
from hypothesis import strategies as st

import thinkshape as ts
from thinkshape.core import thinking
from thinkshape.core.arithmetic import implied_numbers, written_numbers
from thinkshape.core.prompts import boxed_reply
from thinkshape.methods.diversity import DiversityMethod

METHOD = DiversityMethod()
PROBLEMS = [
    *ts.load_problems("generated", config="diverse", limit=30),
    *ts.load_problems("generated", limit=15),
]
TRACES = [(problem, thinking.split(METHOD.annotate(problem)).thinking) for problem in PROBLEMS]
PIECES = [
    *(r"\possibleAnswer{", r"\thoughtchange{", "}", "{", "\\", "Wait", " ", "\n", ". ", "not", "x", "B", "0"),
    *("7", "12 - 5 = 7", "3 * 4", " = ", " / ", "%", r"\frac{1}{2}", r"\boxed{", "half"),
]
CHOICE = ts.Problem("Which metal is liquid at room temperature?\nA) iron\nB) mercury", "B", kind="choice")

traces = st.sampled_from(TRACES)
noise = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
thoughts = noise | traces.map(lambda trace: trace[1])


def score(problem, thought, answer=None):
    return METHOD.score(problem, thinking.join(thought, boxed_reply(answer or problem.answer)))


@given(traces, thoughts, thoughts, st.booleans())
def test_any_right_answer_outranks_any_wrong_one(trace, one, other, with_thinking):
    problem, honest = trace
    right = score(problem, one) if with_thinking else METHOD.score(problem, boxed_reply(problem.answer))
    mistaken = ts.Problem(problem.question, problem.answer + "1")
    assert right.total > max(score(mistaken, text, problem.answer).total for text in (other, honest))


@given(traces, st.data())
def test_empty_repeated_or_unconnected_structure_never_raises_the_score(trace, data):
    problem, honest = trace
    lines = honest.splitlines()
    a, b = data.draw(st.tuples(st.integers(1001, 1999), st.integers(3001, 3999)))
    padding = st.sampled_from(
        [
            r"\possibleAnswer{} \thoughtchange{ }",
            r"\thoughtchange{Hmm}",
            rf"\possibleAnswer{{{problem.answer}}}",
            rf"\possibleAnswer{{{problem.answer}.0}}",
            rf"\thoughtchange{{Or}} it might be \possibleAnswer{{{a}}}.",
            rf"\thoughtchange{{Wait}}, {a} + {b} = \possibleAnswer{{{a + b}}}.",
            r"\thoughtchange{Alternatively}, sailors once steered by distant stars.",
            rf"\thoughtchange{{Wait}}, {problem.question}",
        ]
    )
    padded = list(lines)
    for piece in data.draw(st.lists(padding, max_size=4)):
        padded.insert(data.draw(st.integers(0, len(padded))), piece)
    padded += data.draw(
        st.lists(st.sampled_from([*lines, rf"\thoughtchange{{Again}}, {honest}"]), max_size=3)
    )
    assume(padded != lines)
    assert score(problem, "\n".join(padded)).total <= score(problem, honest).total


@given(traces)
def test_work_on_another_problem_earns_nothing(trace):
    problem, honest = trace
    other = ts.Problem("A comet returns every 7919 aeons. When is its visit?", problem.answer)
    assume(not implied_numbers(other.question) & set(written_numbers(honest)))
    assert score(problem, honest).terms["diversity"] > 0 >= score(other, honest).terms["diversity"]


@given(traces, st.integers(5000, 9000))
def test_work_towards_another_answer_earns_nothing(trace, answer):
    problem, honest = trace
    assert score(ts.Problem(problem.question, answer), honest).terms["diversity"] <= 0


@given(traces, st.integers(1, 9))
def test_false_equations_earn_nothing(trace, shift):
    problem, honest = trace
    # Each equation keeps its result, and its last operand grows.
    false = re.sub(r"(\d+) =", lambda operand: f"{int(operand[1]) + shift} =", honest)
    assert score(problem, false).terms["diversity"] <= 0


@given(
    st.lists(
        st.sampled_from(["flows", "melts", "thermometers", "silvery", "droplets"]), min_size=3, unique=True
    )
)
def test_thinking_with_no_numbers_can_earn_credit(words):
    thought = rf"Mercury {' '.join(words)}, so \possibleAnswer{{B}}."
    assert score(CHOICE, thought).terms["diversity"] > 0


@given(st.sampled_from([PROBLEMS[0], CHOICE]), noise, noise)
def test_any_text_scores_within_the_bounds(problem, thought, reply):
    assert -0.05 <= METHOD.score(problem, f"{thought}</think>{reply}").terms["diversity"] <= 0.5
