"""Misreadings of a story. Their equations are true, and their answers are wrong."""

from typing import NamedTuple

from thinkshape.data.generator.story import Step

# What stopping before the last step misses, by that step's label.
LAST_STEP_MISSED = {
    "with more": "I forgot the {last.right} more",
    "left": "I forgot to take away {last.right}",
    "one share": "only one of the {last.right} shares is kept",
    "together": "that is only {before.label}",
    "total cost": "that is only the {before.label}",
    "change": "that is the cost, not the change",
}


class Slip(NamedTuple):
    """`steps` lead to the wrong answer, and `correction` from there to the right one."""

    steps: list[Step]
    missed: str
    correction: list[Step]


def find_slip(steps: list[Step]) -> Slip:
    *earlier, before, last = steps
    if last.label == "difference":
        total = Step("together", last.left, "+", last.right, last.left + last.right)
        return Slip([*earlier, before, total], "the question asks for the difference", [last])
    if last.label == "together" and before.symbol == "-" and before.left + before.right != last.value:
        more = before._replace(symbol="+", value=before.left + before.right)
        total = last._replace(right=more.value, value=last.left + more.value)
        return Slip([*earlier, more, total], "fewer means subtract", [before, last])
    return Slip([*earlier, before], LAST_STEP_MISSED[last.label].format(last=last, before=before), [last])
