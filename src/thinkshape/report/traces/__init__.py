"""The outputs in the trace browser: as many whole problems as fit, packed in chunks that open on demand."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from thinkshape.pipeline.compare.causes import CAUSES
from thinkshape.report.packing import pack
from thinkshape.report.saved import record_at
from thinkshape.report.subject import Subject
from thinkshape.report.traces.listing import Listed, by_interest, list_problems
from thinkshape.report.traces.outputs import Outputs, listed, shown
from thinkshape.report.traces.pieces import Typesetter

CHUNK_CHARACTERS = 300_000
# Search unpacks everything, and loops pack so well that bytes alone would not bound it.
MOST_CHARACTERS = 80_000_000
MOST_PROBLEMS = 20_000


@dataclass
class Traces:
    """`outputs` and `kept` count outputs. `left_out` counts problems, by what makes them interesting."""

    blobs: dict[str, str] = field(default_factory=dict)
    outputs: int = 0
    kept: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    shortened: int = 0
    has_graphs: bool = False


def collect_traces(subject: Subject, room: int) -> Traces:
    problems = by_interest(list_problems(subject))
    traces = Traces(outputs=sum(problem.size for problem in problems))
    index: list[tuple[Listed, dict[str, Any]]] = []
    for number, chunk in enumerate(_chunks(subject, problems[:MOST_PROBLEMS])):
        typesetter = Typesetter()
        texts = [
            shown(outputs, subject.benchmarks[each.benchmark].rows, typesetter) for each, outputs in chunk
        ]
        lines = [
            listed(outputs) | {"sample": each.sample, "chunk": number, "slot": slot}
            for slot, (each, outputs) in enumerate(chunk)
        ]
        blobs = {f"text-{number}": pack(texts), f"math-{number}": pack(typesetter.math)}
        if (room := room - sum(map(len, blobs.values())) - len(pack(lines))) < 0:
            break
        traces.blobs |= blobs
        traces.shortened += typesetter.shortened
        traces.has_graphs |= typesetter.has_graphs
        index += zip((problem for problem, _ in chunk), lines, strict=True)
    traces.kept = sum(problem.size for problem, _ in index)
    traces.left_out.update(problem.interest for problem in problems[len(index) :])
    index.sort(key=lambda entry: entry[0].order)
    benchmarks = [
        {"names": [row["name"] for row in each.rows], "before": each.before, "after": each.after}
        | {"lines": [line for problem, line in index if problem.benchmark == place]}
        for place, each in enumerate(subject.benchmarks)
    ]
    traces.blobs["index"] = pack({"causes": CAUSES, "benchmarks": benchmarks})
    return traces


def _chunks(subject: Subject, problems: list[Listed]) -> Iterator[list[tuple[Listed, Outputs]]]:
    chunk, size, total = [], 0, 0
    for problem in problems:
        rows = subject.benchmarks[problem.benchmark].rows
        outputs = [
            None if place is None else record_at(subject.folder / row["outputs"], place)
            for row, place in zip(rows, problem.places, strict=True)
        ]
        chunk.append((problem, outputs))
        size += sum(len(record["completion"] or "") + len(record["question"]) for record in outputs if record)
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size, total = [], 0, total + size
            if total >= MOST_CHARACTERS:
                return
    if chunk:
        yield chunk
