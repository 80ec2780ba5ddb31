"""What the arithmetic so far has derived, and from what."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import reduce
from itertools import combinations
from operator import xor

from thinkshape.core.arithmetic import Expression
from thinkshape.core.arithmetic.expressions import value_with
from thinkshape.methods.graph.givens import Givens

# Halving, doubling and changing units need no source.
_FACTORS = frozenset(map(Fraction, [2, 7, 10, 12, 24, 60, 100, 1000, 0.5]))
MOST_GIVENS = 12
SMALL_COUNT = 12
_NUDGE = Fraction(1, 1009)


@dataclass(frozen=True)
class Derivation:
    """How a value was reached, followed back to the `size` numbers that it started from.

    `sources` is a fingerprint of those numbers in which order is lost, 0 and 1 are left out and pairs cancel.
    So rewording, commuting, splitting a line and padding with `+ 4 - 4` or `* 1` all leave it as it was.
    `via` holds the results that the last step took. It is `sound` if no number on the way came from nowhere,
    and `on_trust` if one came from the prose alone. It takes the problem's numbers `uses` times, and `shifts`
    says how far its value moves when each of them is nudged.
    """

    sources: int
    size: int = 1
    via: frozenset[Fraction] = frozenset()
    sound: bool = True
    on_trust: bool = False
    uses_answer: bool = False
    givens: frozenset[Fraction] = frozenset()
    uses: int = 0
    shifts: Mapping[Fraction, Fraction] = field(default_factory=dict)

    @property
    def is_solid(self) -> bool:
        return self.sound and not self.on_trust

    def covers(self, other: "Derivation") -> bool:
        """Whether it needs the same facts of the problem. Repeating one may stand for another: 4 + 4 + 4."""
        return len(other.givens - self.givens) <= (self.uses > len(self.givens))

    def agrees(self, other: "Derivation") -> bool:
        """Whether both would still give one answer if the problem had other numbers. Fitted steps would not.

        Half of the numbers will do, since a real route may build one in: 4 + 4 + 4 for 3 * 4.
        """
        nudged = self.shifts.keys() | other.shifts.keys()
        return 2 * sum(self.shifts.get(n) == other.shifts.get(n) for n in nudged) >= len(nudged)

    def regroups(self, other: "Derivation") -> bool:
        """Whether the same numbers were combined through different results, as in a/b * c and c/b * a."""
        return self.size == other.size and not (self.via <= other.via or other.via <= self.via)


@dataclass(frozen=True)
class Context:
    """The numbers that the prose around a step names, and whether its words are about the problem."""

    named: Set[Fraction]
    on_topic: bool


class Ledger:
    """`stated` holds the numbers that earlier work named in its prose."""

    def __init__(self, givens: Givens, answer: Fraction | None) -> None:
        self.givens, self.answer = givens, answer
        self.derived: dict[Fraction, Derivation] = {}
        self.stated: set[Fraction] = set()
        self._largest = sorted(givens.written)[-MOST_GIVENS:]
        pairs = combinations([Fraction(2), *self._largest], 2)
        self._one_step_away = {result for pair in pairs for result in results_of(*pair)}

    def knows(self, number: Fraction) -> bool:
        is_given = self.givens.has(number) or number / 100 in self.givens.written
        return is_given or number in self.derived or number in self.stated

    def derive(
        self, operands: Sequence[Fraction], operators: Iterable[str], context: Context
    ) -> Derivation | None:
        """None if the step has nothing to do with the problem."""
        named = {n for n in operands if n in context.named}
        anchored = set(filter(self.knows, operands)) | (named & self._one_step_away)
        if not anchored and not (context.on_topic and (named or min(operands) <= SMALL_COUNT)):
            return None
        free = {1, self.answer, *(_FACTORS if set(operators) - {"+", "-"} else ())}
        unsourced = set(operands) - anchored - free
        sound = bool(anchored) and (not unsourced or (context.on_topic and unsourced <= named))
        via = frozenset(n for n in operands if n in self.derived and not self.givens.has(n))
        parts = [
            self.derived[n] if n in via else Derivation(0 if n in (0, 1) else hash((n,))) for n in operands
        ]
        return Derivation(
            reduce(xor, (part.sources for part in parts)),
            sum(part.size for part in parts),
            via,
            sound and all(part.sound for part in parts),
            bool(unsourced) or any(part.on_trust for part in parts),
            self.answer in operands or any(part.uses_answer for part in parts),
            self.givens.written.intersection(operands).union(*(part.givens for part in parts)),
            sum(map(self.givens.written.__contains__, operands)) + sum(part.uses for part in parts),
        )

    def with_shifts(self, derivation: Derivation, expression: Expression) -> Derivation:
        taken = {n: self.derived[n].shifts for n in derivation.via}

        def shift(given: Fraction) -> Fraction:
            def move(n: Fraction) -> Fraction:
                return n + _NUDGE if n == given else n + taken.get(n, {}).get(given, 0)

            again = value_with(expression, move)
            return _NUDGE if again is None else abs(again) - abs(expression.value)

        shifts = {given: shift(given) for given in self._largest if given in derivation.givens}
        return replace(derivation, shifts={given: by for given, by in shifts.items() if by})

    def checks_answer(self, derivation: Derivation, value: Fraction) -> bool:
        """Whether it works back from the answer to a number that was known without it."""
        earlier = self.derived.get(value)
        known = [earlier] if earlier and not earlier.uses_answer else []
        if self.givens.has(value):
            known.append(Derivation(0, shifts={value: _NUDGE} if value in self._largest else {}))
        # Only an answer that was derived moves with the problem's numbers, and so can show a fitted check.
        can_tell = self.answer in derivation.via and self.derived[self.answer].is_solid
        fits = any(not can_tell or derivation.agrees(number) for number in known)
        return derivation.uses_answer and derivation.is_solid and fits


def results_of(a: Fraction, b: Fraction) -> set[Fraction]:
    """What one step in the head can make of two numbers."""
    return {a + b, abs(a - b), a * b, a / b, b / a} if a and b else set()
