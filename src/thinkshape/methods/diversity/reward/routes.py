"""What each leg adds to the legs before it."""

import re
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations

from thinkshape.core.arithmetic import implied_numbers, written_numbers
from thinkshape.core.types import Problem
from thinkshape.methods.diversity.reward.ledger import Derivation, Ledger, results_of
from thinkshape.methods.diversity.reward.legs import Leg
from thinkshape.methods.diversity.reward.values import Value, squeeze
from thinkshape.methods.graph.givens import read_givens
from thinkshape.methods.graph.steps import forms, is_identity

FEWEST_NEW_WORDS = 3
# A step made in the head takes its numbers from this many characters before its result.
REACH = 60


@dataclass
class Progress:
    """One leg's work. It `arrives` by a new route to the answer, and `ends_on` its last new result."""

    works: bool = False
    arrives: bool = False
    results: list[Value] = field(default_factory=list)
    takes: set[Fraction] = field(default_factory=set)

    @property
    def ends_on(self) -> Value | None:
        return self.results[-1] if self.results else None


class Routes:
    """Reads the legs in order. A route is a derivation of the answer, a check of it, or an argument."""

    def __init__(self, problem: Problem, answer: Value) -> None:
        self._answer = answer
        self._givens = read_givens(problem.question)
        self._ledger = Ledger(self._givens, None if answer.number is None else abs(answer.number))
        self._topic = set(self._givens.words)
        self._symbols = _symbols(problem.question)
        self._said: set[object] = set(self._givens.words)
        self._derivations: dict[int, list[Derivation]] = {}
        self._kinds: set[str] = set()

    def follow(self, leg: Leg, candidates: list[Value]) -> Progress:
        progress = Progress(takes=leg.operands.union(*map(written_numbers, leg.algebra)))
        named, on_topic = implied_numbers(leg.prose), not self._topic.isdisjoint(leg.words)
        self._calculate(leg, named, on_topic, progress)
        if not leg.false_equations:
            self._reason(leg, candidates, named, on_topic, progress)
        self._said |= leg.words
        if progress.works:
            self._topic |= leg.words
            self._ledger.stated |= set(written_numbers(leg.prose)) - {value.number for value in candidates}
        return progress

    def _calculate(self, leg: Leg, named: set[Fraction], on_topic: bool, progress: Progress) -> None:
        ledger = self._ledger
        for calculation in leg.calculations:
            operands, value = calculation.expression.operands, abs(calculation.value)
            if not calculation.holds or (
                is_identity(calculation) and not all(map(self._givens.has, operands))
            ):
                continue
            derivation = ledger.derive(operands, calculation.expression.operators, named, on_topic)
            if derivation is None or not self._is_new((tuple(sorted(operands)), value)):
                continue
            progress.works = True
            progress.results.append(Value(calculation.value, calculation.value))
            if ledger.answer is not None and forms(ledger.answer) & forms(value):
                progress.arrives |= self._derives(derivation)
            elif derivation.uses_answer and derivation.sound:
                earlier = ledger.derived.get(value)
                if self._givens.has(value) or (earlier and not earlier.uses_answer):
                    progress.arrives |= self._once("check")
            for form in forms(value):
                ledger.derived.setdefault(form, derivation)

    def _reason(
        self, leg: Leg, candidates: list[Value], named: set[Fraction], on_topic: bool, progress: Progress
    ) -> None:
        """Work that is not written as arithmetic: a step made in the head, algebra, or words."""
        algebra = [
            equation
            for equation in leg.algebra
            if self._is_new("".join(sorted(squeeze(equation)))) and self._is_tied(equation)
        ]
        new_words = len(leg.words - self._said)
        argues = on_topic and new_words >= max(
            FEWEST_NEW_WORDS, len(leg.words - self._givens.words) / 2, 2 * leg.musings
        )
        own_numbers = set(written_numbers(leg.prose)) - self._givens.numbers - {c.number for c in candidates}
        progress.works |= bool(algebra) or (argues and (bool(own_numbers) or not _is_number(self._answer)))
        for value, position in self._conclusions(leg, candidates):
            steps = self._mental_steps(
                leg.prose[max(position - REACH, 0) : position], value, named, on_topic, progress
            )
            is_first = value != self._answer or not self._kinds
            in_words = argues and (not _is_number(value) or (is_first and bool(own_numbers)))
            in_algebra = any(set(written_numbers(equation)) - {value.number} for equation in algebra)
            if value != self._answer:
                if steps or in_words or in_algebra:
                    progress.works = True
                    progress.results.append(value)
            elif not progress.arrives:
                if steps and all(step.sources not in self._derivations for step in steps):
                    # Some pair of numbers often fits by chance, so this counts only as an argument.
                    progress.arrives = self._derives(steps[0]) and (is_first or self._once("argument"))
                elif in_words or in_algebra:
                    progress.arrives = self._once("first" if is_first else "argument")
                progress.works |= progress.arrives

    def _conclusions(self, leg: Leg, candidates: list[Value]) -> list[tuple[Value, int]]:
        """The leg's last candidate, and the answer if the leg tags it or closes on it."""
        tagged = [(value, span.start) for value, span in zip(candidates, leg.candidates, strict=True)]
        answers = [(value, position) for value, position in tagged if value == self._answer]
        if not answers and (last := re.search(r"\d[\d.,/]*(?=\D{0,60}$)", leg.prose[-2 * REACH :])):
            if written_numbers(last[0]) == [self._answer.number]:
                answers = [(self._answer, max(len(leg.prose) - 2 * REACH, 0) + last.start())]
        return answers[:1] + [(value, position) for value, position in tagged[-1:] if value != self._answer]

    def _mental_steps(
        self, lead_in: str, value: Value, named: set[Fraction], on_topic: bool, progress: Progress
    ) -> list[Derivation]:
        steps = []
        for pair in combinations(sorted(implied_numbers(lead_in) - {value.number}), 2):
            if value.number in results_of(*pair):
                operator = "+" if value.number in (sum(pair), pair[1] - pair[0]) else "*"
                if step := self._ledger.derive(pair, operator, named, on_topic):
                    steps.append(step)
                    progress.takes.update(pair)
        return steps

    def _derives(self, derivation: Derivation) -> bool:
        """Whether this is a new derivation of the answer. One that confirms another has to be sound."""
        answer = self._ledger.answer
        if derivation.uses_answer and not (answer is not None and self._givens.has(answer)):
            return False
        if self._kinds and not derivation.sound:
            return False
        twins = self._derivations.setdefault(derivation.sources, [])
        if len(twins) > 1 or (twins and not derivation.regroups(twins[0])):
            return False
        twins.append(derivation)
        self._kinds.add("first")
        return True

    def _is_tied(self, equation: str) -> bool:
        numbers = set(written_numbers(equation)) - {self._ledger.answer}
        return any(map(self._ledger.knows, numbers)) or not self._symbols.isdisjoint(_symbols(equation))

    def _is_new(self, statement: object) -> bool:
        is_new = statement not in self._said
        self._said.add(statement)
        return is_new

    def _once(self, kind: str) -> bool:
        is_new = kind not in self._kinds
        self._kinds.add(kind)
        return is_new


def _is_number(value: Value) -> bool:
    return isinstance(value.key, Fraction)


def _symbols(text: str) -> set[str]:
    return set(
        re.findall(r"(?<![^\W\d]|['’\\])[b-zB-HJ-Z](?![^\W\d])|\\(?:pi|theta|sin|cos|tan|log|sqrt)", text)
    )
