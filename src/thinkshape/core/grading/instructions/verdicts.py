"""The strict and the loose verdict on each instruction."""

from thinkshape.core.grading.instructions.reading import read_instructions
from thinkshape.core.types import Problem


def follows_all(problem: Problem, reply: str | None) -> bool:
    checks = read_instructions(problem)
    return reply is not None and bool(reply.strip()) and all(check(reply) for check in checks)


def instruction_verdicts(problem: Problem, reply: str | None) -> dict[str, list[bool]]:
    """No reply, or an empty one, follows nothing."""
    checks, text = read_instructions(problem), reply or ""
    strict = [bool(text.strip()) and check(text) for check in checks]
    others = _loose_readings(text)
    loose = [passed or any(map(check, others)) for passed, check in zip(strict, checks, strict=True)]
    return {"strict": strict, "loose": loose}


def _loose_readings(reply: str) -> list[str]:
    """Without a greeting line, a closing line or both, and each of these without Markdown's asterisks."""
    lines = reply.split("\n")
    trimmed = [reply, *("\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1]))]
    readings = dict.fromkeys([*trimmed, *(text.replace("*", "") for text in trimmed)])
    return [text for text in readings if text.strip() and text != reply]
