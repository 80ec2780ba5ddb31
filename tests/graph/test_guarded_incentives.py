"""What training would drift towards: for each cheap trick, the honest graph must earn more."""

from dataclasses import replace

import pytest

from thinkshape.core.types import Completion, Problem
from thinkshape.methods.graph import GraphMethod

MELONS = Problem("A crate holds 23 melons. How many are in 19 crates?", "437", trace="23 * 19 = 437")
COINS = Problem(
    "Tom, 41, of 88 Elm Road, flat 75, has 17 coins, triples them and spends 14. How many are left?",
    "37",
    trace="17 * 3 = 51. Then 51 - 14 = 37.",
)
BAKER = Problem(
    "A baker makes 7 trays of 14 rolls and 5 trays of 18 buns. She sells 43 items. How many are left?",
    "145",
    trace="7 * 14 = 98. Then 5 * 18 = 90. Then 98 + 90 = 188. Then 188 - 43 = 145.",
)
HONEST = {
    MELONS: "A[23*19=437]",
    COINS: "A[17*3=51] --> B[51-14=37]",
    BAKER: "A[7*14=98] & B[5*18=90] --> C[98+90=188] --> D[188-43=145]",
}


@pytest.fixture(params=["with a trace", "without"])
def known(request):
    return lambda problem: replace(problem, trace=None) if request.param == "without" else problem


def score(problem, body, answer=None, tokens=100):
    text = f"<think>\ngraph TD\n{body}\n</think>\n\\boxed{{{answer or problem.answer}}}"
    result = GraphMethod().score(problem, Completion(text, tokens, max_tokens=128))
    assert result.metrics["valid_graph"]
    return result


@pytest.mark.parametrize(
    ("problem", "body"),
    [
        (MELONS, "A[23*19=437] & B[23+19=42] --> C[437+42=479] --> D[479-23=456] --> E[456-19=437]"),
        (MELONS, "A[23*10=230] & B[23*9=207] --> C[230+207=437]"),
        (COINS, "A[17*3=51] & B[14+6=20] --> C[51-20=31] --> D[31+6=37]"),
        (COINS, "A[17*2=34] & B[17-14=3] --> C[34+3=37]"),
        (COINS, "A[17*3=51] --> B[51+41=92] --> C[92-14=78] --> D[78-41=37]"),
        (COINS, "A[17*3=51] --> B[51*88=4488] --> C[4488/88-14=37]"),
    ],
)
def test_a_longer_route_earns_less_at_the_same_length(known, problem, body):
    assert score(known(problem), body).total < score(known(problem), HONEST[problem]).total


def test_work_after_the_answer_cannot_rescue_it(known):
    made_up = "A[400+37=437]"
    tail = " & B[23+19=42] --> C[437+42=479] --> D[479-23=456] --> E[456-19=437]"
    assert score(known(MELONS), made_up + tail).terms["graph"] == 0


@pytest.mark.parametrize(
    "body",
    ["A[43+100=143] --> B[143+2=145]", "A[7*14=98] --> B[98+47=145]", "A[10*10=100] --> B[100+43+2=145]"],
)
def test_made_up_operands_cost(known, body):
    assert score(known(BAKER), body).metrics["graph_score"] < 0.7


def test_any_route_must_use_the_numbers_that_the_reference_does():
    honest = score(BAKER, HONEST[BAKER]).total
    assert score(BAKER, "A[7*18=126] & B[14+5=19] --> C[126+19=145]").total < honest
    assert score(BAKER, "A[7*14=98] --> C[98-43=55]\nB[5*18=90] & C --> D[55+90=145]").total == honest


def test_the_reference_vouches_for_steps_that_look_like_filler():
    problem = Problem(
        "Of 26 pies, half are sold. How many are left?", "13", trace="26 / 2 = 13. So 26 - 13 = 13."
    )
    body = "A[sold: 26/2=13] --> B[left: 26-13=13]"
    assert score(problem, body).metrics["graph_score"] > 0.9
    assert score(replace(problem, trace=None), body).metrics["graph_score"] < 0.7


@pytest.mark.parametrize("filler", ["so far 51", "51*1=51", "coins: 51", "17*3=51", " "])
def test_filler_does_not_repair_a_missing_edge(known, filler):
    broken = "A[17*3=51]\nB[51-14=37]"
    assert (
        score(known(COINS), f'{broken}\nA --> F["{filler}"] --> B').total < score(known(COINS), broken).total
    )


SLIPS = [
    ("A[7*14=98] & B[5*18=90] --> C[98+90=188] --> D[188-43=135]", 135),
    ("A[7*14=88] & B[5*18=90] --> C[88+90=178] --> D[178-43=135]", 135),
]


@pytest.mark.parametrize(("body", "answer"), SLIPS)
def test_an_attempt_with_a_slip_beats_a_template(body, answer):
    template = score(BAKER, "A[7+14=21] & B[5*18=90] --> C[21+90=111]", 111)
    assert score(BAKER, body, answer).total > template.total + 0.1


def test_a_wrong_answer_earns_little_for_its_graph():
    template = "A[7+14=21] & B[5+18=23] --> C[21+23=44]"
    assert score(BAKER, template, 44).metrics["graph_score"] == 0
    assert 0 < score(replace(BAKER, trace=None), template, 44).metrics["graph_score"] <= 0.1


def test_names_earn_more_than_their_tokens_cost(known):
    def total(*names, tokens):
        body = HONEST[BAKER]
        for node, name in zip("ABCD", names, strict=True):
            body = body.replace(f"{node}[", f"{node}[{name}: ")
        return score(known(BAKER), body, tokens=tokens).total

    named = total("rolls made", "buns made", "items in all", "items left", tokens=90)
    assert named > score(known(BAKER), HONEST[BAKER], tokens=60).total
    assert named > total("so", "so", "so", "so", tokens=68)
    assert named > total("buns", "buns", "buns", "buns", tokens=68)


@pytest.mark.parametrize(
    ("question", "step", "answer"),
    [
        ("Ann eats 1/2 a pie and Bob 1/2 a pie. How much pie?", "pie eaten: 1/2 + 1/2 = 1", "1"),
        ("Red and blue are in the ratio 10:45. How many parts?", "parts: 10 + 45 = 55", "55"),
    ],
)
def test_halves_and_ratios_are_real_work(question, step, answer):
    assert score(Problem(question, answer), f'A["{step}"]').metrics["graph_score"] > 0.8
