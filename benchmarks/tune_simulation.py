"""How often `tune` recommends a harmful candidate, and how often it finds a harmless one.

    python benchmarks/tune_simulation.py [--runs 200]

Only the outputs are simulated. The split, the choice and the tests are `tune`'s own, at the default margin.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from thinkshape.analysis.outcomes import Cost, Outcome, Sample
from thinkshape.runs.results import ACCURACY
from thinkshape.tasks import Problem
from thinkshape.tuning.candidates import STANDARD, Candidate
from thinkshape.tuning.search import Attempt, Search, split

MARGIN, BASELINE_ACCURACY = 0.02, 0.85
OFF = Candidate.of("no-thinking")
BUDGETS = [Candidate.of("thinking-budget", tokens=2**power) for power in range(7, 11)]


class Effect(NamedTuple):
    """The shares of all answers that a candidate loses and gains, and its share of the tokens."""

    lost: float
    gained: float
    tokens: float


# For each group, the effect of each candidate.
World = Mapping[str, Mapping[Candidate, Effect]]


class Simulated:
    def __init__(self, world: World, size: int, seed: int) -> None:
        self._world, self._random = world, np.random.default_rng(seed)
        self.problems = [
            Problem(f"Problem {number} of {group}", "1", f"{group}-{number}", group=group)
            for group in world
            for number in range(size)
        ]
        self.candidates = list(next(iter(world.values())))

    def run(self, wanted: Mapping[int, Sequence[Candidate]], label: str) -> dict[Attempt, Outcome]:
        outcomes = {}
        for place, candidates in wanted.items():
            problem, random = self.problems[place], self._random
            was_right, length = random.random() < BASELINE_ACCURACY, random.lognormal(6.5, 0.6)
            for each in candidates:
                lost, gained, share = (
                    Effect(0, 0, 1) if each == STANDARD else self._world[problem.group][each]
                )
                flips = random.random() < (
                    lost / BASELINE_ACCURACY if was_right else gained / (1 - BASELINE_ACCURACY)
                )
                cost = Cost(round(length * share * random.uniform(0.8, 1.2)), 0, 0)
                sample = Sample(None if was_right != flips else "wrong answer", None, cost)
                outcomes[place, each] = Outcome(problem, [sample], ACCURACY)
        return outcomes


def chosen(world: World, size: int, seed: int) -> dict[str, Candidate]:
    trials = Simulated(world, size, seed)
    groups = split(trials.problems, seed, "group", None)
    Search(trials, groups, MARGIN).run()
    return {name: group.kept for name, group in groups.items()}


def at_the_margin(groups: int, gained: float) -> World:
    effects = {
        each: Effect(MARGIN + gained, gained, 0.2 + 0.1 * place) for place, each in enumerate([OFF, *BUDGETS])
    }
    return {f"group {number}": effects for number in range(groups)}


def easy_and_hard(off: Effect, budget: Effect | None = None) -> World:
    """Thinking off has that effect on the easy group, and loses 20 points on the hard one."""
    easy, hard = {OFF: off}, {OFF: Effect(0.21, 0.01, 0.2)}
    if budget:
        easy[BUDGETS[0]], hard[BUDGETS[0]] = budget, Effect(0.11, 0.01, budget.tokens)
    return {"easy": easy, "hard": hard}


def recommends_any(choice: Mapping[str, Candidate]) -> bool:
    return any(each != STANDARD for each in choice.values())


def switches_off_easy_alone(choice: Mapping[str, Candidate]) -> bool:
    return choice == {"easy": OFF, "hard": STANDARD}


HARMLESS = Effect(0.005, 0.005, 0.2)
CASES: list[tuple[str, World, int, Callable[[Mapping[str, Candidate]], bool]]] = [
    ("5 candidates lose 2%, and gain none", at_the_margin(1, 0), 1000, recommends_any),
    ("5 candidates lose 5%, and gain 3%", at_the_margin(1, 0.03), 1000, recommends_any),
    ("5 candidates lose 2.5%, and gain 0.5%, in 5 groups", at_the_margin(5, 0.005), 600, recommends_any),
    ("thinking off loses 0.5% and gains 0.5%", easy_and_hard(HARMLESS), 1000, switches_off_easy_alone),
    (
        "the same, beside a budget that is as harmless and saves half as much",
        easy_and_hard(HARMLESS, Effect(0.005, 0.005, 0.6)),
        1000,
        switches_off_easy_alone,
    ),
    (
        "thinking off loses 0.85% and gains 0.15%",
        easy_and_hard(Effect(0.0085, 0.0015, 0.2)),
        1000,
        switches_off_easy_alone,
    ),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    for name, world, size, happens in CASES:
        count = sum(happens(chosen(world, size, seed)) for seed in range(runs))
        said = happens.__name__.replace("_", " ")
        print(f"{name}; {size:,} problems a group: {said} in {count} of {runs} runs", flush=True)
