"""Saved model outputs, each with the problem that it answers."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Literal

from thinkshape.core.types import Completion, Problem, check_kind
from thinkshape.data.cells import Cells
from thinkshape.data.files import read_rows
from thinkshape.data.records import Record, model_text, read_record, usual_kind
from thinkshape.data.roles import checked_columns

# What an earlier scoring concluded. It is worked out again, never carried over.
RESULT_KEYS = ("correct", "given", "timed_out", "reward", "terms", "metrics")
CUT_OFF_REASONS = ("length", "max_tokens", "max_output_tokens", "max_new_tokens", "model_length")
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
# Spreadsheets group thousands, and pandas adds .0 in a column with gaps. 1.000 could be either, so it fails.
COUNT = re.compile(r"(\d{1,12}|\d{1,3}(?:[,\s'’]\d{3}){1,3})(?:[.,]00?)?")
SCIENTIFIC = re.compile(r"\d(\.\d{1,16})?[eE]\+?0?\d")
NO_VALUE = ("", "nan", "na", "n/a", "null", "none")


def read_outputs(
    path: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    kind: str | None = None,
    thinking_open: bool | None = None,
) -> Iterator[tuple[Problem, Completion]]:
    """Each output in a file. A question or an answer that the file lacks is "".

    `kind` and `thinking_open` override the columns of those names.
    """
    if kind is not None:
        check_kind(kind)
    named = checked_columns(columns)

    @cache
    def file_kind() -> str:
        return usual_kind(record for record, _ in _outputs(path, named, thinking_open))

    for record, completion in _outputs(path, named, thinking_open):
        yield record.problem(kind or record.kind or file_kind()), completion


def _outputs(
    path: str | os.PathLike[str], columns: Mapping[str, str], thinking_open: bool | None
) -> Iterator[tuple[Record, Completion]]:
    for number, row in enumerate(read_rows(path, columns), 1):
        cells = Cells(row, columns)
        completion = _completion(cells, thinking_open)
        # The completion is no spare trace here: it would supply the answer that it is graded against.
        record = read_record(cells, number)
        meta = {key: value for key, value in record.meta.items() if key not in RESULT_KEYS}
        yield replace(record, meta=meta), completion


def _completion(cells: Cells, thinking_open: bool | None) -> Completion:
    text = model_text(cells)
    if text is None and cells.has("messages"):
        raise cells.error("the messages have no assistant turn. Add one or remove the row.")
    if text is None:
        raise cells.missing("completion")
    tokens, max_tokens = _count(cells, "tokens"), _count(cells, "max_tokens")
    stated_open = _flag(cells, "thinking_open")
    return Completion(
        text,
        tokens=tokens,
        thinking_tokens=_count(cells, "thinking_tokens"),
        prompt_tokens=_count(cells, "prompt_tokens"),
        max_tokens=max_tokens,
        finish_reason=_finish_reason(cells, tokens, max_tokens),
        thinking_open=stated_open if thinking_open is None else thinking_open,
        discarded_tokens=_count(cells, "discarded_tokens") or 0,
    )


def _finish_reason(cells: Cells, tokens: int | None, max_tokens: int | None) -> Literal["stop", "length"]:
    if reason := cells.text("finish_reason").strip().lower():
        return "length" if reason in CUT_OFF_REASONS else "stop"
    return "length" if tokens and max_tokens and tokens >= max_tokens else "stop"


def _count(cells: Cells, role: str) -> int | None:
    if isinstance(cells.peek(role), list):
        return len(cells.take(role))
    text = cells.text(role).strip()
    if text.lower() in NO_VALUE:
        return None
    if count := COUNT.fullmatch(text):
        return int(re.sub(r"\D", "", count[1]))
    if SCIENTIFIC.fullmatch(text) and float(text).is_integer():
        return int(float(text))
    raise cells.error(f"{role} is {text[:40]!r}. Write a whole number, such as 1200, or leave it empty.")


def _flag(cells: Cells, role: str) -> bool:
    text = cells.text(role).strip()
    if text.lower() not in TRUTH:
        raise cells.error(f"{role} is {text[:40]!r}. Write true or false.")
    return TRUTH[text.lower()]
