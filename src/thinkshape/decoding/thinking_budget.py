"""A control: the thinking is closed for the model once it reaches a budget, and the model must reply."""

from dataclasses import replace

from thinkshape.core import thinking
from thinkshape.core.fingerprint import seed_from
from thinkshape.core.settings import Count
from thinkshape.core.types import Completion, Request
from thinkshape.decoding.base import Decoding, Job, PlannedCall
from thinkshape.decoding.continuing import CLOSING, closed, resumable
from thinkshape.tasks import Task

# A closing tag means nothing to a model that writes no tags, so its reply is begun for it.
LEAD_IN = "The final answer is"
NO_LIMIT = "the `tokens` of thinking-budget were not below `max_tokens`, and so limited nothing. Lower them."
RELAPSE = "the model went on thinking after thinking-budget had closed its thinking, and passed the budget."


class ThinkingBudget(Decoding):
    """The thinking and the reply together stay within the evaluation's cap."""

    name = "thinking-budget"
    continues = True
    tokens: Count = 512

    def plan(self, request: Request, task: Task) -> list[PlannedCall]:
        if self.tokens >= request.max_tokens:
            return [PlannedCall(request)]
        onward = self._onward(request, CLOSING + LEAD_IN)
        return [PlannedCall(replace(request, max_tokens=self.tokens)), PlannedCall(onward, self.tokens)]

    def write(self, job: Job) -> Completion:
        request = job.request
        if self.tokens >= request.max_tokens:
            job.lapses.add(NO_LIMIT)
            return job.calls.one(request)
        first = job.calls.one(replace(request, max_tokens=self.tokens))
        allowed = first.max_tokens or self.tokens
        if first.finish_reason != "length":
            return first if allowed < self.tokens else replace(first, max_tokens=request.max_tokens)
        shown, saved, is_forced = _begun(first, job.task)
        if (more := job.calls.if_it_fits(self._onward(request, shown))) is None:
            return first
        counted = first.tokens is not None and more.tokens is not None
        if thinking.split(more.text).thinking:
            job.lapses.add(RELAPSE)
        # A model may go back to thinking, and then all that came before was thinking too.
        thought = first.tokens if is_forced or more.thinking_tokens else first.thinking_tokens
        return replace(
            first,
            text=saved + more.text,
            tokens=thinking.token_count(first) + thinking.token_count(more) if counted else None,
            thinking_tokens=None if thought is None else thought + (more.thinking_tokens or 0),
            max_tokens=allowed + (more.max_tokens or request.max_tokens - self.tokens),
            finish_reason=more.finish_reason,
        )

    def _onward(self, request: Request, text: str) -> Request:
        cap, seed = request.max_tokens - self.tokens, seed_from(request.seed, "reply")
        return replace(request, prefix=request.prefix + text, max_tokens=cap, seed=seed)


def _begun(first: Completion, task: Task) -> tuple[str, str, bool]:
    """The text that the model goes on from, that text as it is saved, and whether the reply is forced."""
    text = resumable(first.text)
    parts = thinking.split(text, first.thinking_open)
    if parts.reply is None:
        return closed(text), closed(text), True
    if parts.closed or not task.has_answer:
        return text, text, False
    return f"{text.rstrip()}\n\n{LEAD_IN}", thinking.join(text, LEAD_IN), True
