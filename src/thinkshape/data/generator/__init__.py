"""Seeded word problems with worked solutions, so that a first run needs no data."""

import random
import zlib

from thinkshape.core.errors import UserError
from thinkshape.core.types import Problem
from thinkshape.data.generator.plots import PLOTS
from thinkshape.data.generator.story import Implausible, Story
from thinkshape.data.generator.traces import diverse_lines

DIVERSE, ANSWERS = "diverse", "answers"
MAX_PROBLEMS = 100_000
DISTRACTOR_SHARE = 0.25
SPLIT_BUCKETS = {"train": range(8), "validation": range(8, 9), "test": range(9, 10)}


def generate_problems(split: str, count: int, seed: int = 0, config: str | None = None) -> list[Problem]:
    """`count` distinct problems. A longer list starts with the shorter one of the same split and seed."""
    if config not in (None, DIVERSE, ANSWERS):
        raise UserError(
            f"The generator has no config {config!r}. Use {DIVERSE!r} or {ANSWERS!r}, or leave it out."
        )
    if split not in SPLIT_BUCKETS:
        raise UserError(f"The generator has no split {split!r}. Use one of: {', '.join(SPLIT_BUCKETS)}.")
    if count > MAX_PROBLEMS:
        raise UserError(f"The generator makes at most {MAX_PROBLEMS:,} problems, not {count:,}.")
    rng = random.Random(f"{split}-{seed}")
    problems: dict[str, Problem] = {}
    while len(problems) < count:
        problem = _draw(rng, split, f"{split}-{seed}-{len(problems)}", config)
        problems.setdefault(problem.question, problem)
    return list(problems.values())


def _draw(rng: random.Random, split: str, problem_id: str, config: str | None) -> Problem:
    (plot,) = rng.choices(PLOTS, weights=[plot.weight for plot in PLOTS])
    while True:
        story = Story(rng)
        try:
            question = plot.tell(story)
        except Implausible:
            continue
        # The arithmetic alone decides the split, so no test problem is a training one reworded.
        if zlib.crc32(story.arithmetic().encode()) % 10 in SPLIT_BUCKETS[split]:
            break
    distracted = rng.random() < DISTRACTOR_SHARE
    if distracted:
        story.distract()
    answer = str(story.steps[-1].value)
    lines = [step.line() for step in story.steps]
    meta = {"shape": plot.shape, "operations": len(story.steps), "distractor": distracted}
    if config == DIVERSE:
        # Draws from `rng` would change the problems that follow.
        meta["trace_kind"], lines = diverse_lines(story.steps, random.Random(problem_id))
    return Problem(
        question=" ".join([*story.sentences, question]),
        answer=answer,
        id=problem_id,
        trace=None if config == ANSWERS else "\n".join([*lines, f"The answer is {answer}."]),
        meta=meta,
    )
