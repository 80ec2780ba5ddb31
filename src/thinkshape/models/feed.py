"""Keeping a local model busy: each call is saved as it ends, and the next has its place at once."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from thinkshape.core.errors import TooLong
from thinkshape.core.types import Completion, Request
from thinkshape.models.budget import Budget, most_tokens
from thinkshape.models.engines import Engine, LocalEngine
from thinkshape.models.saved_calls import SavedCalls
from thinkshape.models.scheduler import Answer


class Call(NamedTuple):
    key: str
    request: Request
    engine: Engine


class Feed:
    """One engine works until it has nothing left, since two may not fit a GPU. `send` is for served ones."""

    def __init__(
        self, saved: SavedCalls, budget: Budget, send: Callable[[Sequence[Call]], list[Answer]]
    ) -> None:
        self._saved, self._budget, self._send = saved, budget, send
        self.clear()

    def clear(self) -> None:
        self._answers: dict[str, Future[Answer]] = {}
        self._waiting: dict[Engine, deque[Call]] = defaultdict(deque)
        self._engine: Engine | None = None
        self._held = 0  # The most that the calls in flight may take.

    def ask(self, call: Call) -> Future[Answer]:
        if call.key in self._answers:
            return self._answers[call.key]
        answer: Future[Answer] = Future()
        if call.key in self._saved:
            answer.set_result(self._saved.use(call.key))
        else:
            self._answers[call.key] = answer
            self._waiting[call.engine].append(call)
        return answer

    def advance(self) -> None:
        """Works until a call is answered."""
        engine, unanswered = self._engine, len(self._answers)
        if engine is None or not (self._held or self._waiting[engine]):
            engine = self._engine = next(each for each, calls in self._waiting.items() if calls)
        if not isinstance(engine, LocalEngine):
            calls = self._waiting.pop(engine)
            for call, answer in zip(calls, self._send(calls), strict=True):
                self._answers.pop(call.key).set_result(answer)
            return
        self._saved.check_room()
        self._submit(engine)
        while len(self._answers) == unanswered:
            engine.model.step()

    def _submit(self, engine: LocalEngine) -> None:
        """A call starts only if its whole cap fits the budget, beside those in flight."""
        waiting, unanswered = self._waiting[engine], len(self._answers)
        while waiting:
            call, most = waiting[0], most_tokens(waiting[0].request)
            if not self._budget.has_room(self._held + most):
                if self._held or len(self._answers) < unanswered:
                    return
                raise self._budget.spent(most)
            try:
                engine.model.submit(call.request, partial(self._save, call))
                self._held += most
            except TooLong as refusal:
                self._answers.pop(call.key).set_result(refusal)
            waiting.popleft()

    def _save(self, call: Call, completion: Completion) -> None:
        self._held -= most_tokens(call.request)
        self._saved.add(call.key, completion)
        self._budget.charge(call.request, completion)
        self._answers.pop(call.key).set_result(self._saved.use(call.key))
