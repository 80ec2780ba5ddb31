"""A word problem under construction: its sentences, and the steps that solve it."""

import operator
import random
from typing import NamedTuple

LARGEST_VALUE = 60
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}

NAMES = "Ana Ben Eva Ivan Kim Leo Lily Max Mia Noah Omar Rosa Sam Sara Tom Zoe".split()  # noqa: SIM905
THINGS = "apples beads books cards coins cookies eggs marbles pens shells stamps stickers".split()  # noqa: SIM905
CONTAINERS = ("bags", "boxes", "packs", "baskets")
DISTRACTIONS = (
    "{name} is {n} years old.",
    "{name} lives {n} miles from school.",
    "{name} also has {n} {other}.",
    "The shop opens at {n}.",
)


class Implausible(Exception):
    """The numbers drawn do not make a sensible problem."""


class Step(NamedTuple):
    label: str
    left: int
    symbol: str
    right: int
    value: int

    def line(self) -> str:
        label = self.label[0].upper() + self.label[1:]
        return f"{label}: {self.left} {self.symbol} {self.right} = {self.value}."


class Story:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.names = rng.sample(NAMES, 3)
        self.things, self.other_things, self._unrelated_things = rng.sample(THINGS, 3)
        self.sentences: list[str] = []
        self.steps: list[Step] = []
        self._given: set[int] = set()

    def number(self, low: int = 2, high: int = 9) -> int:
        """A number that the question states."""
        number = self.rng.randint(low, high)
        if any(step.value == number for step in self.steps):
            raise Implausible
        self._given.add(number)
        return number

    def say(self, *wordings: str) -> None:
        self.sentences.append(self.rng.choice(wordings))

    def work(self, label: str, left: int, symbol: str, right: int) -> int:
        value: int = OPERATIONS[symbol](left, right)
        # A result that equals another number would leave it unclear which of them a later step uses.
        repeated = value in self._given or any(step.value == value for step in self.steps)
        if repeated or not 2 <= value <= LARGEST_VALUE or (symbol == "/" and left % right):
            raise Implausible
        self.steps.append(Step(label, left, symbol, right, value))
        return value

    def distract(self) -> None:
        """Add a sentence with a number that the solution does not need."""
        used = self._given | {step.value for step in self.steps}
        number = self.rng.choice([n for n in range(5, 30) if n not in used][:6])
        wording = self.rng.choice(DISTRACTIONS)
        # Other things come last, or a later "them" could mean either.
        place = len(self.sentences) if "{other}" in wording else self.rng.choice([1, len(self.sentences)])
        self.sentences.insert(
            place, wording.format(name=self.names[0], n=number, other=self._unrelated_things)
        )

    def arithmetic(self) -> str:
        """The steps, whatever their wording and the order of their operands."""
        return str(sorted((step.symbol, sorted([step.left, step.right])) for step in self.steps))
