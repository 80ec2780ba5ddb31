"""Which edges carry something that their target uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from thinkshape.methods.graph.steps import Step, forms


@dataclass
class Links:
    """The parents that one step uses: for a value that it quotes, or for context, which cannot be checked."""

    values: list[str] = field(default_factory=list)
    context: list[str] = field(default_factory=list)

    @property
    def used(self) -> list[str]:
        return self.values + self.context


def find_links(
    steps: Mapping[str, Step], parents: Mapping[str, Sequence[str]], verbal_conclusions: set[str]
) -> dict[str, Links]:
    """`steps` are in topological order. A verbal conclusion, like "option B", may follow from anything."""
    ancestors: dict[str, set[str]] = {}
    links = {}
    for node, step in steps.items():
        indirect = set[str]().union(*(ancestors[parent] for parent in parents[node]))
        ancestors[node] = indirect | set(parents[node])
        links[node] = link = Links()
        wanted = list(step.inputs if step.calculations else step.outputs)
        # Each input has one source, and the step that computed it has the first claim.
        for parent in sorted(parents[node], key=lambda parent: _precedence(steps[parent])):
            source = steps[parent]
            is_verbal = not source.calculations and not (step.calculations and source.numbers)
            if not (step.calculations or source.calculations) and parent in indirect:
                continue
            if _take(wanted, source):
                link.values.append(parent)
            elif (is_verbal or node in verbal_conclusions or step.variables) and parent not in indirect:
                link.context.append(parent)
    return links


def _precedence(step: Step) -> tuple[bool, bool, int]:
    return not step.calculations, step.is_identity, len(step.outputs)


def _take(wanted: list[Fraction], source: Step) -> bool:
    matches = [value for value in wanted if forms(value) & source.outputs]
    if matches:
        wanted.remove(source.value if source.value in matches else matches[0])
    return bool(matches)
