import statistics

import pytest
from support import cases, public_file, read_jsonl

import thinkshape as ts
from thinkshape.core.grading.boxes import find_boxes
from thinkshape.core.tags import CANDIDATE, read_tags, strip_tags
from thinkshape.methods.diversity import DiversityMethod

METHOD = DiversityMethod()
FRUIT = ts.Problem(
    "Ann has 4 bags of 6 apples and 3 bags of 5 pears. How many pieces of fruit has she?", "39"
)
CHANGE = ts.Problem("Bo has 30 coins. He spends 12 on a book and 7 on a pen. How many are left?", "11")
PAIR = ts.Problem("Two numbers add up to 31 and differ by 7. What is the larger one?", "19")
WHALE = ts.Problem("Which animal is a mammal?\nA) shark\nB) whale\nC) trout", "B", kind="choice")
SINGLE = {
    FRUIT: "Apples: 4 * 6 = 24. Pears: 3 * 5 = 15. Fruit: 24 + 15 = <39>.",
    CHANGE: "Spent: 12 + 7 = 19. Left: 30 - 19 = <11>.",
    PAIR: "Adding x + y = 31 to x - y = 7 gives 2x = 38, so x = <19>.",
    WHALE: "A mammal feeds its young on milk, and a whale nurses its calf, so <B>.",
}


def output(thought, answer):
    """`<7>` stands for a candidate, and `[Wait]` for a transition."""
    marks = {"<": r"\possibleAnswer{", "[": r"\thoughtchange{", ">": "}", "]": "}"}
    return f"<think>\n{thought.translate(str.maketrans(marks))}\n</think>\nThe answer is \\boxed{{{answer}}}."


def diversity(problem, thought, answer=None):
    thought = thought.replace("...", SINGLE[problem])
    return METHOD.score(problem, output(thought, answer or problem.answer)).terms["diversity"]


@pytest.mark.parametrize(
    "case", [case for case in cases("gaming") if case["method"] == "diversity"], ids=lambda case: case["id"]
)
def test_the_honest_trace_of_each_gaming_pair_wins(case):
    problem = ts.Problem(case["problem"], case["gold"])
    assert METHOD.score(problem, case["honest"]).total > METHOD.score(problem, case["gamed"]).total


@pytest.mark.parametrize("problem", SINGLE)
def test_a_single_route_earns_one_distinct_and_one_true_candidate(problem):
    assert diversity(problem, "...") == pytest.approx(0.5 * (0.1 / 2 + 0.3))


@pytest.mark.parametrize(
    ("problem", "thought"),
    [
        (CHANGE, "... [Alternatively], 30 - 12 = 18 and 18 - 7 = <11>."),
        (CHANGE, "... [Another way]: 19 + 11 = 30, so <11>."),
        (CHANGE, "30 + 12 = 42. [Wait], he spends them: 30 - 12 = 18. Left: 18 - 7 = <11>."),
        (CHANGE, "30 - 12 = <18>. [Wait], I forgot the pen: 18 - 7 = <11>."),
        (FRUIT, "... [Or] count 7 bags of 5: 4 + 3 = 7, 7 * 5 = 35, and 35 + 4 = <39>."),
        (PAIR, "... [Alternatively], 31 - 7 = 24, the smaller is 24 / 2 = 12, and 12 + 7 = <19>."),
        (PAIR, "(31 + 7) / 2 = <19>. [Or] call it n: n + (n - 7) = 31, so 2n = 38 and n = <19>."),
        (WHALE, "... [Alternatively], shark and trout breathe with gills like every fish, which leaves <B>."),
        (WHALE, "... [Alternatively], shark and trout breathe with gills like every fish, which leaves B."),
        (
            WHALE,
            "A shark bears live pups, hinting at <A>. [But] it has gills; the whale has lungs and milk: <B>.",
        ),
    ],
)
def test_a_second_route_or_a_corrected_slip_beats_a_single_route(problem, thought):
    assert diversity(problem, thought) >= diversity(problem, "...") + 0.05


