"""Second routes to a story's answer. Each gives None where the steps do not have its form."""

from typing import NamedTuple

from thinkshape.data.generator.story import OPERATIONS, Step

ADDITIVE = {"+", "-"}
Term = tuple[str, int]


class Equation(NamedTuple):
    text: str
    value: int


class Route(NamedTuple):
    plan: str
    equations: list[Equation]


def _work(first: int, *terms: Term) -> Equation:
    """Worked from left to right, so a product or a quotient may only come first."""
    value = first
    for symbol, number in terms:
        value = OPERATIONS[symbol](value, number)
    return Equation(f"{first}{''.join(f' {symbol} {number}' for symbol, number in terms)} = {value}.", value)


def _maker(steps: list[Step], value: int) -> Step | None:
    return next((step for step in steps if step.value == value), None)


def _shared_amount(steps: list[Step]) -> Route | None:
    """a + (a + 3) as 2 * a + 3, and a + a * 3 as (1 + 3) * a."""
    last, shared = steps[-1], steps[-2].left
    compared = [step for step in steps[:-1] if step.left == shared and step.value in (last.left, last.right)]
    if last.label != "together" or len(compared) + (last.left == shared) != 2:
        return None
    multiples = [step.right for step in compared if step.symbol == "*"]
    one, other = [1, 1, *multiples][-2:]
    copies = _work(one, ("+", other))
    whole = _work(copies.value, ("*", shared))
    extras = [(step.symbol, step.right) for step in compared if step.symbol != "*"]
    equations = [copies] * bool(multiples) + [whole] + [_work(whole.value, *extras)] * bool(extras)
    return Route(f"count the {shared}s", equations)


def _common_factor(steps: list[Step]) -> Route | None:
    """3 * 4 + 5 * 4 as (3 + 5) * 4."""
    if [step.symbol for step in steps[:-1]] != ["*", "*"] or steps[0].right != steps[1].right:
        return None
    each, last = steps[0].right, steps[-1]
    groups = _work(last.left // each, (last.symbol, last.right // each))
    return Route("combine the groups first", [groups, _work(groups.value, ("*", each))])


def _one_at_a_time(steps: list[Step]) -> Route | None:
    """30 - (12 + 6) as 30 - 12 - 6."""
    last, parts = steps[-1], _maker(steps, steps[-1].right)
    if not parts or parts.symbol != "+":
        return None
    first = _work(last.left, (last.symbol, parts.left))
    verb = "add" if last.symbol == "+" else "subtract"
    return Route(f"{verb} one part at a time", [first, _work(first.value, (last.symbol, parts.right))])


def _net_change(steps: list[Step]) -> Route | None:
    """(a + 5) - 3 as a + (5 - 3)."""
    before, last = steps[-2:]
    if last.left != before.value or not {before.symbol, last.symbol} <= ADDITIVE:
        return None
    if before.symbol == last.symbol:
        both = _work(before.right, ("+", last.right))
        return Route("regroup", [both, _work(before.left, (last.symbol, both.value))])
    larger, smaller = sorted([before, last], key=lambda step: -step.right)
    net = _work(larger.right, ("-", smaller.right))
    return Route("use the net change", [net, _work(before.left, (larger.symbol, net.value))])


def _divide_parts(steps: list[Step]) -> Route | None:
    """(8 + 6) / 2 as 8 / 2 + 6 / 2."""
    before, last = steps[-2:]
    if last.symbol != "/" or before.symbol not in ADDITIVE or before.left % last.right:
        return None
    one, other = (_work(part, ("/", last.right)) for part in (before.left, before.right))
    return Route("divide each part", [one, other, _work(one.value, (before.symbol, other.value))])


def _repeated_addition(steps: list[Step]) -> Route | None:
    """3 * 4 - 5 as 4 + 4 + 4 - 5, and 9 + 3 * 4 as 9 + 4 + 4 + 4."""
    last = steps[-1]
    left, right = _maker(steps, last.left), _maker(steps, last.right)
    if right and right.symbol == "*":
        equation = _work(last.left, *[(last.symbol, right.right)] * right.left)
    elif left and left.symbol == "*" and last.symbol in ADDITIVE:
        equation = _work(left.right, *[("+", left.right)] * (left.left - 1), (last.symbol, last.right))
    else:
        return None
    return Route("go group by group", [equation])


def second_route(steps: list[Step]) -> Route | None:
    """The first route that fits, stays above zero, and passes through none of the first route's results."""
    forms = (_shared_amount, _common_factor, _one_at_a_time, _net_change, _divide_parts, _repeated_addition)
    for route in filter(None, (form(steps) for form in forms)):
        if all(equation.value > 0 and not _maker(steps, equation.value) for equation in route.equations[:-1]):
            return route
    return None
