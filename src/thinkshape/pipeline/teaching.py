"""Work that a teacher does on many items, or that rules do in its place, and what it will cost."""

from collections.abc import Callable, Iterator, Sequence

from thinkshape.backends.caller import Caller
from thinkshape.backends.estimate import Estimate, next_requests
from thinkshape.backends.schedule import Item, Result
from thinkshape.core.errors import Flagged, Rejected, TooLong, at_problem
from thinkshape.core.types import Model, Problem, Request
from thinkshape.progress import progress_bar

TRIES = 2


def or_rejection(problem: Problem, work: Callable[[], Result]) -> Result | Rejected:
    """What is wrong with one problem alone rejects that problem, and the job goes on."""
    with at_problem(problem.id):
        try:
            return work()
        except Rejected as rejection:
            return rejection
        except TooLong as error:
            return Rejected("too long for the teacher", str(error))
        except Flagged as error:
            return Rejected("refused by the server", str(error))


def with_teacher(
    work: Callable[[Item, Model | None], Result], items: Sequence[Item], teacher: Caller | None, label: str
) -> Iterator[tuple[int, Result]]:
    if teacher:
        yield from teacher.each(work, items, label, calls_each=TRIES)
        return
    with progress_bar(label, len(items), "problem") as bar:
        for place, item in enumerate(items):
            yield place, work(item, None)
            bar.update()


def estimate_teaching(
    work: Callable[[Model], object], planned: Callable[[], list[Request]], teacher: Caller
) -> Estimate:
    """`planned` gives the calls that the work makes if no check fails. Saved ones cost nothing."""
    requests = next_requests(work, teacher)
    if requests:
        requests = [request for request in planned() if not teacher.recall(request)] or requests
    return Estimate.of(map(teacher.as_sent, requests), TRIES)