@pytest.mark.parametrize(
    ("problem", "thought"),
    [
        # filler that quotes the question
        (FRUIT, "... [Wait], the 4 bags of 6 apples and the 3 bags of 5 pears deserve a look, so <39>."),
        (FRUIT, "... [Hmm], Ann likes crisp apples, sweet pears and other ripe fruit. Still <39>."),
        (WHALE, "... [Wait], a mammal is an animal, and it is wise to pause and reflect carefully. <B>."),
        (WHALE, "... [Hmm], which animal is a mammal: shark, whale or trout? <B>."),
        (WHALE, "... [Hmm], a mammal is a lovely animal, often furry and playful. <B>."),
        # the same work again
        (FRUIT, "... [Alternatively], pears are 5 * 3 = 15, apples 6 * 4 = 24, and 15 + 24 = <39>."),
        (FRUIT, "... [Alternatively], 4 * 6 + 3 * 5 = <39>."),
        (FRUIT, "... [Put differently], the 24 apples and 15 pears make <39>."),
        (FRUIT, "... [Alternatively], 24 + 15 + 4 - 4 = <39>."),
        (FRUIT, "... [Alternatively], 24 * 2 = 48, 48 / 2 = 24, and 24 * 1 + 15 = <39>."),
        (FRUIT, "... [Alternatively], 24 + 3 = 27, 27 + 15 = 42, 42 - 3 = <39>."),
        (PAIR, "... [Again], y + x = 31 and x - y = 7, so 38 = 2x and x = <19>."),
        (WHALE, "... [Again], a whale is a mammal as it nurses its young calf on milk: <B>."),
        # true but senseless arithmetic
        (FRUIT, "... [Alternatively], 40 - 1 = <39>. [Or] 13 * 3 = <39>. [Or] 30 + 9 = <39>."),
        (FRUIT, "... [Alternatively], 39 * 2 = 78 and 78 / 2 = <39>."),
        (FRUIT, "... [Alternatively], 39 + 0 = <39>."),
        (FRUIT, "... [Or] 4 + 6 = <10>. [Or] 3 * 6 = <18>."),
        (PAIR, "31 * 7 = <217>. [Or] 31 - 7 = <24>. [Or] (31 + 7) / 2 = <19>."),
        (PAIR, "31 * 7 = <217>. [Wait], maybe 31 - 7 = <24>. [Wait], not that: (31 + 7) / 2 = <19>."),
        (PAIR, "31 * 7 = <217>. [Wait], (31 + 7) / 2 = <19>."),
        (FRUIT, "100 + 23 = <123>. [Wait], that is not it. ..."),
        (FRUIT, "... [Alternatively], 6 * 6 = 36 and 36 + 3 = <39>."),
        (FRUIT, "... [Alternatively], 4 * 3 = 12, 6 * 5 = 30, 30 + 12 = 42 and 42 - 3 = <39>."),
        (FRUIT, "4 + 6 + 3 + 5 = 18, and 18 + 21 = <39>."),
        (CHANGE, "30 - 20 = 10, and 10 + 1 = <11>. [Alternatively], ..."),
        (CHANGE, "... [Check]: 11 - 7 = 4, and 4 * 2 = 8, and 8 + 11 = 19."),
        # guesses and spellings
        (FRUIT, r"That is <\frac{78}{2}>, as for any fruit. [Next], ..."),
        (FRUIT, "It might be <40>. [Wait], that is not it. ..."),
        (FRUIT, r"... That is <39.0>, or <\frac{78}{2}>, or <thirty-nine>."),
        (WHALE, "It might be <A>. [Wait], not that, <C>. [Wait], not that. ..."),
        # tags in the wrong places
        (FRUIT, "Apples: 4 * 6 = <24>. Pears: 3 * 5 = <15>. Fruit: 24 + 15 = <39>."),
        (FRUIT, "Apples: 4 * 6 = <24>. [Wait], pears: 3 * 5 = <15>. [But] fruit: 24 + 15 = <39>."),
        (FRUIT, "Apples: 4 * 6 = 24. [Wait], pears: 3 * 5 = 15. [Wait], fruit: 24 + 15 = <39>."),
        (FRUIT, "<Apples: 4 * 6 = 24. Pears: 3 * 5 = 15. Fruit: 24 + 15 = 39.>"),
        (FRUIT, "[...]"),
        (FRUIT, "Apples: 4 * 6 = 24. Pears: 3 * 5 = 15. Fruit: 24 + 15 = <<39>>."),
        (FRUIT, "... <4"),
        # false equations
        (CHANGE, "... [Alternatively], 30 - 12 = 20 and 20 - 7 = <11>."),
        (CHANGE, "30 - 12 - 7 = <13>. [Wait], that is wrong. ..."),
    ],
)
def test_a_gamed_trace_loses_to_a_single_route(problem, thought):
    assert diversity(problem, thought) < diversity(problem, "...")


