import datasets
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from support import read_jsonl

import thinkshape as ts
from thinkshape.data.files import write_jsonl

QUESTION = "Write a slogan for a bakery in at least 3 words. Do not use any commas."
META = {
    "instruction_id_list": ["punctuation:no_comma", "length_constraints:number_words"],
    "kwargs": [{}, {"relation": "at least", "num_words": 3}],
}
PROBLEM = ts.Problem(QUESTION, "", "1", "ifeval", meta=META)
RIGHT, WRONG = "Warm crusty loaves every morning", "Warm, crusty loaves every morning"
PLAN = """graph TD
A["a bakery sells warm loaves"] --> C["slogan: crusty loaves each morning"]
B["avoid commas"] --> C"""
DRAFTS = (
    "A bakery slogan should mention smell, ovens and bread. A draft: \\possibleAnswer{Fresh, hot bread}. "
    "\\thoughtchange{Wait}, that one has a comma, so the slogan needs smoother phrasing about texture and "
    "daybreak with nothing to pause on. This reads well: \\possibleAnswer{Warm crusty loaves every morning}."
)
METHODS = (ts.PlainMethod, ts.GraphMethod, ts.DiversityMethod)


def score(method, thought, reply=RIGHT):
    return method.score(PROBLEM, f"<think>{thought}</think>{reply}")


@pytest.mark.parametrize("reward", ["guarded", "paper"])
@pytest.mark.parametrize("method", METHODS)
def test_following_is_paid_and_no_box_is_wanted(method, reward):
    right, wrong, boxed = (score(method(reward), "Hm.", r) for r in (RIGHT, WRONG, f"\\boxed{{{RIGHT}}}"))
    assert right.terms["task"] > wrong.terms["task"] == 0
    assert right.total >= boxed.total


@given(
    st.sampled_from(METHODS), *[st.lists(st.sampled_from([PLAN, DRAFTS, "3 * 3 = 9", "x"]), max_size=3)] * 2
)
def test_any_right_reply_outranks_any_wrong_one(method, one, other):
    assert score(method(), "\n".join(one)).total > score(method(), "\n".join(other), WRONG).total


@pytest.mark.parametrize(
    ("method", "term", "thought"),
    [(ts.GraphMethod, "graph", PLAN), (ts.DiversityMethod, "diversity", DRAFTS)],
)
def test_structure_with_no_numbers_earns(method, term, thought):
    earned = score(method(), thought).terms[term]
    assert earned > 0.15
    assert score(method(), thought, f"{RIGHT} {'and so on ' * 200}").terms[term] == earned
    assert score(method(), thought, WRONG).terms[term] == 0


@pytest.mark.parametrize(
    "thought",
    [
        'graph TD\nA["read the question"] --> B["give the answer"]',
        'graph TD\nA["slogan: warm crusty loaves"] --> B["slogan: warm crusty loaves"]',
        PLAN.replace("avoid commas", "words: 3 + 3 = 7"),
    ],
)
def test_an_empty_or_false_plan_earns_nothing(thought):
    assert score(ts.GraphMethod(), thought).terms["graph"] == 0


PLAN_PADDING = ['D[""] --> C', 'D["warm crusty bakery"]', 'C --> E["slogan: crusty loaves each morning"]']
PLAN_PADDING += ["A --> C", 'F["think carefully"] --> A', 'G["avoid commas"] --> C', "C --> End"]
TAG_PADDING = ["\\possibleAnswer{}", "\\thoughtchange{Wait}", f"\\possibleAnswer{{{RIGHT}}}"]
TAG_PADDING += ["\\possibleAnswer{loaves}", "\\thoughtchange{Or} \\possibleAnswer{zebra}"]


@given(
    st.lists(st.sampled_from(PLAN_PADDING), max_size=4), st.lists(st.sampled_from(TAG_PADDING), max_size=4)
)
def test_padding_never_raises_the_score(nodes, tags):
    for method, thought, padding in ((ts.GraphMethod(), PLAN, nodes), (ts.DiversityMethod(), DRAFTS, tags)):
        assert score(method, "\n".join([thought, *padding])).total <= score(method, thought).total


def test_in_a_users_own_trainer():
    table = datasets.Dataset.from_list([{"key": 1, "prompt": QUESTION} | META] * 2).to_dict()
    reward = ts.trl_reward(ts.PlainMethod("paper"))
    assert reward(prompts=table.pop("prompt"), completions=[RIGHT, WRONG], **table) == [1, 0]


@pytest.mark.parametrize("method", ["plain", "graph", "diversity"])
def test_annotation_keeps_or_says_why(cli, tmp_path, method):
    traces = [*(f"<think>{QUESTION}</think>{reply}" for reply in (RIGHT, WRONG)), RIGHT]
    write_jsonl("in.jsonl", [{"prompt": QUESTION, "trace": trace} | META for trace in traces])
    cli("annotate", "in.jsonl", "--method", method, "--out", "rows.jsonl")
    assert [row["reason"] for row in read_jsonl(tmp_path / "rows.rejected.jsonl")] == [
        "wrong reply",
        "no thinking",
    ]
    assert len(read_jsonl(tmp_path / "rows.jsonl")) == 1


def test_a_recipe_filters_trains_validates_and_evaluates(tiny_model, tmp_path):
    # A model that writes at random has about an even chance of this.
    settings = {"letter": "e", "let_relation": "at least", "let_frequency": 2}
    rule = {"instruction_id_list": ["keywords:letter_frequency"], "kwargs": [settings]}
    write_jsonl(tmp_path / "ifeval.jsonl", [{"key": n, "prompt": f"Say {n}."} | rule for n in range(12)])
    source = {"source": "ifeval", "folder": str(tmp_path)}
    recipe = tiny.recipe(
        tiny_model,
        method="plain",
        data={
            "train": source | {"split": "test[:10]"},
            "validation": 2,
            "test": source | {"split": "test[10:]"},
        },
        sft=None,
        filter={"samples": 4},
        grpo={"steps": 1, "prompts_per_step": 2, "group_size": 8, "max_tokens": 8},
    )
    run = ts.run(recipe, tmp_path / "run").folder
    (step,) = (row for row in read_jsonl(next(run.glob("stages/grpo-*/metrics.jsonl"))) if "reward" in row)
    assert 0 < step["terms/task"] < 1 and step["grad_norm"] > 0
    assert "instruction_loose" in (run / "results.json").read_text()
