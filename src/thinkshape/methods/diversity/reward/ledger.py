"""What the arithmetic so far has derived, and from what."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations

from thinkshape.methods.graph.givens import Givens

# Halving, squaring and changing units need no source.
_FACTORS = frozenset(map(Fraction, [2, 7, 10, 12, 24, 60, 100, 1000, "0.5"]))
MOST_GIVENS = 12


@dataclass(frozen=True)
class Derivation:
    """How a value was reached, followed back to the numbers that it started from.

    `sources` is a fingerprint of those numbers in which order is lost, 0 and 1 are left out and pairs cancel.
    So rewording, commuting, splitting a line and padding with `+ 4 - 4` or `* 1` all leave it as it was.
    `via` holds the results that the last step took. It is `sound` if no number on the way came from nowhere.
    """

    sources: int
    size: int = 1
    via: frozenset[Fraction] = frozenset()
    sound: bool = True
    uses_answer: bool = False

    def regroups(self, other: "Derivation") -> bool:
        """Whether the same numbers were combined through different results, as in a/b * c and c/b * a."""
        return self.size == other.size and not (self.via <= other.via or other.via <= self.via)


@dataclass
class Ledger:
    """`stated` holds the numbers that earlier work named in its prose."""

    givens: Givens
    answer: Fraction | None
    derived: dict[Fraction, Derivation] = field(default_factory=dict)
    stated: set[Fraction] = field(default_factory=set)

    def __post_init__(self) -> None:
        pairs = combinations([Fraction(2), *sorted(self.givens.written)[-MOST_GIVENS:]], 2)
        self._one_step_away = {result for pair in pairs for result in results_of(*pair)}

    def knows(self, number: Fraction) -> bool:
        return self.givens.has(number) or number in self.derived or number in self.stated

    def derive(
        self, operands: Sequence[Fraction], operators: Iterable[str], named: set[Fraction], on_topic: bool
    ) -> Derivation | None:
        """None if the step has nothing to do with the problem. `named` are the numbers in the prose by it."""
        anchored = {n for n in operands if self.knows(n) or (n in named and n in self._one_step_away)}
        if not anchored and not (on_topic and any(n in named or n <= 12 for n in operands)):
            return None
        free = {Fraction(1), *(_FACTORS if set(operators) - {"+", "-"} else ())}
        sound = bool(anchored) and all(
            n in anchored or n in free or n == self.answer or (on_topic and n in named) for n in operands
        )
        via = frozenset(n for n in operands if n in self.derived and not self.givens.has(n))
        parts = [
            self.derived[n] if n in via else Derivation(0 if n in (0, 1) else hash((n,))) for n in operands
        ]
        sources = 0
        for part in parts:
            sources ^= part.sources
        return Derivation(
            sources,
            sum(part.size for part in parts),
            via,
            sound and all(part.sound for part in parts),
            self.answer in operands or any(part.uses_answer for part in parts),
        )


def results_of(a: Fraction, b: Fraction) -> set[Fraction]:
    """What one step in the head can make of two numbers."""
    return {a + b, abs(a - b), a * b, a / b, b / a} if a and b else set()
