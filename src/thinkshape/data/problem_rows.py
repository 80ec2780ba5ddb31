"""Rows read as problems, each with a question and something to grade against."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from thinkshape.core.errors import Rejected, UserError
from thinkshape.core.types import Problem
from thinkshape.data.benchmarks import NamedSet
from thinkshape.data.cells import Cells
from thinkshape.data.layouts import layout_of
from thinkshape.data.records import Record, model_text, read_record, usual_kind
from thinkshape.data.roles import checked_columns
from thinkshape.data.rows import Row


def problem_records(
    rows: Iterator[tuple[int, Row]],
    named: NamedSet | None,
    columns: Mapping[str, str],
    kind: str | None,
    seed: int | None,
    left_out: Counter[str],
) -> Iterator[Record]:
    # A user who says where the answer is, or that it is no choice, has another reading in mind.
    has_layout = kind in (None, "choice") and columns.keys().isdisjoint(("question", "answer", "choices"))
    questions: dict[str, str] = {}
    for number, row in rows:
        if has_layout and (layout := layout_of(row)):
            row = layout.shuffled(row, seed or 0)
        elif seed is not None and not named:
            raise UserError(
                f"{row.place}: only generated problems and benchmarks have a seed. Leave it out here."
            )
        try:
            cells = Cells(named.prepare(row) if named and named.prepare else row, columns)
            record = _complete_record(cells, number, kind, may_reject=bool(named and not named.size))
        except Rejected as rejection:
            left_out[rejection.reason] += 1
            continue
        if questions.setdefault(record.id, record.question) != record.question:
            raise cells.error(
                f"an earlier row has the id {record.id!r} and another question. "
                'Make the ids differ, or set columns to {"id": ""} to number the rows.'
            )
        yield record


def problem_from_row(
    row: dict[str, Any], place: str, columns: Mapping[str, str] | None, kind: str | None
) -> Problem:
    record = _complete_record(Cells(Row(place, row), checked_columns(columns)), 1, kind)
    return record.problem(kind or record.kind or usual_kind([record]))


def _complete_record(cells: Cells, number: int, kind: str | None, may_reject: bool = False) -> Record:
    spare_trace = None if cells.has("trace") else model_text(cells)
    if spare_trace is None and not cells.has("trace") and isinstance(cells.peek("thinking"), str):
        spare_trace = cells.text("thinking")
    record = read_record(cells, number, spare_trace)
    if may_reject and cells.has("question") and (cells.has("answer") or cells.has("trace")):
        for part, text in (("question", record.question), ("answer", record.answer)):
            if not text:
                raise Rejected(f"no {part}")
    if not record.question:
        if cells.has("messages") and not cells.has("question"):
            raise cells.error("the messages have no question in a user turn. Add one or remove the row.")
        raise cells.missing("question")
    if not record.answer and (kind or record.kind) != "ifeval":
        if record.trace and not cells.has("answer"):
            raise UserError(
                f"{cells.missing('answer')} Or end the solution with '#### answer' or \\boxed{{answer}}."
            )
        raise cells.missing("answer")
    return record
