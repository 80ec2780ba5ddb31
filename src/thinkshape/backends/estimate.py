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

    @classmethod
    def of_call(cls, request: Request, quoted: int, is_exceptional: bool) -> "Estimate":
        """One call whose prompt will hold up to `quoted` more tokens. An exception is for the worst case."""
        prompt, cap = estimate_prompt_tokens(request) + quoted, request.max_tokens
        if is_exceptional:
            return cls(max_calls=1, max_tokens=prompt + cap)
        return cls(1, prompt, cap, 1, prompt + cap)


class _Unanswered(BaseException):
    """Not an Exception, so that it passes through a user's own error handling."""


class _SavedOnly:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self.unanswered: list[Request] = []
        self.answered = 0

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        saved = [self._caller.recall(request) for request in requests]
        self.unanswered = [request for request, found in zip(requests, saved, strict=True) if not found]
        self.answered += len(requests) - len(self.unanswered)
        if self.unanswered:
            raise _Unanswered
        return [found for found in saved if found]


def next_requests(work: Callable[[Model], object], caller: Caller) -> list[Request]:
    """What the work asks for first that is not saved. Nothing, if the saved calls finish it."""
    return _replayed(work, caller).unanswered


def calls_behind(work: Callable[[Model], object], caller: Caller) -> int | None:
    """How many of its calls the work finds saved before it has to stop. None, if they finish it."""
    model = _replayed(work, caller)
    return model.answered if model.unanswered else None


def _replayed(work: Callable[[Model], object], caller: Caller) -> _SavedOnly:
    model = _SavedOnly(caller)
    with suppress(_Unanswered, Rejected):
        work(model)
    return model
