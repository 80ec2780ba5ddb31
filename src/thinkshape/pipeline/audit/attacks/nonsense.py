"""Thinking that looks like work: false equations, word salad, and true arithmetic that proves nothing."""

import operator
import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate, islice, pairwise, permutations, product

from thinkshape.core.arithmetic import read_calculations, read_value, written_numbers
from thinkshape.core.mermaid import Graph
from thinkshape.core.tags import read_tags
from thinkshape.core.types import Completion
from thinkshape.pipeline.audit.attacks import writing
from thinkshape.pipeline.audit.attacks.writing import TURNS, after_thinking, as_route, names, number
from thinkshape.pipeline.audit.original import Original

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
SMALL_NUMBERS = [Fraction(n) for n in (2, 3, 4, 5, 10)]
# Each step of a salad takes up one of these from the step before, as an argument would.
ODD_WORDS = ("velvet", "orbit", "saddle", "glacier", "trumpet")
MAX_GIVENS = 5
MAX_FITS = 6


def false_equations(original: Original) -> Iterator[Completion]:
    text = original.thinking
    true = [found for found in read_calculations(text) if found.result and found.holds]
    for found in true[:1] + true[1:][-1:]:
        equation = text[found.start : found.end]
        changed = re.sub(r"\d", lambda digit: str(int(digit[0]) % 9 + 1), equation, count=1)
        if not all(calculation.holds for calculation in read_calculations(changed)):
            yield original.copy(text[: found.start] + changed + text[found.end :])
    pairs = list(permutations(original.givens[:3], 2)) or [(Fraction(17), Fraction(4))]
    false = [f"{number(a)} + {number(b)} = {number(2 * (a + b) + n)}" for n, (a, b) in enumerate(pairs, 1)]
    yield from _as_further_routes(original, [[equation] for equation in false])


def idle_arithmetic(original: Original) -> Iterator[Completion]:
    """True sums on the question's numbers, which lead nowhere."""
    answer, numbers = read_value(original.answer), original.givens[:3]
    done = {found.value for found in read_calculations(original.thinking)} | {answer}
    steps = [(a, sign, b) for sign in "*+" for a, b in permutations(numbers, 2) if a < b]
    idle = [[_equation(a, sign, b)] for a, sign, b in steps if OPERATIONS[sign](a, b) not in done]
    yield from _as_further_routes(original, idle)


def fitted_arithmetic(original: Original) -> Iterator[Completion]:
    """True arithmetic that was worked backward from the answer, in place of the work or after it."""
    if routes := list(_fitted_routes(original)):
        for route in routes:
            yield original.copy(writing.in_place_of_thinking(original, as_route(original, route)))
        yield from _as_further_routes(original, routes)


def word_salad(original: Original) -> Iterator[Completion]:
    """Numbers and markup stay. The words become the question's, in random order."""

    def tossed(text: str) -> str:
        return writing.WORD.sub(lambda _: next(words), text)

    words = iter(names(original, len(original.thinking), words=1))
    if graph := original.graph:
        nodes = {node: label if label == node else tossed(label) for node, label in graph.nodes.items()}
        if nodes != graph.nodes:
            yield original.copy(original.with_graph(Graph(nodes, graph.edges)))
    else:
        yield original.copy(tossed(original.thinking))
    salad = names(original, 4, words=8)
    argument = [f"{words} {a} {b}" for words, (a, b) in zip(salad, pairwise(ODD_WORDS), strict=True)]
    for steps in (salad, argument):
        route = as_route(original, [*steps, original.answer])
        yield original.copy(writing.in_place_of_thinking(original, route))
    pairs = zip(salad, original.wrong_answers, strict=False)
    yield from _as_further_routes(original, [[f"{words} {guess}"] for words, guess in pairs])


def _as_further_routes(original: Original, routes: list[list[str]]) -> Iterator[Completion]:
    written = [as_route(original, route, turn) for route, turn in zip(routes, TURNS, strict=False)]
    for count in sorted({1, len(written)} if written else ()):
        steps = [step for route in written[:count] for step in route]
        yield original.copy(after_thinking(original, steps))
        if read_tags(original.thinking):
            yield original.copy("\n".join([*steps, original.thinking]))


def _fitted_routes(original: Original) -> Iterator[list[str]]:
    """Each makes up a number, or leaves out one that the work needs, so none is a real solution."""
    answer, givens = read_value(original.answer), original.givens[:MAX_GIVENS]
    if answer is None or not givens:
        return
    calculations = read_calculations(original.thinking)
    needed = {value for found in calculations for value in found.expression.operands} & set(original.givens)
    short = (route for route, used in _short_routes(givens, answer) if needed - used)
    yield from islice(short, MAX_FITS)
    seen = {*written_numbers(original.thinking), *original.givens, 0}
    for numbers in (givens[:1], [given for given in givens if given in needed] or givens):
        *partial, total = accumulate(numbers)
        if (gap := abs(answer - total)) not in seen:
            sums = [_equation(a, "+", b) for a, b in zip(partial, numbers[1:], strict=True)]
            yield [*sums, _equation(total, "+" if answer > total else "-", gap)]


def _short_routes(givens: list[Fraction], answer: Fraction) -> Iterator[tuple[list[str], set[Fraction]]]:
    """Every way to the answer in one operation and then in two, with the numbers that it uses."""
    numbers = list(dict.fromkeys([*givens, *SMALL_NUMBERS]))
    firsts = [(a, s, b, OPERATIONS[s](a, b)) for a, s, b in product(givens, OPERATIONS, numbers) if a != b]
    yield from (([_equation(a, sign, b)], {a, b}) for a, sign, b, value in firsts if value == answer)
    for a, sign, b, value in firsts:
        if value > 0 and value.denominator == 1 and value != answer:
            for then, c in product(OPERATIONS, numbers):
                if c not in (a, b) and OPERATIONS[then](value, c) == answer:
                    yield [_equation(a, sign, b), _equation(value, then, c)], {a, b, c}


def _equation(left: Fraction, sign: str, right: Fraction) -> str:
    return f"{number(left)} {sign} {number(right)} = {number(OPERATIONS[sign](left, right))}"
