import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from support import read_jsonl

import thinkshape as ts
from thinkshape.core.thinking import split
from thinkshape.methods.graph.steps import read_steps


def graph(trace, answer, sentences=True):
    problem = ts.Problem("Ann has 4 boxes of 6 pens, and 3 more.", answer, trace=trace)
    return ts.parse_graph(split(ts.GraphMethod(sentences=sentences).annotate(problem)).thinking)


@pytest.mark.parametrize(
    ("trace", "labels"),
    [
        (
            "The boxes hold 4*6 = <<4*6=24>>24 pens.\nSo she has 24+3=<<24+3=27>>27 in all.\n#### 27",
            ["The boxes hold 4 * 6 = 24 pens.", "So she has 24 + 3 = 27 in all."],
        ),
        (
            "1. **Boxes**: Each is full. They hold:\n\\[ \\text{Pens} = 4 \\times 6 = 24 \\]\n"
            "2. Add the rest:\n\\[ 24 + 3 = 27 \\]\nShe has \\(\\boxed{27}\\).",
            ["Boxes: Each is full. They hold: Pens = 4 * 6 = 24", "Add the rest: 24 + 3 = 27"],
        ),
        (
            "She packs 4 * 6 = 24, and then has 24 + 3 = 27 pens.",
            ["She packs 4 * 6 = 24", "and then has 24 + 3 = 27 pens."],
        ),
        (
            "We will need 4 * 6 first.\nThe boxes hold 4 * 6 = 24.\nIn all, 24 + 3 = 27.",
            ["The boxes hold 4 * 6 = 24.", "In all, 24 + 3 = 27."],
        ),
    ],
    ids=["notes", "markup", "two equations in a sentence", "narration with arithmetic of its own"],
)
def test_labels_are_the_solutions_sentences(trace, labels):
    assert list(graph(trace, "27").nodes.values()) == labels


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (r"She has 1\frac{1}{2} spare boxes.", ""),
        (r"She has 1 \frac{1}{2} spare boxes.", ""),
        (r"The share is \frac{x + 1}{y - 2}.", ""),
        (r"Boxes \rightarrow pens.", ""),
        (r"One, two, \cdots of them.", ""),
        (r"A box is \frac{1}{4} of them.", "A box is 1/4 of them. "),
        (r"They cost $1{,}000 or $2,\!000.", "They cost $1,000 or $2,000. "),
        (r"Call them $x$ and $y$.", "Call them x and y. "),
        (r"Not x ** y, nor x**y.", "Not x ** y, nor x**y. "),
    ],
)
def test_narration_keeps_its_meaning_or_is_left_out(written, kept):
    label = graph(f"{written}\nThey hold 4 * 6 = 24.", "24").nodes["A"]
    assert label == f"{kept}They hold 4 * 6 = 24."


@pytest.mark.parametrize(
    ("written", "label"),
    [
        ("It is $4*6=$<<4*6=24>>24.", "It is $4 * 6 = 24."),
        ("It is $4 * 6 = 24$ in all.", "It is 4 * 6 = 24 in all."),
    ],
)
def test_a_dollar_is_money_or_goes(written, label):
    assert graph(written, "24").nodes["A"] == label


def test_a_statement_gains_no_numbers():
    trace = "There are 17 red ones, so the answer will be 21.\nIn all 17 + 4 = 21."
    short, long = (read_steps(graph(trace, "21", sentences)).values() for sentences in (False, True))
    assert [step.outputs for step in long] == [step.outputs for step in short]


WORDS = ["Well.", "so", "**Pens**:", "\\[", "\\]", "\n", '"', "<b>", "\\text{all}", "Step 2:", "Hm. " * 90]
PROSE = st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(PROSE, PROSE, PROSE)
def test_the_steps_and_edges_are_those_of_short_labels(first, second, third):
    trace = f"{first} It is 4 * 6 = 24 pens. {second} It is 24 + 3 = 27 pens. {third}"
    short, long = graph(trace, "27", sentences=False), graph(trace, "27")
    assert long.edges == short.edges
    assert [(step.inputs, step.value) for step in read_steps(long).values()] == [((4, 6), 24), ((24, 3), 27)]
    assert max(map(len, long.nodes.values())) < 1000


def test_a_run_annotates_again_for_other_labels_but_not_for_another_reward(tiny_model, tmp_path):
    for method in ({}, {"reward": "paper"}, {"sentences": False}, {"sentences": True}):
        ts.run(tiny.recipe(tiny_model, method={"name": "graph", **method}), tmp_path, until="annotate")
    first, second = map(read_jsonl, tmp_path.glob("stages/annotate-*/rows.jsonl"))
    assert first != second


def test_the_setting_is_true_or_false():
    with pytest.raises(ts.UserError, match="sentences is 'long'"):
        ts.GraphMethod(sentences="long")
