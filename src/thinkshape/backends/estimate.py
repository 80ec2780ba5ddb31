"""How many calls and tokens a job will take, found without making any."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass

from thinkshape.backends.budget import estimate_prompt_tokens
from thinkshape.backends.caller import Caller
from thinkshape.core.errors import Rejected
from thinkshape.core.types import Completion, Model, Request


@dataclass(frozen=True)
class Estimate:
    """`max_calls` and `max_tokens` are the worst case: every retry or continuation, each up to its cap."""

    calls: int = 0
    prompt_tokens: int = 0
    max_completion_tokens: int = 0
    max_calls: int = 0
    max_tokens: int = 0

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def without_first_calls(self) -> "Estimate":
        first_tokens = self.prompt_tokens + self.max_completion_tokens
        return Estimate(max_calls=self.max_calls - self.calls, max_tokens=self.max_tokens - first_tokens)

    @classmethod
    def of(cls, requests: Iterable[Request], tries: int = 1, carries_over: bool = True) -> "Estimate":
        """Each request is made once, and at most `tries` times. A later try may hold the earlier replies."""
        total = cls()
        carried = tries * (tries - 1) // 2 if carries_over else 0
        for request in requests:
            prompt, cap = estimate_prompt_tokens(request), request.max_tokens
            total += cls(1, prompt, cap, tries, tries * (prompt + cap) + carried * cap)
        return total


class _Unanswered(BaseException):
    """Not an Exception, so that it passes through a user's own error handling."""


class _SavedOnly:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self.unanswered: list[Request] = []

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        saved = [self._caller.recall(request) for request in requests]
        self.unanswered = [request for request, found in zip(requests, saved, strict=True) if not found]
        if self.unanswered:
            raise _Unanswered
        return [found for found in saved if found]


def next_requests(work: Callable[[Model], object], caller: Caller) -> list[Request]:
    """What the work asks for first that is not saved. Nothing, if the saved calls finish it."""
    model = _SavedOnly(caller)
    with suppress(_Unanswered, Rejected):
        work(model)
    return model.unanswered
