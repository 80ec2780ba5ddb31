"""Partial credit for a wrong answer: the share of the reference solution's intermediate values reached."""

from collections.abc import Set
from fractions import Fraction

from thinkshape.core.arithmetic import read_calculations
from thinkshape.core.mermaid import Graph
from thinkshape.methods.graph.reward.reference import Reference

# With no reference values to reach, any sound work is still better than a guess.
UNJUDGED_SHARE = 0.1


def paper_share(reference: Reference, graph: Graph) -> float:
    calculations = (found for label in graph.nodes.values() for found in read_calculations(label))
    reached = {found.value for found in calculations if found.result and found.holds}
    return len(reference.intermediates & reached) / max(1, len(reference.intermediates))


def guarded_share(reference: Reference, reached: Set[Fraction], attempts: int) -> float:
    """`attempts` beyond the length of the reference dilute the share, so that guessing does not pay."""
    wanted = reference.intermediates
    if not wanted:
        return UNJUDGED_SHARE * bool(reached)
    # A last step that is right but for an earlier slip makes up for that slip.
    hits = len(wanted & reached) + (reference.answer in reached)
    return min(hits, len(wanted)) / max(len(wanted), attempts - 1)
