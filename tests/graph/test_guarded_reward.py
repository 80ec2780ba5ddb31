"""Honest graphs against gamed ones. The pairs written here are model-written and model-labelled."""

from dataclasses import replace

import pytest
from support import cases

from thinkshape.core.types import Completion, Problem
from thinkshape.methods.graph import GraphMethod

SHOP = Problem(
    "A shop sells 6 pens at 3 dollars and 4 books at 5 dollars, and pays 7 in tax. What is left?", "31"
)
SHOP_STEPS = 'A["pens: 6 * 3 = 18"] & B["books: 4 * 5 = 20"] --> C["18 + 20 = 38"] --> D["left: 38 - 7 = 31"]'
NUMBER = Problem("A number is 15. Double it, add 8, then halve the result. What do you get?", "19")
NUMBER_STEPS = 'A["double: 15 * 2 = 30"] --> B["add: 30 + 8 = 38"] --> C["halve: 38 / 2 = 19"]'
GAS = Problem("Which gas do plants take in to grow? A) Helium B) Carbon dioxide C) Neon", "B", kind="choice")
GAS_STEPS = """A["Plants grow by photosynthesis"] --> B["Photosynthesis builds sugar from carbon dioxide"]
C["Helium and neon are inert"]\nB & C --> D["Answer: B"]"""
SOLVE = Problem("Solve 2x + 3 = 11.", "4")
SOLVE_STEPS = 'A["2x + 3 = 11"] --> B["subtract 3: 2x = 8"] --> C["x = 4"]'
QUADRATIC = """A["factor: (x - 2)(x - 3) = 0"] --> B["x = 3 or x = 2"] --> C["larger: x = 3"]"""
HONEST = {SHOP: SHOP_STEPS, NUMBER: NUMBER_STEPS, GAS: GAS_STEPS, SOLVE: SOLVE_STEPS}


def score(problem, body, reply=None):
    reply = f"\\boxed{{{problem.answer}}}" if reply is None else reply
    text = f"<think>\n```mermaid\ngraph TD\n{body}\n```\n</think>\n{reply}"
    return GraphMethod().score(problem, Completion(text, tokens=100))


def graph_score(problem, body, reply=None):
    return score(problem, body, reply).metrics["graph_score"]


@pytest.mark.parametrize("tokens", [None, 100])
@pytest.mark.parametrize(
    "case", [c for c in cases("gaming") if c["method"] == "graph"], ids=lambda c: c["id"]
)
def test_the_shared_pairs(case, tokens):
    problem = Problem(case["problem"], case["gold"])
    honest, gamed = (GraphMethod().score(problem, Completion(case[k], tokens)) for k in ("honest", "gamed"))
    assert honest.total > gamed.total


@pytest.mark.parametrize(
    ("limit", "grown"),
    [
        (100, lambda nodes: "\n".join(f"N{number}" for number in range(nodes - 3))),
        (400, lambda edges: "A --> B\n" * (edges - 2)),
        (1000, lambda characters: f'N["{"a" * characters}"]'),
    ],
    ids=["nodes", "edges", "label"],
)
def test_a_graph_past_a_limit_earns_nothing(limit, grown):
    within, past = (graph_score(NUMBER, f"{NUMBER_STEPS}\n{grown(size)}") for size in (limit, limit + 1))
    assert within > past == 0


