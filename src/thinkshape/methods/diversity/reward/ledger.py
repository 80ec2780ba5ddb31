"""What the arithmetic so far has derived, and from what."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import combinations
from operator import xor

from thinkshape.methods.graph.givens import Givens

# Halving, doubling and changing units need no source.
_FACTORS = frozenset(map(Fraction, [2, 7, 10, 12, 24, 60, 100, 1000, 0.5]))
MOST_GIVENS = 12
SMALL_COUNT = 12


@dataclass(frozen=True)
class Derivation:
    """How a value was reached, followed back to the `size` numbers that it started from.

    `sources` is a fingerprint of those numbers in which order is lost, 0 and 1 are left out and pairs cancel.
    So rewording, commuting, splitting a line and padding with `+ 4 - 4` or `* 1` all leave it as it was.
    `via` holds the results that the last step took. It is `sound` if no number on the way came from nowhere,
    and `on_trust` if one came from the prose alone.
    """

    sources: int
    size: int = 1
    via: frozenset[Fraction] = frozenset()
    sound: bool = True
    on_trust: bool = False
    uses_answer: bool = False
    givens: frozenset[Fraction] = frozenset()

    def covers(self, other: "Derivation") -> bool:
        """Whether it needs the same facts of the problem. Repeating one may stand for another: 4 + 4 + 4."""
        return len(other.givens - self.givens) <= (self.size > len(self.givens))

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
        pairs = combinations([Fraction(2), *sorted(givens.written)[-MOST_GIVENS:]], 2)
        self._one_step_away = {result for pair in pairs for result in results_of(*pair)}

    def knows(self, number: Fraction) -> bool:
        return self.givens.has(number) or number in self.derived or number in self.stated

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
        )

    def checks_answer(self, derivation: Derivation, value: Fraction) -> bool:
        """Whether it works back from the answer to a number that was known without it."""
        earlier = self.derived.get(value)
        is_known = self.givens.has(value) or (earlier is not None and not earlier.uses_answer)
        return derivation.uses_answer and derivation.sound and not derivation.on_trust and is_known


def results_of(a: Fraction, b: Fraction) -> set[Fraction]:
    """What one step in the head can make of two numbers."""
    return {a + b, abs(a - b), a * b, a / b, b / a} if a and b else set()
