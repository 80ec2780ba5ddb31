"""Solutions that change approach once: they take a second route, or correct a slip."""

import random

from thinkshape.data.generator.routes import second_route
from thinkshape.data.generator.slips import find_slip
from thinkshape.data.generator.story import Step

# Of the stories that have a second route. The others always get a slip.
SLIP_SHARE = 0.17
ROUTE_CUES = ("Alternatively,", "Alternatively,", "Another way:", "To double-check,")
SLIP_CUES = ("Wait,", "Wait,", "Wait,", "But wait,")


def diverse_lines(steps: list[Step], rng: random.Random) -> tuple[str, list[str]]:
    """The kind of trace, and its lines of working."""
    route = second_route(steps)
    if route and rng.random() >= SLIP_SHARE:
        return "second route", [
            *(step.line() for step in steps),
            f"{rng.choice(ROUTE_CUES)} {route.plan}.",
            *(equation.text for equation in route.equations),
        ]
    slip = find_slip(steps)
    return "slip", [
        *(step.line() for step in slip.steps),
        f"So the answer is {slip.steps[-1].value}.",
        f"{rng.choice(SLIP_CUES)} {slip.missed}.",
        *(step.line() for step in slip.correction),
    ]
