"""Partial credit for a wrong answer: the share of the reference solution's intermediate values reached."""

from collections.abc import Set
from fractions import Fraction
from functools import lru_cache

from thinkshape.core.arithmetic import read_calculations, read_value
from thinkshape.core.mermaid import Graph
from thinkshape.core.types import Problem
from thinkshape.methods.graph.teacher.solution import read_solution


def share_reached(problem: Problem, reached: Set[Fraction], attempts: int = 0) -> float:
    """`attempts` beyond the length of the reference dilute the share, so that guessing does not pay."""
    wanted = _intermediate_values(problem.trace or "", problem.answer)
    return len(wanted & reached) / max(len(wanted), attempts - 1) if wanted else 0.0


def true_results(graph: Graph) -> set[Fraction]:
    calculations = (found for label in graph.nodes.values() for found in read_calculations(label))
    return {calculation.value for calculation in calculations if calculation.result and calculation.holds}


@lru_cache(maxsize=1024)
def _intermediate_values(trace: str, answer: str) -> frozenset[Fraction]:
    calculations = (found for sentence in read_solution(trace) for found in sentence.calculations)
    final = read_value(answer)
    return frozenset(found.value for found in calculations if found.holds and found.value != final)
