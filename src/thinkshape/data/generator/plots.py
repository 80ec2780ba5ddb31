"""Events put together into dependency shapes. Each plot tells its story, and returns the question."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from thinkshape.data.generator import events
from thinkshape.data.generator.story import Story


class Plot(NamedTuple):
    shape: str
    weight: int
    tell: Callable[[Story], str]


def _worked_amount(story: Story, name: str) -> int:
    return story.rng.choice([events.owns_groups, events.owns_groups, events.owns_colours])(story, name)


def _chain(story: Story, operations: int) -> str:
    name, things = story.names[0], story.things
    amount = story.rng.choice([events.owns, _worked_amount])(story, name)
    for event in story.rng.sample([events.gains, events.loses, events.shares], operations - len(story.steps)):
        amount = event(story, name, amount)
    return story.rng.choice(
        [f"How many {things} does {name} have now?", f"How many {things} does {name} end up with?"]
    )


def _combine(story: Story, first: tuple[str, int], second: tuple[str, int], difference: bool = False) -> str:
    things = story.things
    if difference:
        (richer, more), (poorer, fewer) = sorted([first, second], key=lambda owner: -owner[1])
        story.work("difference", more, "-", fewer)
        return f"How many more {things} does {richer} have than {poorer}?"
    story.work("together", first[1], "+", second[1])
    both = f"{first[0]} and {second[0]}"
    return story.rng.choice(
        [f"How many {things} do {both} have together?", f"How many {things} do {both} have in all?"]
    )


def _two_owners(story: Story) -> str:
    first, second = ((name, _worked_amount(story, name)) for name in story.names[:2])
    return _combine(story, first, second, difference=story.rng.random() < 0.3)


def _shopping(story: Story, change: bool) -> str:
    name = story.names[0]
    first, second = (events.buys(story, name, things) for things in (story.things, story.other_things))
    total = story.work("total cost", first, "+", second)
    if not change:
        return story.rng.choice([f"How much does {name} spend?", "What is the total cost in dollars?"])
    paid = (total // 10 + 1) * 10
    story.say(f"{name} pays with ${story.number(paid, paid)}.", f"{name} hands over ${paid}.")
    story.work("change", paid, "-", total)
    return story.rng.choice([f"How much change does {name} get?", "What is the change in dollars?"])


def _compared_pair(story: Story, start: Callable[[Story, str], int]) -> str:
    first, second, _ = story.names
    amount = start(story, first)
    return _combine(story, (first, amount), (second, events.owns_compared(story, second, first, amount)))


def _diamond(story: Story) -> str:
    source, *others = story.names
    amount = _worked_amount(story, source)
    first, second = ((name, events.owns_compared(story, name, source, amount)) for name in others)
    return _combine(story, first, second)


PLOTS = (
    Plot("chain", 26, partial(_chain, operations=2)),
    Plot("chain", 16, partial(_chain, operations=3)),
    Plot("chain", 12, partial(_compared_pair, start=events.owns)),
    Plot("merge", 14, _two_owners),
    Plot("merge", 10, partial(_shopping, change=False)),
    Plot("merge", 5, partial(_shopping, change=True)),
    Plot("branch", 12, partial(_compared_pair, start=_worked_amount)),
    Plot("branch", 5, _diamond),
)
