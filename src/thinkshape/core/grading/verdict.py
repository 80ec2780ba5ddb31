"""From a completion to a verdict."""

import re

from thinkshape.core import thinking
from thinkshape.core.types import Completion, Problem, Verdict, Verifier


def grade(
    completion: str | Completion, answer: str | float, kind: str = "math", thinking_open: bool = False
) -> bool:
    """Whether the reply gives the reference answer."""
    given = Completion.of(completion)
    problem = Problem("", str(answer), kind=kind)
    return judge(problem, Completion(given.text, thinking_open=given.thinking_open or thinking_open)).correct


def judge(problem: Problem, completion: str | Completion, verifier: Verifier | None = None) -> Verdict:
    completion = Completion.of(completion)
    reply = thinking.split(completion.text, completion.thinking_open).reply
    if reply is None:
        return Verdict(False)
    answer = final_answer(reply, problem.kind)
    if verifier is not None:
        return Verdict(bool(verifier.verify(problem, reply)), answer)
    return Verdict(answer == problem.answer.replace(",", ""), answer)


def final_answer(reply: str, kind: str = "math") -> str | None:
    found = re.findall(r"\\boxed\{([^{}]+)\}", reply) or re.findall(r"(?:answer is|####) (-?\d+)", reply)
    return found[-1].strip() if found else None
