"""Where a thinking has reached its answer."""

import re

from thinkshape.tasks.base import Problem
from thinkshape.tasks.mentions import find_mentions
from thinkshape.text import canonical_value


def first_reached(problem: Problem, thinking: str, answer: str) -> int | None:
    """The offset at which the passage that first reaches `answer` ends, or None if none does."""
    if not problem.task.has_answer or not answer:
        return None
    key = canonical_value(answer)
    for passage in re.finditer(r"\S.*?(?=\n\n|\Z)", thinking, re.DOTALL):
        for _, start, end, _ in find_mentions(passage[0], answer)[-1:]:
            if canonical_value(passage[0][start:end]) == key:
                return passage.end()
    return None
