"""Symbolic equality under a time limit, from any thread."""

import atexit
import os
from queue import LifoQueue

from thinkshape.core.grading.refuting import surely_differ
from thinkshape.core.grading.worker import Runaway, Worker

LIMIT_SECONDS = 1.5
MAX_WORKERS = min(4, os.cpu_count() or 1)


class _Pool:
    def __init__(self) -> None:
        self.workers = [Worker() for _ in range(MAX_WORKERS)]
        # Last in, first out: a second worker starts only when two threads check at once.
        self.idle: LifoQueue[Worker] = LifoQueue()
        for worker in self.workers:
            self.idle.put(worker)


class SymbolicCheck:
    """The checks behind one verdict. They share one time limit, and raise Runaway when it is spent."""

    def __init__(self) -> None:
        self._seconds_left = LIMIT_SECONDS

    def __call__(self, answer: str, reference: str) -> bool:
        if surely_differ(answer, reference):
            return False
        if self._seconds_left < 0.001:
            raise Runaway
        idle = _pool.idle
        worker = idle.get()
        try:
            equal, seconds = worker.check(answer, reference, self._seconds_left)
        finally:
            idle.put(worker)
        self._seconds_left -= seconds
        return equal


def _stop_workers() -> None:
    for worker in _pool.workers:
        worker.stop()


def _leave_workers_to_parent() -> None:
    global _pool
    for worker in _pool.workers:
        worker.disown()
    _pool = _Pool()


_pool = _Pool()
atexit.register(_stop_workers)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_workers_to_parent)
