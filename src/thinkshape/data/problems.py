"""Problems from a file, a hub data set or the built-in generator."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.core.types import Problem, check_kind
from thinkshape.data.cells import Cells
from thinkshape.data.files import EXTENSIONS, expand_home, read_rows
from thinkshape.data.generator import generate_problems
from thinkshape.data.hub import read_dataset
from thinkshape.data.records import Record, model_text, read_record, usual_kind
from thinkshape.data.roles import checked_columns
from thinkshape.data.rows import Row

GENERATED = "generated"
GENERATED_COUNT = 1000
HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
FILE_ENDINGS = (*EXTENSIONS, ".gz", ".txt", ".xls", ".xlsx", ".zip")


def load_problems(
    source: str | os.PathLike[str],
    *,
    split: str | None = None,
    config: str | None = None,
    columns: Mapping[str, str] | None = None,
    kind: str | None = None,
    limit: int | None = None,
    seed: int | None = None,
) -> list[Problem]:
    """Read problems from a file, a hub data set or a folder laid out like one, or from "generated".

    `columns` maps a role, such as "question", to a column's name. `limit` takes the first rows.
    `seed` chooses among generated problems, and the config "diverse" gives them traces that change approach.
    Input that cannot be read in full raises UserError.
    """
    if kind is not None:
        check_kind(kind)
    columns = checked_columns(columns)
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise UserError(f"limit must be a whole number, 1 or more, not {limit!r}.")
    if source == GENERATED:
        if columns:
            raise UserError("Generated problems have no columns. Leave them out.")
        if kind not in (None, "math"):
            raise UserError(f"Generated problems are of kind math, not {kind}. Leave the kind out.")
        return generate_problems(split or "train", limit or GENERATED_COUNT, seed or 0, config)
    if seed is not None:
        raise UserError(f"Only generated problems have a seed. Leave it out for {source}.")
    records = []
    questions: dict[str, str] = {}
    for number, row in enumerate(islice(_rows(source, split, config, columns), limit), 1):
        cells = Cells(row, columns)
        record = _complete_record(cells, number)
        if questions.setdefault(record.id, record.question) != record.question:
            raise cells.error(
                f"an earlier row has the id {record.id!r} and another question. "
                'Make the ids differ, or set columns to {"id": ""} to number the rows.'
            )
        records.append(record)
    usual = usual_kind(records)
    return [record.problem(kind or record.kind or usual) for record in records]


def problem_from_row(
    row: dict[str, Any], place: str, columns: Mapping[str, str] | None, kind: str | None
) -> Problem:
    record = _complete_record(Cells(Row(place, row), checked_columns(columns)), 1)
    return record.problem(kind or record.kind or usual_kind([record]))


def _rows(
    source: str | os.PathLike[str], split: str | None, config: str | None, columns: Mapping[str, str]
) -> Iterator[Row]:
    if not source:
        raise UserError(f'The source of problems is empty. Give a file, a hub id or "{GENERATED}".')
    path = expand_home(source)
    # Unlike Path's, these checks do not raise on a name that is too long or a folder that is locked.
    if os.path.isdir(path):  # noqa: PTH112
        return read_dataset(str(path.resolve()), split, config)
    if os.path.exists(path):  # noqa: PTH110
        if split is not None or config is not None:
            raise UserError(f"{path} is a single file, so it has no split or config. Leave them out.")
        return read_rows(path, columns)
    if isinstance(source, str) and _is_hub_id(source):
        return read_dataset(source, split, config)
    hint = "" if path.suffix else f', or give a hub id (owner/name) or "{GENERATED}"'
    raise UserError(f"There is no file {path}. Check the path{hint}.")


def _is_hub_id(source: str) -> bool:
    is_file_name = source.lower().endswith(FILE_ENDINGS)
    return bool(HUB_ID.fullmatch(source)) and not is_file_name and not Path(source).parent.is_dir()


def _complete_record(cells: Cells, number: int) -> Record:
    spare_trace = None if cells.has("trace") else model_text(cells)
    if spare_trace is None and not cells.has("trace") and isinstance(cells.peek("thinking"), str):
        spare_trace = cells.text("thinking")
    record = read_record(cells, number, spare_trace)
    if not record.question:
        if cells.has("messages") and not cells.has("question"):
            raise cells.error("the messages have no question in a user turn. Add one or remove the row.")
        raise cells.missing("question")
    if not record.answer:
        if record.trace and not cells.has("answer"):
            raise UserError(
                f"{cells.missing('answer')} Or end the solution with '#### answer' or \\boxed{{answer}}."
            )
        raise cells.missing("answer")
    return record
