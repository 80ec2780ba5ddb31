"""The rows of a named set, from wherever the user has it."""

import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from thinkshape.core.errors import Unavailable, UserError
from thinkshape.data.benchmarks.catalogue import NamedSet, find_set
from thinkshape.data.benchmarks.local import copies_of, file_name, local_rows
from thinkshape.data.files import data_stem, expand_home
from thinkshape.data.hub import read_dataset
from thinkshape.data.roles import normal_name
from thinkshape.data.rows import Row
from thinkshape.progress import note

FOLDER_VARIABLE = "THINKSHAPE_DATA"

_SPLIT = re.compile(r"(\w+)(?:\[(\d{0,9}):(\d{0,9})\])?")

Folder = str | os.PathLike[str] | None


def named_set(source: str | os.PathLike[str], folder: Folder = None, at: Folder = None) -> NamedSet | None:
    """A file of that name wins. So does a folder with data in it, unless the user has set a data folder.

    `at` is where that file or folder would be, if not in the working folder.
    """
    if not isinstance(source, str) or not (named := find_set(source)) or Path(at or source).is_file():
        return None
    files = (name for _, _, names in os.walk(at or source) for name in names)
    if _chosen(folder) or not any(map(data_stem, files)):
        return named
    _note_stand_in(Path(at or source).resolve(), named.name)
    return None


def local_copies(source: str, folder: Folder) -> list[Path]:
    """The files of the data folder that this name stands for, in any split."""
    named, local = named_set(source, folder), _chosen(folder)
    if not (named and local):
        return []
    return [path for split in named.splits for path in copies_of(named, split, expand_home(local))]


def named_rows(named: NamedSet, typed: str, split: str | None, folder: Folder) -> Iterator[tuple[int, Row]]:
    """Rows with their numbers in the whole split, so that a slice keeps its ids."""
    split, start, stop = _split(named, split)
    if local := _chosen(folder):
        rows = local_rows(named, split, expand_home(local))
    else:
        rows = _hub_rows(named, typed, split)
    number = 0
    for number, row in enumerate(islice(rows, stop), 1):
        if number > start:
            _check_columns(named, row)
            yield number, row
    if stop and number < stop:
        note(f"The {split} split of {named.name} ends at row {number:,}, before its slice does at {stop:,}.")
    elif stop is None and split == named.default_split and named.size not in (None, number):
        note(f"This copy of {named.name} has {number:,} problems. The published one has {named.size:,}.")


@cache
def _note_stand_in(folder: Path, name: str) -> None:
    """The folder may hold something else, such as the outputs of an evaluation."""
    note(f"Reading the folder {folder} in place of the benchmark {name}. Rename it to get the benchmark.")


def _chosen(folder: Folder) -> Folder:
    return folder or os.environ.get(FOLDER_VARIABLE)


def _split(named: NamedSet, split: str | None) -> tuple[str, int, int | None]:
    found = _SPLIT.fullmatch((split or named.default_split).replace(" ", "").lower())
    ours = {on_hub: name for name, on_hub in named.splits.items()} | {name: name for name in named.splits}
    if not found or found[1] not in ours:
        raise UserError(
            f"{named.name} has no split {split!r}. Set split to one of: {', '.join(named.splits)}, "
            f"or to a slice such as {named.default_split}[:200]."
        )
    return ours[found[1]], int(found[2] or 0), int(found[3]) if found[3] else None


def _hub_rows(named: NamedSet, typed: str, split: str) -> Iterator[Row]:
    own_copy = (
        f"Or save a copy as {file_name(named, split)} (or .csv, .parquet), with the columns "
        f"{', '.join(named.columns)}, and give its folder: --data-folder, `data.folder` in a recipe, "
        f"`folder=` in Python, or {FOLDER_VARIABLE}."
    )
    try:
        yield from read_dataset(named.hub_id, named.splits[split], named.config)
    except UserError as error:
        raise Unavailable(f"{named.name}: {error} {own_copy}", typed) from error


def _check_columns(named: NamedSet, row: Row) -> None:
    """Plain questions and answers are found under any of their usual names."""
    if named.kind == "math" and len(named.columns) == 2:
        return
    present = set(map(normal_name, row.cells))
    missing = [column for column in named.columns if normal_name(column) not in present]
    if missing:
        raise UserError(
            f"{row.place}: there is no column {missing[0]!r}. "
            f"A copy of {named.name} needs the columns {', '.join(named.columns)}."
        )
