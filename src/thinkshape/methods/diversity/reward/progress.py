"""What each leg adds to the legs before it."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import combinations

from thinkshape.core.arithmetic import implied_numbers, written_numbers
from thinkshape.core.types import Problem
from thinkshape.methods.diversity.reward.ledger import Context, Derivation, Ledger, results_of
from thinkshape.methods.diversity.reward.legs import Leg
from thinkshape.methods.diversity.reward.routes import Routes
from thinkshape.methods.diversity.reward.statements import conclusions, symbols, weighs_options
from thinkshape.methods.diversity.reward.values import Value
from thinkshape.methods.graph.givens import read_givens
from thinkshape.methods.graph.steps import forms, is_identity

FEWEST_NEW_WORDS = 3
MOST_PARTS = 12


@dataclass
class Progress:
    """A leg `works` if it does anything new for the problem, and `arrives` by a new route to the answer.

    It is `fitted` if it gets the answer by arithmetic that is no solution.
    """

    takes: set[Fraction]
    results: list[Value] = field(default_factory=list)
    on_topic: bool = False
    works: bool = False
    arrives: bool = False
    fitted: bool = False

    @property
    def ends_on(self) -> Value | None:
        return self.results[-1] if self.results else None


class Reader:
    """Follows the legs of one thought, in order."""

    def __init__(
        self, problem: Problem, answer: Value, facts: Set[Fraction], standard: Derivation | None
    ) -> None:
        self._answer, self._givens = answer, read_givens(problem.question)
        size = None if answer.number is None else abs(answer.number)
        self._ledger = Ledger(self._givens, size)
        self._ledger.stated |= facts
        self.routes = Routes(size is not None and self._givens.has(size), len(self._givens.written), standard)
        self._question, self._symbols = problem.question, symbols(problem.question)
        self._topic = set(self._givens.words)
        self._said: set[object] = set(self._givens.words)
        self._has_worked = False
        self.derivations: list[Derivation] = []  # of the answer, whether they count or not

    def follow(self, leg: Leg, candidates: list[Value]) -> Progress:
        made = Progress(takes=leg.operands.union(*map(written_numbers, leg.algebra)))
        context = Context(implied_numbers(leg.prose), on_topic=not self._topic.isdisjoint(leg.words))
        offered = {value.number for value in candidates}
        stated = {number for number in written_numbers(leg.prose) if number not in offered}
        # "How many diagonals has an octagon?" gives no number to start from.
        opens_freely = not (self._givens.written or self._has_worked) and len(leg.words) >= FEWEST_NEW_WORDS
        self._calculate(leg, replace(context, on_topic=True) if opens_freely else context, made)
        if not leg.false_equations:
            self._reason(leg, candidates, context, made, brings_numbers=bool(stated - self._givens.numbers))
        made.works |= made.arrives or bool(made.results)
        made.on_topic = made.works or context.on_topic or any(map(self._ledger.knows, stated | leg.operands))
        self._said |= leg.words
        if made.works:
            self._has_worked = True
            self._topic |= leg.words
            self._ledger.stated |= stated
        return made

    def _calculate(self, leg: Leg, context: Context, made: Progress) -> None:
        ledger = self._ledger
        for calculation in leg.calculations:
            operands, value = calculation.expression.operands, abs(calculation.value)
            if not calculation.holds or (
                is_identity(calculation) and not all(map(ledger.givens.has, operands))
            ):
                continue
            derivation = ledger.derive(operands, calculation.expression.operators, context)
            if derivation is None or not self._is_new((tuple(sorted(operands)), value)):
                continue
            derivation = ledger.with_shifts(derivation, calculation.expression)
            made.results.append(Value(calculation.value, calculation.value))
            if ledger.answer is not None and forms(ledger.answer) & forms(value):
                self.derivations.append(derivation)
                made.fitted |= self.routes.is_fitted(derivation)
                made.arrives |= self.routes.derive(derivation)
            elif ledger.checks_answer(derivation, value):
                made.arrives |= self.routes.once("check")
            for form in forms(value):
                ledger.derived.setdefault(form, derivation)

    def _reason(
        self, leg: Leg, candidates: list[Value], context: Context, made: Progress, brings_numbers: bool
    ) -> None:
        """Work that is not written as arithmetic: a step made in the head, algebra, or words."""
        algebra = [equation for equation in leg.algebra if self._is_new_algebra(equation)]
        needed = max(FEWEST_NEW_WORDS, len(leg.words - self._givens.words) / 2, 2 * leg.musings)
        argues = context.on_topic and len(leg.words - self._said) >= needed
        made.works |= bool(algebra) or (argues and (brings_numbers or not self._answer.is_number))
        for value, lead_in in conclusions(leg, candidates, self._answer):
            steps = self._mental_steps(lead_in, value, context, made)
            confirms = value == self._answer and self.routes.reached
            if value.is_number:
                in_algebra = any(set(written_numbers(equation)) - {value.number} for equation in algebra)
                is_argued = in_algebra or (argues and brings_numbers and not confirms)
            elif confirms:
                is_argued = bool(algebra) or (argues and weighs_options(leg, self._question))
            else:  # An option or an expression may conclude any work before it.
                is_argued = made.works or self._has_worked or bool(made.results)
            if value != self._answer:
                made.results += [value] if steps or is_argued else []
            elif made.fitted:
                # Real arithmetic can be too loosely written to follow. Its words may stand for it, once.
                made.arrives |= is_argued and not self.routes.reached
            elif not made.arrives and steps and not any(map(self.routes.repeats, steps)):
                made.arrives = self.routes.derive(steps[0])
            elif not made.arrives and is_argued:
                made.arrives = self.routes.once("argument")

    def _mental_steps(self, lead_in: str, value: Value, context: Context, made: Progress) -> list[Derivation]:
        """The pairs of numbers that give the value. Some pair often fits by chance, so all are on trust."""
        steps = []
        for pair in combinations(sorted(implied_numbers(lead_in) - {value.number}), 2):
            if value.number in results_of(*pair):
                operator = "+" if value.number in (sum(pair), pair[1] - pair[0]) else "*"
                if (step := self._ledger.derive(pair, operator, context)) and step.sound:
                    steps.append(replace(step, on_trust=True))
                    made.takes.update(pair)
        return steps

    def _is_new_algebra(self, equation: str) -> bool:
        numbers = {number for number in written_numbers(equation) if number != self._ledger.answer}
        is_tied = any(map(self._ledger.knows, numbers)) or not self._symbols.isdisjoint(symbols(equation))
        # It is new if it sets two numbers or unknowns side by side that no equation did, in whatever order.
        parts = [*sorted(numbers), *sorted(symbols(equation))][:MOST_PARTS]
        return is_tied and sum(self._is_new(frozenset(pair)) for pair in combinations(parts, 2)) > 0

    def _is_new(self, statement: object) -> bool:
        is_new = statement not in self._said
        self._said.add(statement)
        return is_new
