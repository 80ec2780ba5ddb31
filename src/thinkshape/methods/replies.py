"""Which reply a training row keeps: the trace's own, or a short one that boxes the reference."""

import re

from thinkshape.core import thinking
from thinkshape.core.errors import Rejected, UserError
from thinkshape.core.formats import to_think_tags
from thinkshape.tasks import Problem, Verdict, Verifier, can_grade, judge
from thinkshape.tasks.extraction import find_boxes
from thinkshape.tasks.prompts import reference_reply

REPLIES = ("short", "own")

_ABOUT_THE_REPLY = re.compile(
    r"\b(?:format|reply|respond|response|explain|json|xml|sentences?|show (?:all )?your|antworte|erkläre)\b"
    r"|格式|解释",
    re.IGNORECASE,
)
_LABEL = re.compile(r"^\W*?(#{4}|<\w+>|[^\W\d][\w ]{0,30}[:：])", re.MULTILINE)


def choose_reply(reply: str) -> str:
    """A method's `reply` setting, checked."""
    if reply not in REPLIES:
        raise UserError(f"reply is {reply!r}. Use one of: {', '.join(REPLIES)}.")
    return reply


def row_reply(problem: Problem, setting: str) -> str:
    """The trace's own reply, or raise Rejected if it was cut off.

    With the setting "short", one sentence replaces a right, boxed reply whose format the user has not set.
    A worked solution with no thinking becomes the thinking, so the reference is its reply.
    """
    parts = thinking.split(to_think_tags(problem.trace or ""))
    if parts.reply is None or (parts.thinking and not parts.reply):
        raise Rejected("cut-off trace")
    if not problem.answer:
        return parts.reply
    if not parts.thinking or (setting == "short" and _may_be_replaced(problem, parts.reply)):
        return reference_reply(problem)
    return parts.reply


def require_right(problem: Problem, completion: str, verifier: Verifier | None) -> Verdict:
    """The verdict on a right completion, or raise Rejected."""
    if not can_grade(problem, verifier):
        raise Rejected("no reference", "give it an answer, or sample traces that can agree on one")
    verdict = judge(problem, completion, verifier)
    if verdict.correct:
        return verdict
    if verdict.undecided:
        raise Rejected("no verdict", "the judge gave none")
    if not problem.task.has_answer:
        raise Rejected("wrong reply", "it does not follow every instruction")
    raise Rejected("wrong reply", f"it gives {verdict.answer!r}, and the reference is {problem.answer!r}")


def _may_be_replaced(problem: Problem, reply: str) -> bool:
    """Only a lone question's: a system prompt or an earlier turn may ask for anything."""
    if problem.history or problem.tool_turns or not problem.task.answer_format or not find_boxes(reply):
        return False
    question = problem.question.casefold()
    # A question that ends on "Answer:" only invites one.
    has_their_label = any(label.casefold() in question.rstrip()[:-1] for label in _LABEL.findall(reply))
    return not (has_their_label or _ABOUT_THE_REPLY.search(question)) and judge(problem, reply).correct
