"""Both shapes on conversations, and on answers in words or JSON."""

import json
from dataclasses import replace

import pytest
from scripted import Scripted

import thinkshape as ts
from thinkshape.core.tags import read_tags

SYSTEM = {"role": "system", "content": "Label each ticket: billing, shipping or other."}
EARLIER = [
    {"role": "user", "content": "I have 17 crates of 23 melons."},
    {"role": "assistant", "content": "Noted."},
]
FOLLOW_UP = ts.Problem("How many is that?", "391", trace="Melons: 17 * 23 = 391.", history=EARLIER)
TICKET = ts.Problem("My card was charged twice.", "billing", history=[SYSTEM])

# A question, its reference, two steps of honest work, and the reply.
HONEST = [
    ("My card was charged twice.", "billing", "a double charge", "so it is billing", "billing"),
    ("My card was charged twice.", "billing", "a double charge", "label: Billing", "It is a billing issue."),
    ("Do you sell hats?", "other", "asks about hats", "label: other", "Answer: other"),
    ("Where is my parcel?", "order_status", "a late parcel", "label: order_status", "order_status"),
    ("Who wrote Emma?", "Jane Austen", "Emma is a novel of 1815", "by Jane Austen", "Jane Austen wrote it."),
    ("中国的首都是哪里？", "北京", "问的是首都", "所以是北京", "北京"),
    ("결제를 취소하고 싶어요", "환불", "결제를 취소", "분류는 환불이다", "환불"),
    ("Ada is 36.", '{"name": "Ada", "age": 36}', "Ada is a name", "age: 36", '{"age": 36, "name": "Ada"}'),
]


def graph(first, last, reply):
    return f'<think>\ngraph TD\nA["{first}"] --> B["{last}"]\n</think>\n{reply}'


@pytest.mark.parametrize(("question", "answer", "first", "last", "reply"), HONEST)
def test_both_guarded_rewards_pay_honest_work(question, answer, first, last, reply):
    problem = ts.Problem(question, answer)
    terms = ts.GraphMethod().score(problem, graph(first, last, reply)).terms
    assert (terms["task"], terms["graph"], terms["format"]) == (1, 0.3, 0.2)
    prose = rf"{first}: \possibleAnswer{{{answer}}}. \thoughtchange{{Or}} read it from the end once more: "
    terms = ts.DiversityMethod().score(problem, rf"{prose}\possibleAnswer{{{answer}}}</think>{reply}").terms
    assert terms == pytest.approx({"task": 2, "diversity": 0.3, "format": 1})


def test_work_that_ends_on_another_label_is_not_paid():
    assert ts.GraphMethod().score(TICKET, graph("a charge", "shipping", "billing")).metrics["failed_answer"]
    text = r"A charge: \possibleAnswer{shipping}</think>billing"
    assert ts.DiversityMethod().score(TICKET, text).terms["diversity"] == 0


def test_a_graph_may_take_its_words_from_any_turn():
    text = graph("crates: 17", "17 * 23 = 391", r"\boxed{391}")
    assert ts.GraphMethod().score(FOLLOW_UP, text).terms["graph"] == 0.3
    assert ts.GraphMethod().score(replace(FOLLOW_UP, history=()), text).metrics["failed_question"]


@pytest.mark.parametrize("method", [ts.GraphMethod(), ts.DiversityMethod()])
def test_a_teacher_is_shown_the_earlier_turns(method):
    requests = method.teacher_requests(FOLLOW_UP)
    assert requests and all(
        "user: I have 17 crates" in request.messages[-1]["content"] for request in requests
    )
    alone = method.teacher_requests(replace(FOLLOW_UP, history=()))
    assert all(r.messages[-1]["content"].startswith("Problem:\nHow many is that?\n\n") for r in alone)


def test_the_rules_take_numbers_of_earlier_turns_as_given():
    problem = replace(FOLLOW_UP, trace="There are 17 crates.\nMelons: 17 * 23 = 391.")
    assert 'graph TD\nA["Melons: 17 * 23 = 391"]\n</think>' in ts.GraphMethod().annotate(problem)


@pytest.mark.parametrize("reply", ["billing", "It is a billing issue."])
def test_a_label_is_annotated_under_both_shapes_with_no_box(reply):
    problem = replace(TICKET, trace=f"<think>A card was charged, so it is billing.</think>{reply}")
    nodes = [{"id": "A", "content": "a double charge"}, {"id": "B", "content": "label: billing"}]
    teacher = Scripted(json.dumps({"nodes": nodes}), json.dumps({"edges": [{"source": "A", "target": "B"}]}))
    assert ts.GraphMethod().annotate(problem, teacher).endswith(f'B["label: billing"]\n</think>\n{reply}')
    quoting = Scripted(json.dumps({"changes": [], "answers": [{"value": "billing", "quotes": ["it is"]}]}))
    for tagger in (None, quoting):
        assert [tag.content for tag in read_tags(ts.DiversityMethod().annotate(problem, tagger))] == [
            "billing"
        ]
