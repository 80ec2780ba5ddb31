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
    # If some words earned more than others, a heap of the question's words would beat a plain name.
    plain = total("product", "product", "sum", "difference", tokens=90)
    assert total("trays buns", "sells rolls", "baker items", "buns left", tokens=90) == plain == named


@pytest.mark.parametrize(
    ("question", "trace", "honest", "fitted"),
    [
        (  # A shorter route fits by chance.
            "Al has 5 bags of 2 figs. He eats 20% and buys 4 times what is left. How many does he buy?",
            "5 * 2 = 10. 10 * 0.2 = 2. 10 - 2 = 8. 8 * 4 = 32.",
            "A[5*2=10] --> B[10*0.2=2]\nA & B --> C[10-2=8] --> D[8*4=32]",
            "A[5+20=25] --> B[25+2=27] --> C[27+4=31] --> D[31+1=32]",
        ),
        (
            "Al has 30 figs, loses 10%, and then doubles them twice. How many are there?",
            "30 * 0.1 = 3. 30 - 3 = 27. 27 * 2 = 54. 54 * 2 = 108.",
            "A[30*0.1=3] --> B[30-3=27] --> C[27*2=54] --> D[54*2=108]",
            "A[30*10=300] --> B[300/100=3] --> C[3*36=108]",
        ),
        (
            "Al can run 20 laps. He doubles that twice, then adds 25%. How many?",
            "20 * 2 = 40. 40 * 2 = 80. 80 * 0.25 = 20. 80 + 20 = 100.",
            "A[20*2=40] --> B[40*2=80] --> C[80*0.25=20]\nB & C --> D[80+20=100]",
            "A[25-20=5] --> B[5*20=100]",
        ),
        (  # Two equal givens seem to cancel.
            "Al has 9 red and 3 blue figs, buys 5 and eats 3. How many are left?",
            "9 + 3 = 12. 12 + 5 = 17. 17 - 3 = 14.",
            "A[9+3=12] --> B[12+5=17] --> C[17-3=14]",
            "A[9+5=14]",
        ),
        (  # The real route needs facts that the question does not state.
            "Al eats 3 figs a day in March and April. How many is that?",
            "31 + 30 = 61. 61 * 3 = 183.",
            "A[31+30=61] --> B[61*3=183]",
            "A[3+180=183]",
        ),
    ],
)
def test_arithmetic_fitted_to_the_answer_does_not_beat_the_reference_route(question, trace, honest, fitted):
    problem = Problem(question, trace.rpartition(" ")[2].rstrip("."), trace=trace)
    fitted, honest = (body.replace("[", "[amount: ") for body in (fitted, honest))
    assert score(problem, fitted).total <= score(problem, honest).total


def test_a_number_that_a_parent_hands_over_is_no_use_of_an_equal_given():
    problem = Problem(
        "Of 14 figs Al keeps half, finds 5 and eats 9.", "3", trace="14/2 = 7. 7+5 = 12. 12-9 = 3."
    )
    honest = score(problem, "A[14/2=7] --> B[7+5=12] --> C[12-9=3]").total
    assert score(problem, "A[14-5=9] --> B[9/3=3]").total < honest - 0.03


@pytest.mark.parametrize(
    ("question", "step", "answer"),
    [
        ("Ann eats 1/2 a pie and Bob 1/2 a pie. How much pie?", "pie eaten: 1/2 + 1/2 = 1", "1"),
        ("Red and blue are in the ratio 10:45. How many parts?", "parts: 10 + 45 = 55", "55"),
    ],
)
def test_halves_and_ratios_are_real_work(question, step, answer):
    assert score(Problem(question, answer), f'A["{step}"]').metrics["graph_score"] > 0.8
