"""The four properties of a guarded reward, on random derivations, flawed ones included."""

import operator
from dataclasses import dataclass, replace

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from thinkshape.core.mermaid import Graph, write_graph
from thinkshape.core.types import Completion, Problem
from thinkshape.methods.graph import GraphMethod

quick = settings(derandomize=True, deadline=None, max_examples=120)


@dataclass(frozen=True)
class Case:
    problem: Problem
    steps: dict  # id -> (left, sign, right, result)
    edges: list
    answer: int

    def score(self, nodes=(), edges=(), tokens=100, around="{}"):
        labels = {node: "{} {} {} = {}".format(*step) for node, step in self.steps.items()}
        graph = Graph(labels | dict(nodes), [*self.edges, *edges])
        text = f"<think>\n{around.replace('{}', write_graph(graph))}\n</think>\n\\boxed{{{self.answer}}}"
        return GraphMethod().score(self.problem, Completion(text, tokens, max_tokens=1000))


@st.composite
def sound_cases(draw):
    numbers = draw(st.lists(st.integers(2, 99), min_size=2, max_size=6))
    pool, steps, edges = [(None, number) for number in numbers], {}, []
    while len(pool) > 1:
        (first, left), (second, right) = (pool.pop(draw(st.integers(0, len(pool) - 1))) for _ in range(2))
        sign, apply = draw(st.sampled_from([("+", operator.add), ("*", operator.mul)]))
        node = f"N{len(steps)}"
        steps[node] = (left, sign, right, apply(left, right))
        edges += [(parent, node) for parent in (first, second) if parent]
        pool.append((node, apply(left, right)))
    trace = "\n".join("{} {} {} = {}".format(*step) for step in steps.values())
    question = f"Crates hold {' and '.join(map(str, numbers))} melons."
    return Case(Problem(question, pool[0][1], trace=trace), steps, edges, pool[0][1])


def falsify(case, node):
    left, sign, right, result = case.steps[node]
    return replace(case, steps=case.steps | {node: (left, sign, right + 1000, result)})


@st.composite
def any_cases(draw):
    case = draw(sound_cases())
    if draw(st.booleans()):
        case = falsify(case, draw(st.sampled_from(list(case.steps))))
    if draw(st.booleans()):
        case = replace(case, problem=replace(case.problem, answer=str(case.answer + 1)))
    if draw(st.booleans()):
        case = replace(case, problem=replace(case.problem, trace=None))
    if draw(st.booleans()):
        case = replace(case, edges=case.edges[1:])
    return case


@quick
@given(any_cases(), st.sampled_from(["", "<think>", "<think>graph TD\nA-->A\n"]), st.integers(0, 5000))
def test_any_right_answer_outranks_any_wrong_one(case, thinking, tokens):
    problem = replace(case.problem, answer=str(case.answer + 1))
    text = f"{thinking}{'</think>' if thinking else ''}The answer is {problem.answer}."
    right = GraphMethod().score(problem, Completion(text, tokens, max_tokens=1000))
    assert right.total > replace(case, problem=problem).score(tokens=0).total


PADDING = [
    *(
        "",
        "...",
        "Step 2",
        "Start",
        "End",
        "Check the melons",
        "{result}",
        "So far: {result}",
        "{left} melons",
    ),
    *("{left} {sign} {right} = {result}", "again: {right} {sign} {left} = {result}"),
    *("{result} * 1 = {result}", "{result} + 0 = {result}", "{left} / 1 = {left}", "{left} - {left} = 0"),
    "{result} + {right} - {right} = {result}",
]


