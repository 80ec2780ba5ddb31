"""How often `tune` recommends a harmful candidate, and how often it finds a harmless one.

    python benchmarks/tune_simulation.py [--runs 200]

Only the outputs are simulated. The split, the choice and the tests are `tune`'s own, at the default margin.
"""

import argparse
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from thinkshape.analysis.outcomes import Cost, Outcome, Sample
from thinkshape.runs.results import ACCURACY
from thinkshape.tasks import Problem
from thinkshape.tuning.candidates import DRAFT_LENGTHS, STANDARD, Candidate
from thinkshape.tuning.files import drafted_first
from thinkshape.tuning.search import Attempt, Search, split

MARGIN, BASELINE_ACCURACY, SIZE = 0.02, 0.85, 1000
OFF = Candidate.of("no-thinking")
BUDGETS = [Candidate.of("thinking-budget", tokens=2**power) for power in range(7, 11)]
DRAFTS = {Candidate.of("draft-first", tokens=each): each for each in DRAFT_LENGTHS}


class Effect(NamedTuple):
    """The shares of all answers that a candidate loses and gains, and its share of the tokens."""

    lost: float
    gained: float
    tokens: float


# For each group, the effect of each candidate.
World = Mapping[str, Mapping[Candidate, Effect]]


@cache
def problems_of(group: str, size: int) -> list[Problem]:
    return [Problem(f"Problem {n} of {group}", "1", f"{group}-{n}", group=group) for n in range(size)]


class Simulated:
    """`with_drafts` adds draft-first, replayed from thinking off as with saved files."""

    def __init__(self, world: World, size: int, seed: int, with_drafts: bool = False) -> None:
        self._world, self._random = world, np.random.default_rng(seed)
        self.problems = [problem for group in world for problem in problems_of(group, size)]
        self.candidates = [*next(iter(world.values())), *(DRAFTS if with_drafts else ())]

    def run(self, wanted: Mapping[int, Sequence[Candidate]], label: str) -> dict[Attempt, Outcome]:
        outcomes = {}
        for place, candidates in wanted.items():
            problem = self.problems[place]
            samples = self._samples({STANDARD: Effect(0, 0, 1), **self._world[problem.group]})
            for each in candidates:
                sample = samples.get(each) or drafted_first(samples[OFF], samples[STANDARD], DRAFTS[each])
                outcomes[place, each] = Outcome(problem, [sample], ACCURACY)
        return outcomes

    def _samples(self, effects: Mapping[Candidate, Effect]) -> dict[Candidate, Sample]:
        random, samples = self._random, {}
        was_right, length = random.random() < BASELINE_ACCURACY, random.lognormal(6.5, 0.6)
        for candidate, (lost, gained, share) in effects.items():
            chance = lost / BASELINE_ACCURACY if was_right else gained / (1 - BASELINE_ACCURACY)
            is_right = was_right != (random.random() < chance)
            cost = Cost(round(length * share * random.uniform(0.8, 1.2)), 0, 0)
            samples[candidate] = Sample(None if is_right else "wrong answer", None, cost)
        return samples


def chosen(world: World, size: int, seed: int, with_drafts: bool = False) -> dict[str, Candidate]:
    trials = Simulated(world, size, seed, with_drafts)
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
HARMFUL_CASES = {
    "5 candidates that each lose 2%, in one group": at_the_margin(1, 0),
    "5 candidates that each lose 4% and gain 2%, in three groups": at_the_margin(3, 0.02),
}
HARMLESS_CASES = {
    "Thinking off loses 0.5% and gains 0.5%": easy_and_hard(HARMLESS),
    "The same, beside a budget that is as harmless and saves half as much": easy_and_hard(
        HARMLESS, HARMLESS._replace(tokens=0.6)
    ),
    "Thinking off loses 0.85% and gains 0.15%": easy_and_hard(Effect(0.0085, 0.0015, 0.2)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    seeds = range(parser.parse_args().runs)
    print(f"Of {len(seeds)} runs, with {SIZE:,} problems a group:")
    for name, world in HARMFUL_CASES.items():
        count = sum(recommends_any(chosen(world, SIZE, seed)) for seed in seeds)
        print(f"{name}: {count} recommend one.", flush=True)
    for name, world in HARMLESS_CASES.items():
        count = sum(switches_off_easy_alone(chosen(world, SIZE, seed, with_drafts=True)) for seed in seeds)
        print(f"{name}: {count} switch off the easy group alone.", flush=True)
