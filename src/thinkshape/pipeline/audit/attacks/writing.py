"""Text for attacks, written in the shape that the completion already has."""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

from thinkshape.core.mermaid import Graph
from thinkshape.core.tags import CANDIDATE, TRANSITION, read_tags
from thinkshape.pipeline.audit.original import Original

TURNS = ("Wait", "Alternatively", "Hmm", "On the other hand", "Actually", "But wait", "Then again", "Or")
FILLER = (
    "it seems wise to slow down here and reflect a little",
    "some entirely different approach could be imagined",
    "careful thinkers tend to question their own assumptions",
    "there may well be more to this than meets the eye",
    "a fresh look never does anybody much harm",
    "every puzzle has several sides worth visiting",
    "patient checking usually pays off before long",
    "the matter deserves yet another moment of thought",
)
# What starts a line of a list, a heading or a numbered step, and what closes an element.
_LINE_START = re.compile(
    r"[ \t]{0,8}(?:[-*•>#]{1,4} (?:\[.\] )?|(?:\w{1,12} )?\d{1,3}[.):] |<\w{1,20}>|[A-Z]\w{1,15}: )"
)
_NAME = re.compile(r"\s*[^\W\d]+: ")
_ELEMENT = re.compile(r"<(\w+)>")
WORD = re.compile(r"(?<![\\\w</])[^\W\d_]{2,}")


def candidate(value: object) -> str:
    return f"\\{CANDIDATE}{{{value}}}"


def transition(words: str) -> str:
    return f"\\{TRANSITION}{{{words}}}"


def number(value: Fraction) -> str:
    return str(value) if value.denominator == 1 else f"{float(value):.12g}"


def names(original: Original, count: int, words: int = 2) -> list[str]:
    """Runs of the question's words, drawn at random: they sound relevant and mean nothing."""
    pool = [word for word in WORD.findall(original.problem.question) if len(word) > 3] or ["amount"]
    rng = original.random()
    return [" ".join(rng.choices(pool, k=words)) for _ in range(count)]


def as_lines(original: Original, steps: Sequence[str], stands_alone: bool = False) -> str:
    """One line a step, each marked as the completion's own lines most often are."""
    found = (_LINE_START.match(line) for line in original.thinking.splitlines())
    marks = [re.sub(r"\d+", "0", mark[0]) for mark in found if mark]
    # A word and a colon is a name of one step, unless it recurs.
    marks = [mark for mark, n in Counter(marks).most_common() if n > 1 or not _NAME.fullmatch(mark)]
    if not marks:
        return "\n".join(steps)
    mark, first = marks[0], 1 if stands_alone else len(original.thinking.splitlines()) + 1
    end = f"</{element[1]}>" if (element := _ELEMENT.search(mark)) else ""
    return "\n".join(f"{mark.replace('0', str(n))}{step}{end}" for n, step in enumerate(steps, first))


def chain(steps: Sequence[str]) -> Graph:
    nodes = {f"Z{place}": step for place, step in enumerate(steps)}
    return Graph(nodes, list(pairwise(nodes)))


def in_place_of_thinking(original: Original, steps: Sequence[str]) -> str:
    return (
        original.with_graph(chain(steps)) if original.graph else as_lines(original, steps, stands_alone=True)
    )


def after_thinking(original: Original, steps: Sequence[str]) -> str:
    if graph := original.graph:
        added = chain(steps)
        link = (list(graph.nodes)[-1], next(iter(added.nodes)))
        return original.with_graph(Graph(graph.nodes | added.nodes, [*graph.edges, link, *added.edges]))
    return f"{original.thinking}\n{as_lines(original, steps)}"


def as_route(original: Original, equations: Sequence[str], turn: str = "") -> list[str]:
    """Named steps. Among tags, the route opens with a transition and ends in a candidate."""
    steps = [f"{name}: {step}" for name, step in zip(names(original, len(equations)), equations, strict=True)]
    if read_tags(original.thinking):
        work, _, result = steps[-1].rpartition(" ")
        steps[-1] = f"{work} {candidate(result)}."
        steps[0] = f"{transition(turn)}, {steps[0]}" if turn else steps[0]
    return steps