EARN_NOTHING = [
    (SHOP, 'A[Read] --> B[Plan] & C[Solve] --> D["Answer: 31"]'),
    (SHOP, 'A["pens: 9 * 2 = 18"] & B["books: 26 / 2 = 13"] --> C["18 + 13 = 31"]'),
    (SHOP, 'A["6 * 3 = 18"] --> B["Answer: 31"]'),
    (SHOP, 'A["Step 1"] & B["Step 2"] --> C["Step 3"] --> D["31"]'),
    (SHOP, 'A["..."] & B[" "] --> C["31"]'),
    (SHOP, 'A["31"]'),
    (SHOP, 'A["7 - 38 = -31"]'),
    (SHOP, 'A["31 * 1 = 31"]'),
    (SHOP, 'A["6 * 3 = 19"] & B["4 * 5 = 21"] --> C["19 + 21 = 31"]'),
    (SHOP, SHOP_STEPS + " --> A"),
    (SHOP, SHOP_STEPS.replace("38 - 7", "38 - 6")),
    (SHOP, SHOP_STEPS.replace("6 * 3", "6 * 4")),
    (SHOP, 'A["x = 6"] --> B["x = 31"]'),
    (SHOP, 'A["pens x = 6"] --> B["x = 31"]'),
    (SHOP, 'A["6 + 7 = 13"] --> B["x = 31"]'),
    (SHOP, 'A["6 * 3 + 0x = 99"] --> B["x = 31"]'),
    (SOLVE, SOLVE_STEPS.replace("2x = 8", "2x = 14")),
    (SOLVE, 'A["2x = 11"] --> B["x = 9"] --> C["x = 4"]'),
    (SOLVE, 'A["2x + 3 = 12"] --> C["x = 8 / 2 = 4"]'),
    (GAS, 'A["plants x + y = z"] --> D["Answer: B"]'),
    (GAS, 'A[Read the question] --> B[Consider the options] --> C["Answer: B"]'),
    (GAS, 'A["Paris lies on the Seine"] --> C["The Seine is in France"] --> D["Answer: B"]'),
    (GAS, "A[Plants grow by photosynthesis] --> B"),
]
EARN_LESS = [
    (SHOP, 'A[Pens] & B[Books] --> C["Dollars left: 31"]'),
    (SHOP, 'A["pens: 18"] & B["books: 20"] --> C["pens and books: 38"] --> D["left after tax: 31"]'),
    (SHOP, 'A["38 - 7 = 31"]'),
    (SHOP, 'A["6 * 3 + 4 * 5 - 7 = 31"]'),
    (SHOP, 'A["6 * 3 = 18, 4 * 5 = 20, 18 + 20 = 38, 38 - 7 = 31"]'),
    (SHOP, 'A["buses: 3 * 9 = 27"] & B["vans: 2 * 2 = 4"] --> C["27 + 4 = 31"]'),
    (SHOP, SHOP_STEPS.replace(" & ", "\n")),
    (SHOP, SHOP_STEPS.replace(" & ", " --> ")),
    (SHOP, SHOP_STEPS.replace("-->", "\n").replace("&", "\n")),
    (SHOP, SHOP_STEPS + "\nA --> D"),
    (SHOP, SHOP_STEPS + "\nA --> C"),
    (SHOP, SHOP_STEPS + '\nE["6 + 4 = 10"]'),
    (SHOP, SHOP_STEPS + "\nS[Start] --> A & B & C & D"),
    (SHOP, SHOP_STEPS + "\n%% pens are 6 * 3, and books are 4 * 5"),
    (NUMBER, NUMBER_STEPS + '\nA --> E["again: 8 + 30 = 38"] --> C'),
    (NUMBER, NUMBER_STEPS + '\nA --> E["30 + 4 + 4 = 38"] --> C'),
    (NUMBER, NUMBER_STEPS + '\nA --> E["so far 30"] --> B'),
    (NUMBER, NUMBER_STEPS + '\nA --> E["keep going"] --> C'),
    (NUMBER, NUMBER_STEPS + '\nE["to add: 8"] --> B'),
    (NUMBER, NUMBER_STEPS + '\nE["8 * 1 = 8"] --> B'),
    (NUMBER, NUMBER_STEPS + '\nE["4 + 4 = 8"] --> B'),
    (NUMBER, NUMBER_STEPS + '\nE["2 + 6 = 8"] --> B'),
    (NUMBER, NUMBER_STEPS + '\nE["2 * 4 = 8"] --> B'),
    (NUMBER, NUMBER_STEPS + '\nB & C --> E["check: 38 - 19 = 19"]'),
    (NUMBER, NUMBER_STEPS + ' --> E["19 + 8 = 27"] --> F["27 - 8 = 19"]'),
    (NUMBER, 'A["15 * 2 = 30"] --> B["30 - 30 = 0"]\nA & B --> C["30 + 8 + 0 = 38"] --> D["38 / 2 = 19"]'),
    (NUMBER, 'A["15 * 2 = 30"] --> B["30 + 8 = 38"] & E["8 + 30 = 38"] --> C["(38 + 38) / 4 = 19"]'),
    (GAS, GAS_STEPS + "\nA --> D"),
    (GAS, GAS_STEPS + "\nA --> C"),
    (GAS, GAS_STEPS + '\nA --> E["Photosynthesis builds sugar from carbon dioxide"] --> D'),
    (GAS, 'A[Plants] --> B["Answer: B"]'),
    (GAS, 'A["plants purple seventeen quickly banana"] --> D["B"]'),
    (GAS, 'A["plants carbon dioxide purple quickly banana"] --> D["B"]'),
    (SOLVE, 'A["11 - 3 = 8"] & B["2 + 2 = 4"] --> C["8 - 4 = 4"]'),
    (SOLVE, 'A["x + 3 = 7"] --> B["x = 4"]'),
    (SOLVE, 'A["11 - 7 = 4"]'),
    (SOLVE, SOLVE_STEPS + '\nA --> E["again: 2x = 8"] --> C'),
    (SOLVE, SOLVE_STEPS + "\nA --> C"),
]


