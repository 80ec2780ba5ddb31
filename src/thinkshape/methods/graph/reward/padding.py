"""The nodes that add nothing. They are taken out before a graph is judged, so that they cannot help it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from fractions import Fraction

from thinkshape.core.arithmetic import read_value
from thinkshape.methods.graph.givens import Givens
from thinkshape.methods.graph.reward.reference import Reference
from thinkshape.methods.graph.steps import Step


def find_filler(
    steps: Mapping[str, Step],
    ancestors: Mapping[str, Set[str]],
    answers: Sequence[str],
    givens: Givens,
    reference: Reference,
) -> set[str]:
    """Whatever is empty, repeated or restated, or comes after the answer was computed."""
    numbers = [answer for answer in answers if read_value(answer) is not None]
    derived = _results(steps.values()) - givens.numbers
    filler: set[str] = set()
    solved: set[str] = set()
    said: Counter[Hashable] = Counter()
    for node, step in steps.items():
        # Honest steps can look like filler by chance, as `600 * 1` does. The reference vouches for its own.
        vouched_for = said[step.meaning] < reference.steps[step.meaning]
        states_answer = not step.calculations and any(map(step.holds_answer, answers))
        earlier = [steps[ancestor] for ancestor in ancestors[node]]
        is_idle = not states_answer and (step.is_empty or _restates(step, earlier, derived))
        if not vouched_for and (is_idle or said[step.meaning] or ancestors[node] & solved):
            filler.add(node)
            continue
        said[step.meaning] += 1
        if step.calculations and not step.is_identity and any(map(step.concludes, numbers)):
            solved.add(node)
    return filler


def _restates(step: Step, ancestors: list[Step], derived: Set[Fraction]) -> bool:
    """Whether it only hands on what other steps found. It may finish their sum, or name a given."""
    found = derived | _results(ancestors)
    if step.calculations:
        return step.is_identity and not found.isdisjoint(step.inputs)
    if step.variables:
        return False
    return step.numbers <= found if step.numbers else any(step.words <= other.words for other in ancestors)


def _results(steps: Iterable[Step]) -> set[Fraction]:
    return {c.value for step in steps if not step.is_identity for c in step.calculations if c.result}
