"""Which results on the way to the answer were slips that the next leg corrects, and which were guesses."""

from thinkshape.methods.diversity.reward.legs import Leg
from thinkshape.methods.diversity.reward.progress import Progress
from thinkshape.methods.diversity.reward.values import Value


def find_slips(
    legs: list[Leg], candidates: list[list[Value]], progress: list[Progress], most: int
) -> tuple[set[int], set[int]]:
    """The legs that end on a slip, and on a guess. `progress` stops at the first leg to reach the answer."""
    last_taken = {number: index for index, made in enumerate(progress) for number in made.takes}
    slips: set[int] = set()
    dropped: set[int] = set()
    for index, made in enumerate(progress[:-1]):
        if made.ends_on is None:
            continue
        number, following = made.ends_on.number, legs[index + 1]
        is_dropped = number is None or last_taken.get(abs(number), -1) <= index
        # A result that later work builds on is an ordinary step, unless it was offered and then faulted.
        is_faulted = made.ends_on in candidates[index] and following.names_fault
        if (is_dropped or is_faulted) and len(slips) < most and _corrects(following, legs[index]):
            slips.add(index)
        elif is_dropped:
            dropped.add(index)
    # One slip among several dead ends is a search, and so is one that leads nowhere.
    is_search = bool(dropped) or not progress[-1].arrives
    guesses = {index for index in dropped if progress[index].ends_on in candidates[index]}
    return set() if is_search else slips, guesses


def _corrects(leg: Leg, slip: Leg) -> bool:
    """It objects, says something, and goes back to the numbers of the slip."""
    numbers = slip.operands | {calculation.value for calculation in slip.calculations}
    reworks = not (leg.operands and numbers) or not leg.operands.isdisjoint(numbers)
    return leg.objects and bool(leg.words) and reworks and not slip.false_equations