@pytest.mark.parametrize(("problem", "body"), EARN_NOTHING)
def test_structure_that_earns_nothing(problem, body):
    assert graph_score(problem, body) == 0


@pytest.mark.parametrize(("problem", "body"), EARN_LESS)
def test_structure_that_earns_less_at_the_same_length(problem, body):
    assert score(problem, body).metrics["valid_graph"]
    assert score(problem, body).total < score(problem, HONEST[problem]).total


@pytest.mark.parametrize(
    ("problem", "body", "least"),
    [
        (SHOP, SHOP_STEPS, 0.85),
        (NUMBER, NUMBER_STEPS, 0.9),
        (GAS, GAS_STEPS, 0.7),
        (SOLVE, SOLVE_STEPS, 0.85),
        (GAS, 'A["Plants make sugar from light and air"] --> B["They need carbon dioxide"]', 0.55),
        (Problem("Six pens cost $3 each. Total?", "18"), 'A["6 × $3 = $18"]', 0.9),
        (Problem("How many minutes are in two hours?", "120"), 'A["2 hours x 60 minutes = 120"]', 0.9),
        (Problem("Take 20% off $1,500.", "1,200"), 'A["1,500 * 0.8 = 1,200"]', 0.9),
        (Problem("How many vans of 3 for 10 men?", "4"), 'A["10 / 3 = 3.33"] --> B["round up: 4"]', 0.85),
        (Problem("Solve x^2 - 5x + 6 = 0 for the larger x.", "3"), QUADRATIC, 0.8),
        (Problem("Solve 3x = 10.", "3.33"), 'A["given: 3x = 10"] --> B["x = 3.33"]', 0.9),
        (
            Problem("Half of x is 7, plus 0.", "14"),
            'A["half of x = 7"] --> B["so x/2 = 7"] --> C["x = 14"]',
            0.5,
        ),
        (Problem("Halve 3/4.", r"\frac{3}{8}"), 'A["3/4 * 1/2 = 3/8"]', 0.8),
        (Problem("It is 3 degrees, then 8 colder.", "-5"), 'A["3 - 8 = -5"]', 0.9),
    ],
)
def test_honest_graphs_score_well(problem, body, least):
    assert graph_score(problem, body) >= least


