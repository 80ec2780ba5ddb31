"""Rows from CSV and TSV, as spreadsheets save them and as people type them."""

import csv
from collections.abc import Iterator, Set
from itertools import chain, islice
from typing import TextIO

from thinkshape.core.errors import UserError
from thinkshape.data.roles import normal_name
from thinkshape.data.rows import MAX_ROW_CHARACTERS, Row, bounded_lines, too_long

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 30
HEADER_SEARCH_CHARACTERS = 100_000

Line = tuple[int, str]


def read_csv(text: TextIO, name: str, known: Set[str]) -> Iterator[Row]:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = bounded_lines(text, name)
    top = list(islice(lines, HEADER_SEARCH_LINES))
    start, delimiter = _find_header([line for _, line in top], known)
    records = _records(chain(top[start:], lines), name, delimiter)
    _, header = next(records, ("", []))
    header = _without_blank_end([cell.strip() for cell in header])
    for number, line in top[:start]:
        if 1 < len(header) == _filled(_cells(line, delimiter)):
            raise UserError(
                f"{name}, line {number}: this looks like a row, but the header is below it, on line "
                f"{start + 1}. Move the header to the top, or remove the line if it is a title."
            )
    for place, cells in records:
        is_empty = not _filled(cells) and not (len(header) == 1 and cells == [""])
        is_header_again = len(header) > 1 and [cell.strip("\ufeff ") for cell in cells] == header
        if not is_empty and not is_header_again:
            yield _row(place, header, cells, delimiter)


def _find_header(lines: list[str], known: Set[str]) -> tuple[int, str]:
    """The first line with two known names, else one, else the first with several cells; and its delimiter."""

    def likeness(candidate: tuple[int, str]) -> tuple[int, bool, bool, int, int, int]:
        index, delimiter = candidate
        cells = _cells(lines[index], delimiter)
        names = len(known & set(map(normal_name, cells)))
        several = _filled(cells) > 1 and not names
        return min(names, 2), several, bool(_filled(cells)), -index, names, len(cells)

    candidates = [(index, delimiter) for index in range(len(lines)) for delimiter in DELIMITERS]
    return max(candidates, key=likeness, default=(0, ","))


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:HEADER_SEARCH_CHARACTERS]], delimiter=delimiter, skipinitialspace=True))


def _records(lines: Iterator[Line], name: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Each record, with the line it starts on. A quoted cell may run over many lines."""
    place, size = name, 0

    def measured() -> Iterator[str]:
        nonlocal place, size
        for number, line in lines:
            if not size:
                place = f"{name}, line {number}"
            size += len(line)
            if size > MAX_ROW_CHARACTERS:
                raise too_long(place)
            yield line

    try:
        for cells in csv.reader(measured(), delimiter=delimiter, skipinitialspace=True, strict=True):
            size = 0
            yield place, cells
    except csv.Error as error:
        raise UserError(
            f"{place}: a quote is not closed, or text follows a closing quote ({error}). "
            'Put the whole cell in quotes, and write each quote inside it as "".'
        ) from None


def _row(place: str, header: list[str], cells: list[str], delimiter: str) -> Row:
    if len(cells) < len(header) or _filled(cells[len(header) :]):
        raise UserError(
            f"{place}: the header has {len(header)} columns but this row has {len(cells)}. Give every row "
            f"a cell for each column, and put quotes around cells that hold {delimiter!r} or a line break."
        )
    values: dict[str, str] = {}
    for position, (column, cell) in enumerate(zip(header, cells, strict=False), 1):
        if (column or cell) and values.setdefault(column or f"column {position}", cell) != cell:
            raise UserError(f"{place}: two columns are named {column!r}, and they differ. Rename one.")
    return Row(place, values)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _without_blank_end(cells: list[str]) -> list[str]:
    return cells[: max((position for position, cell in enumerate(cells, 1) if cell), default=0)]