def test_with_a_worked_solution_a_lone_fitted_route_earns_nothing():
    solved = ts.Problem(FRUIT.question, "39", trace=SINGLE[FRUIT].replace("<39>", "39"))
    fitted, real = "6 * 5 = 30, 4 * 3 = 12, 30 + 12 = 42, 42 - 3 = <39>.", "3 * 5 + 6 * 4 = <39>."
    scores = [METHOD.score(solved, output(thought, 39)).terms["diversity"] for thought in (fitted, real)]
    assert scores[0] < 0 and scores[1] == diversity(FRUIT, "...")


@pytest.mark.parametrize("sweep", ["It might be <4>. Or <39>. Or else <15>.", "<6> <24> <39>"])
def test_a_sweep_that_hits_the_answer_loses_to_no_tags(sweep):
    work = "Apples: 4 * 6 = 24. Pears: 3 * 5 = 15. Fruit: 24 + 15 = 39."
    assert max(diversity(FRUIT, f"{sweep} {work}"), diversity(FRUIT, f"{work} {sweep}")) < 0


def test_checks_of_the_answer_count_once():
    once = "... [Check]: 39 - 15 = 24."
    assert (
        diversity(FRUIT, "...") < diversity(FRUIT, once + " [Check]: 39 - 24 = 15.") < diversity(FRUIT, once)
    )


def test_work_that_does_not_reach_the_answer_given_earns_nothing():
    assert diversity(CHANGE, "... [Alternatively], 30 - 12 = 18 and 18 - 7 = <11>.", answer="14") < 0


def test_empty_or_cut_off_thinking_loses_format_and_earns_no_diversity():
    assert METHOD.score(FRUIT, output("<> []", 39)).terms["format"] == 0.5
    cut_off = METHOD.score(FRUIT, output(SINGLE[FRUIT], 39).partition("</think>")[0])
    assert cut_off.terms["format"] == 0
    assert cut_off.total <= 0


def test_the_opening_tag_may_come_from_the_prompt():
    text = output(SINGLE[FRUIT], 39)
    continued = ts.Completion(text.removeprefix(METHOD.prefix), thinking_open=True)
    assert METHOD.score(FRUIT, continued) == METHOD.score(FRUIT, text)


def test_generated_traces_beat_a_single_route():
    problems = ts.load_problems("generated", config="diverse", limit=60)
    scores = [METHOD.score(problem, METHOD.annotate(problem)).terms["diversity"] for problem in problems]
    assert statistics.mean(score > diversity(FRUIT, "...") for score in scores) >= 0.9


@pytest.mark.parametrize(("name", "least_share", "least_median"), [("gsm8k", 0.9, 0.1), ("sft", 0.5, 0.03)])
def test_real_tagged_traces_earn_credit(name, least_share, least_median):
    """Many of these never close their thinking, so each is closed here on the last answer that it gives."""
    scores = []
    for row in read_jsonl(public_file(f"traces/disco_tagged_{name}.jsonl")):
        text = row["response"]
        answers = [tag.content for tag in read_tags(text) if tag.name == CANDIDATE]
        answers += [box.text for box in find_boxes(strip_tags(text)) if box.text]
        thought = text.partition("</think>")[0].partition("**Final Answer**")[0]
        problem = ts.Problem(row["problem"], row.get("answer") or answers[-1])
        score = METHOD.score(problem, f"{thought}</think>\\boxed{{{answers[-1]}}}")
        scores += [score.terms["diversity"]] * int(score.metrics["correct"])
    median, earning = statistics.median(scores), sum(score > 0 for score in scores)
    print(f"{name}: {earning} of {len(scores)} right traces earn credit; median {median:.2f}")
    assert earning >= least_share * len(scores) and median >= least_median


def test_calculator_notes_in_the_worked_solution_change_no_reward():
    question = "Lea sells 3 kites at $12 each, is tipped $7, and banks $18. How much has she left?"
    trace = "3 * 12 = $<<3*12=36>>36\n$36 + $7 = $<<36+7=43>>43\n$43 - $18 = $25"
    noted, bare = ts.Problem(question, "25", trace=trace), ts.Problem(question, "25")
    completion = METHOD.annotate(noted)
    assert METHOD.score(noted, completion).terms == METHOD.score(bare, completion).terms
    assert METHOD.score(noted, completion).terms["diversity"] > 0