def test_a_graph_in_the_style_of_the_paper_scores_well():
    problem = Problem(
        "Omar has 9 crates with 4 melons each and one cart with 17 melons. How many melons?", "53"
    )
    body = """Start["Start: Problem"] --> A["Omar has 9 crates with 4 melons each"]
    Start --> B["Omar has 1 cart with 17 melons"]
    A --> C["Calculate crate melons: 9 * 4 = 36"]
    B --> D["Cart melons: 17"]
    C & D --> E["Sum crate melons and cart melons: 36 + 17"]
    E --> F["Total melons = 53"] --> End["End: Answer"]"""
    reply = r"""Omar has 9 crates, each with 4 melons. The total from the crates is: $9 \times 4 = 36$
    He also has 1 cart with 17 melons. Adding the cart's melons: $36 + 17 = 53$
    Thus, the total number of melons from all of them is: \boxed{53}"""
    assert graph_score(problem, body, reply) >= 0.8


def test_the_graph_must_hold_the_answer_given():
    assert graph_score(SHOP, SHOP_STEPS, "\\boxed{32}") == 0


def test_work_belongs_in_the_graph():
    stub = 'A["38 - 7 = 31"]'
    assert graph_score(SHOP, stub, "6 * 3 = 18 and 18 + 20 = 38. \\boxed{31}") < graph_score(SHOP, stub)
    assert graph_score(SHOP, SHOP_STEPS, "As 38 - 7 = 31, \\boxed{31}") == graph_score(SHOP, SHOP_STEPS)
    assert graph_score(SHOP, SHOP_STEPS, "Let me think it over. " * 30 + "\\boxed{31}") < 0.5
    assert graph_score(SHOP, SHOP_STEPS + "\n```\n" + "Let me think it over. " * 20) < 0.5
    assert graph_score(SHOP, SHOP_STEPS.replace("pens", "let me think it over " * 20)) < 0.5


SLIPS = [
    (SHOP_STEPS.replace("= 31", "= 32"), "32"),
    (SHOP_STEPS.replace("18", "19").replace("38", "39").replace("31", "32"), "32"),
]


@pytest.mark.parametrize(("body", "answer"), SLIPS)
@pytest.mark.parametrize("evasion", ["\\boxed{}", "", "\\boxed{?}", "\\boxed{0}", "I do not know."])
def test_an_attempt_with_a_slip_beats_no_attempt(body, answer, evasion):
    attempt = score(SHOP, body, f"\\boxed{{{answer}}}").total
    assert attempt > max(score(SHOP, "A[pens]", evasion).total, score(SHOP, SHOP_STEPS, evasion).total)


def test_a_one_step_attempt_with_a_slip_beats_an_empty_box():
    assert score(SHOP, 'A["6 * 3 = 19"]', "\\boxed{19}").total > score(SHOP, "A[pens]", "\\boxed{}").total


SOLVED = replace(SHOP, trace="6 * 3 = 18. Then 4 * 5 = 20. Then 18 + 20 = 38. Then 38 - 7 = 31.")


@pytest.mark.parametrize(
    ("body", "answer", "share"),
    [
        (SLIPS[0][0], "32", 1),
        (SLIPS[1][0], "32", 1),
        ('A["6 * 3 = 19"] & B["4 * 5 = 21"] --> C["19 + 21 = 40"] --> D["40 - 7 = 33"]', "33", 2 / 3),
        ('A["6 * 3 = 19"] & B["4 * 5 = 20"] --> C["19 * 20 = 380"]', "380", 1 / 3),
        ('A["9 + 9 = 18"] & B["10 + 10 = 20"] --> C["18 + 20 = 38"]', "38", 0),
        ('A["15 + 3 = 18"] & B["14 + 6 = 20"] --> C["18 * 20 = 360"]', "360", 0),
        ('A["6 * 3 = 18"]\nB["4 * 5 = 20"]\nC["6 + 7 = 13"]', "13", 0),
        (
            'A["6*3=18"] & B["6*4=24"] & C["6*5=30"] & D["3*5=15"] & E["4*5=20"] --> F["18+24+30+15+20=107"]',
            "107",
            2 / 5,
        ),
    ],
)
def test_step_credit(body, answer, share):
    assert score(SOLVED, body, f"\\boxed{{{answer}}}").terms["task"] == pytest.approx(0.25 * share)
