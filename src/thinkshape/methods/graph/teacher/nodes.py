"""The steps of a solution, each with a label."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction

from thinkshape.core.arithmetic import Calculation, read_value
from thinkshape.core.types import Problem
from thinkshape.methods.graph.givens import CONSTANTS, read_givens
from thinkshape.methods.graph.steps import Step, forms
from thinkshape.methods.graph.teacher.context import NUMBER, context, nearby
from thinkshape.methods.graph.teacher.labels import describe
from thinkshape.methods.graph.teacher.solution import Sentence
from thinkshape.methods.graph.teacher.wiring import Node

_OUTCOMES = {"+": "sum", "-": "difference", "*": "product", "/": "quotient"}
_PRECEDENCE = {"+": 0, "-": 0, "*": 1, "/": 1, "^": 2}


def read_nodes(sentences: Sequence[Sentence], problem: Problem) -> list[Node]:
    """One node for each equation, and for each number that is stated without working and then used."""
    operands = {value for s in sentences for found in s.calculations for value in found.expression.operands}
    known = set(read_givens(problem.question).numbers | CONSTANTS)
    nodes = []
    for sentence in sentences:
        if sentence.calculations:
            steps = list(_calculating_steps(sentence, problem.question))
        else:
            wanted = {value for value in operands if not forms(value) & known}
            steps = list(_stating_steps(sentence, wanted, problem.question))
        nodes += [Node(step, sentence.text) for step in steps]
        known.update(*(step.outputs for step in steps))
    return nodes + _rounding(nodes, sentences, problem)


def _calculating_steps(sentence: Sentence, question: str) -> Iterator[Step]:
    text, calculations = sentence.text, sentence.calculations
    starts = [0, *(found.end for found in calculations)]
    ends = [*(found.start for found in calculations[1:]), len(text)]
    for start, calculation, end in zip(starts, calculations, ends, strict=False):
        before, after = context(text[start : calculation.start], text[calculation.end : end], calculation)
        yield _labelled(describe(before, after, question) or _outcome(calculation), calculation.text)


def _outcome(calculation: Calculation) -> str:
    """Named after the operation that is done last. A fraction written tight counts as a number."""
    depth = 0
    operators: list[tuple[int, int, int, str]] = []
    for piece in re.split("[=≈]", calculation.text)[0].split():
        depth += piece.count("(") - piece.count(")")
        if piece in _PRECEDENCE:
            operators.append((depth, _PRECEDENCE[piece], -len(operators), piece))
    return _OUTCOMES.get(min(operators)[-1], "") if operators else ""


def _stating_steps(sentence: Sentence, wanted: set[Fraction], question: str) -> Iterator[Step]:
    for number in NUMBER.finditer(sentence.text):
        if (value := read_value(number[0])) in wanted:
            wanted = wanted - {value}
            before, after = sentence.text[: number.start()], sentence.text[number.end() :]
            name = describe(*nearby(before, after), question)
            yield _labelled(re.sub(r"\S*\d\S* ?", "", name).strip(), number[0].replace(",", ""))


def _rounding(nodes: Sequence[Node], sentences: Sequence[Sentence], problem: Problem) -> list[Node]:
    """A last step for a solution that rounds its result in words."""
    answer = read_value(problem.answer)
    last = nodes[-1].step.value if nodes else None
    if answer is None or last is None or answer.denominator != 1 or not 0 < abs(answer - last) < 1:
        return []
    closing = " ".join(sentence.text for sentence in sentences).rpartition("=")[2]
    if answer not in map(read_value, NUMBER.findall(closing)):
        return []
    return [Node(Step.read(f"rounded {'up' if answer > last else 'down'}: {answer}"), closing)]


def _labelled(name: str, maths: str) -> Step:
    """The name is left out if it would read as more arithmetic."""
    step = Step.read(f"{name or 'result'}: {maths}")
    return step if len(step.calculations) <= 1 else Step.read(f"result: {maths}")