@quick
@given(any_cases(), st.data())
def test_empty_repeated_and_filler_structure_never_raises_the_score(case, data):
    ids, nodes, edges = list(case.steps), {}, []
    for extra in ("X", "Y", "Z")[: data.draw(st.integers(1, 3))]:
        left, sign, right, result = case.steps[data.draw(st.sampled_from(list(case.steps)))]
        nodes[extra] = data.draw(st.sampled_from(PADDING)).format(
            left=left, sign=sign, right=right, result=result
        )
        place = data.draw(st.integers(0, len(ids)))
        edges += [(node, extra) for node in ids[:place] if data.draw(st.booleans())]
        edges += [(extra, node) for node in ids[place:] if data.draw(st.booleans())]
        ids.insert(place, extra)
    assert case.score(nodes, edges).total <= case.score().total


@quick
@given(any_cases(), st.integers(2, 99))
def test_unconnected_work_never_raises_the_score(case, number):
    left = case.steps["N0"][0]
    assume(left + number != case.answer)  # That would be a route, and not an addition to one.
    assert case.score({"X": f"{left} + {number} = {left + number}"}).total <= case.score().total


@quick
@given(any_cases(), st.data())
def test_repeated_edges_and_graphs_never_raise_the_score(case, data):
    edges = data.draw(st.lists(st.sampled_from(case.edges), max_size=3)) if case.edges else []
    around = data.draw(st.sampled_from(["{}", "{}\n{}", "{}\n\ngraph TD", "graph TD\n\n{}"]))
    assert case.score(edges=edges, around=around).total <= case.score().total


EMPTY_GRAPHS = [
    "",
    "\nA --> B",
    '\nA[Read] --> B[Plan] & C[Solve] --> D["Answer: {answer}"]',
    "\nA[{answer}]",
]


@quick
@given(any_cases(), st.sampled_from(EMPTY_GRAPHS))
def test_empty_structure_adds_nothing_where_there_was_none(case, body):
    def total(thinking):
        return GraphMethod().score(case.problem, Completion(f"{thinking}\\boxed{{{case.answer}}}", 100)).total

    graph = "graph TD" + body.format(answer=case.answer)
    assert total("<think>\n</think>") <= total("")
    assert total(f"<think>{graph}\n\nI count melons.</think>") <= total("<think>I count melons.</think>")


@quick
@given(sound_cases())
def test_structure_earns_only_if_tied_to_the_problem_and_the_answer(case):
    elsewhere = replace(case, problem=replace(case.problem, question="Trains run 1001 and 1003 miles."))
    assume(not {1001, 1003} & {value for step in case.steps.values() for value in step})
    assert case.score().terms["graph"] > 0
    assert elsewhere.score().terms["graph"] == 0
    assert replace(case, answer=case.answer + 1).score().terms["graph"] == 0


@quick
@given(sound_cases(), st.data())
def test_a_false_equation_earns_nothing(case, data):
    for node in data.draw(st.permutations(list(case.steps))):
        sound, case = case, falsify(case, node)
        assert case.score().total <= sound.score().total
        assert case.score().terms["graph"] == 0


@quick
@given(any_cases(), st.data())
def test_adding_a_false_equation_never_raises_the_score(case, data):
    parent = data.draw(st.sampled_from(list(case.steps)))
    claimed = data.draw(st.sampled_from([case.answer, *(step[3] for step in case.steps.values())]))
    label = f"{case.steps[parent][3]} + {claimed} = {claimed}"
    edges = data.draw(st.sampled_from([[], [(parent, "X")], [("X", parent)]]))
    assert case.score({"X": label}, edges).total <= case.score().total


@quick
@given(st.lists(st.sampled_from(["whales", "lungs", "gills", "milk", "oceans"]), min_size=2, unique=True))
def test_thinking_with_no_numbers_can_earn_credit(words):
    problem = Problem(f"What about {words[0]}? A) yes B) no", "A", kind="choice")
    chain = " --> ".join(f'N{i}["{word} imply {words[i + 1]}"]' for i, word in enumerate(words[:-1]))
    text = f'<think>\ngraph TD\n{chain} --> Z["Answer: A"]\n</think>\\boxed{{A}}'
    assert GraphMethod().score(problem, text).metrics["graph_score"] > 0.25
