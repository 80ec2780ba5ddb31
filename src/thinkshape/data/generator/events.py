"""The things that can happen in a story. Each says its sentence, and returns the amount that results."""

from thinkshape.data.generator.story import CONTAINERS, Story


def owns(story: Story, name: str) -> int:
    amount, things = story.number(4, 15), story.things
    story.say(
        f"{name} has {amount} {things}.",
        f"{name} starts with {amount} {things}.",
        f"{name} collects {amount} {things}.",
    )
    return amount


def owns_groups(story: Story, name: str) -> int:
    groups, each = story.number(2, 5), story.number(2, 6)
    things, containers = story.things, story.rng.choice(CONTAINERS)
    story.say(
        f"{name} has {groups} {containers} of {each} {things}.",
        f"{name} has {groups} {containers} with {each} {things} in each.",
        f"{name} fills {groups} {containers} with {each} {things} each.",
    )
    return story.work(f"{name}'s {things}", groups, "*", each)


def owns_colours(story: Story, name: str) -> int:
    first, second = story.number(), story.number()
    one, other = story.rng.choice([("red", "green"), ("big", "small"), ("old", "new")])
    story.say(
        f"{name} has {first} {one} and {second} {other} {story.things}.",
        f"{name} keeps {first} {one} {story.things} and {second} {other} ones.",
    )
    return story.work(f"{name}'s {story.things}", first, "+", second)


def gains(story: Story, name: str, amount: int) -> int:
    more = story.number()
    story.say(
        f"{name} buys {more} more.", f"Then {name} finds {more} more.", f"A friend gives {name} {more} more."
    )
    return story.work("with more", amount, "+", more)


def loses(story: Story, name: str, amount: int) -> int:
    fewer = story.number()
    story.say(f"{name} gives away {fewer}.", f"Then {name} loses {fewer}.", f"{name} sells {fewer} of them.")
    return story.work("left", amount, "-", fewer)


def shares(story: Story, name: str, amount: int) -> int:
    parts = story.number(2, 5)
    story.say(
        f"{name} splits them into {parts} equal piles and keeps only one pile.",
        f"{name} divides them into {parts} equal shares and keeps just one share.",
    )
    return story.work("one share", amount, "/", parts)


def owns_compared(story: Story, name: str, other: str, others_amount: int) -> int:
    """`name` has an amount that is stated relative to `other`'s."""
    symbol, things = story.rng.choice("++--*"), story.things
    by = story.number(2, 3) if symbol == "*" else story.number()
    comparison = {"+": f"more {things} than", "-": f"fewer {things} than", "*": f"times as many {things} as"}
    story.say(*(f"{name} {verb} {by} {comparison[symbol]} {other}." for verb in ("has", "owns")))
    return story.work(f"{name}'s {things}", others_amount, symbol, by)


def buys(story: Story, name: str, things: str) -> int:
    count, price = story.number(2, 5), story.number(2, 6)
    story.say(
        f"{name} buys {count} {things} at ${price} each.",
        f"{name} orders {count} {things} for ${price} each.",
        f"{name} picks {count} {things} that cost ${price} apiece.",
    )
    return story.work(f"cost of {things}", count, "*", price)
