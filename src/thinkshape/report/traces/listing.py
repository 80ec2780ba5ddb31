"""Which outputs answer the same problem, and which problems are the most worth keeping. Holds no text."""

from collections import Counter
from dataclasses import dataclass

from thinkshape.core.fingerprint import problem_key
from thinkshape.report.saved import placed_records
from thinkshape.report.subject import Benchmark, Subject

FLIPPED, WRONG, OTHER = "flipped", "wrong", "other"
# So many of each interest come first, so that no filter is left with nothing.
ALWAYS_KEPT = 20


@dataclass(slots=True)
class Listed:
    """One sample of a problem. `places` and `verdicts` have an item for each of the benchmark's rows."""

    benchmark: int
    order: int
    sample: int
    places: list[int | None]
    verdicts: list[bool | None]
    interest: str = OTHER

    @property
    def size(self) -> int:
        return len(self.places) - self.places.count(None)


def list_problems(subject: Subject) -> list[Listed]:
    return [
        problem
        for place, benchmark in enumerate(subject.benchmarks)
        for problem in _on_benchmark(subject, benchmark, place)
    ]


def by_interest(problems: list[Listed]) -> list[Listed]:
    """Flipped problems, then wrong ones, then the rest. The benchmarks take turns."""
    seen: Counter[tuple[int, str]] = Counter()
    ranks = []
    for problem in problems:
        seen[problem.benchmark, problem.interest] += 1
        turn = seen[problem.benchmark, problem.interest]
        rank = (FLIPPED, WRONG, OTHER).index(problem.interest)
        ranks.append((-1, turn, rank) if turn <= ALWAYS_KEPT else (rank, turn, rank))
    return [problem for _, problem in sorted(zip(ranks, problems, strict=True), key=lambda pair: pair[0])]


def _on_benchmark(subject: Subject, benchmark: Benchmark, number: int) -> list[Listed]:
    problems: dict[tuple[bytes, int], Listed] = {}
    width = len(benchmark.rows)
    for column, row in enumerate(benchmark.rows):
        samples: Counter[bytes] = Counter()
        for place, record in placed_records(subject.folder / row["outputs"]):
            key = problem_key(record["question"], record["answer"], record["id"])
            key = subject.aliases.get(key, key) if column else key
            samples[key] += 1
            if (sample := (key, samples[key])) not in problems:
                problems[sample] = Listed(number, len(problems), samples[key], [None] * width, [None] * width)
            problems[sample].places[column], problems[sample].verdicts[column] = place, record["correct"]
        if missing := row["n"] - samples.total():
            subject.notices.append(f"{missing:,} saved output(s) of {row['name']} are missing or unreadable.")
    for problem in problems.values():
        if {problem.verdicts[benchmark.before], problem.verdicts[benchmark.after]} == {True, False}:
            problem.interest = FLIPPED
        elif False in problem.verdicts:
            problem.interest = WRONG
    return list(problems.values())
