"""The rows of a named set, from the hub or from a local copy."""

import json
import os
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from thinkshape.core.errors import Unavailable, UserError
from thinkshape.data.benchmarks import SETS, NamedSet, find_set
from thinkshape.data.files import data_stem, read_rows
from thinkshape.data.hub import read_dataset
from thinkshape.data.rows import Row, normal_name
from thinkshape.progress import note, note_once
from thinkshape.storage import expand_home
from thinkshape.tasks import DEFAULT_TASK

FOLDER_VARIABLE = "THINKSHAPE_DATA"
MOST_NAMED = 5

Folder = str | os.PathLike[str] | None

_SPLIT = re.compile(r"(\w+)(?:\[(\d{0,9}):(\d{0,9})\])?")
_SHARD = re.compile(r"-\d{5}-of-(\d{5})(?:-[0-9a-f]+)?$")
_SPLIT_WORDS = {"train": "train", "test": "test", "validation": "validation|valid|val|dev"}
# Words that do not change what a file holds. Spreadsheets add "Sheet1".
_PLAIN_WORDS = ("data", "set", "split", "first", "sheet", r"\d++k?")
_OWNERS = {
    normal_name(spelling): named
    for named in SETS
    for spelling in (*named.spellings, named.hub_id.replace("/", ""), Path(named.hub_id).name)
}


def named_set(source: str | os.PathLike[str], folder: Folder = None, at: Folder = None) -> NamedSet | None:
    """A file of that name wins. So does a folder with data in it, unless the user has set a data folder.

    `at` is where that file or folder would be, if not in the working folder.
    """
    if not isinstance(source, str) or not (named := find_set(source)) or Path(at or source).is_file():
        return None
    files = (name for _, _, names in os.walk(at or source) for name in names)
    if _chosen(folder) or not any(map(data_stem, files)):
        return named
    # The folder may hold something else, such as the outputs of an evaluation.
    note_once(
        f"Reading the folder {Path(at or source).resolve()} in place of the benchmark {named.name}. "
        "Rename it to get the benchmark."
    )
    return None


def local_copies(source: str, folder: Folder) -> list[Path]:
    """The files of the data folder that this name stands for, in any split."""
    named, local = named_set(source, folder), _chosen(folder)
    if not (named and local):
        return []
    return [path for split in named.splits for path in _copies_of(named, split, expand_home(local))]


def named_rows(
    named: NamedSet, typed: str, split: str | None, folder: Folder, is_part: bool
) -> Iterator[tuple[int, Row]]:
    """Rows with their numbers in the whole split, so that a slice keeps its ids."""
    split, start, stop = _split(named, split)
    if local := _chosen(folder):
        rows = _local_rows(named, split, expand_home(local))
    else:
        rows = _hub_rows(named, typed, split, is_part or stop is not None)
    number = 0
    for number, row in enumerate(islice(rows, stop), 1):
        if number > start:
            _check_columns(named, row)
            yield number, row
    if stop and number < stop:
        note(f"The {split} split of {named.name} ends at row {number:,}, before its slice does at {stop:,}.")
    elif stop is None and split == named.default_split and named.size not in (None, number):
        note(f"This copy of {named.name} has {number:,} problems. The published one has {named.size:,}.")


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


def _hub_rows(named: NamedSet, typed: str, split: str, is_part: bool) -> Iterator[Row]:
    own_copy = (
        f"Or save a copy as {_file_name(named, split)} (or .csv, .parquet), with the columns "
        f"{', '.join(named.columns)}, and give its folder: --data-folder, `data.folder` in a recipe, "
        f"`folder=` in Python, or {FOLDER_VARIABLE}."
    )
    try:
        yield from read_dataset(named.hub_id, named.splits[split], named.config, is_part)
    except UserError as error:
        raise Unavailable(f"{named.name}: {error} {own_copy}", typed) from error


def _check_columns(named: NamedSet, row: Row) -> None:
    """Plain questions and answers are found under any of their usual names."""
    if named.kind == DEFAULT_TASK.name and len(named.columns) == 2:
        return
    if missing := [column for column in named.columns if normal_name(column) not in row.names]:
        raise UserError(
            f"{row.place}: there is no column {missing[0]!r}. "
            f"A copy of {named.name} needs the columns {', '.join(named.columns)}."
        )


def _local_rows(named: NamedSet, split: str, folder: Path) -> Iterator[Row]:
    paths = _copies_of(named, split, folder)
    if not paths:
        raise UserError(
            f"{folder} has no copy of the {split} split of {named.name}. Looked for a file such as "
            f"{_file_name(named, split)} (or .csv, .json, .parquet, gzipped or not), and for a subfolder "
            f"{named.name} laid out like {named.hub_id}.{_passed_over(named, folder)} Add one, or read from "
            "the hub: give no data folder, and leave THINKSHAPE_DATA unset."
        )
    _check_is_one_copy(paths, f"the {split} split of {named.name}")
    if paths[0].is_dir():
        return read_dataset(str(paths[0].resolve()), None, None)
    return chain.from_iterable(map(read_rows, paths))


def _copies_of(named: NamedSet, split: str, folder: Path) -> list[Path]:
    fitting = (path for path, label in _namesakes(named, folder) if _holds_split(named, split, label))
    return [path for path in dict.fromkeys(fitting) if path.is_dir() or data_stem(path.name)]


def _file_name(named: NamedSet, split: str) -> str:
    part = f"_{named.splits[split]}" if len(named.splits) > 1 else ""
    return f"{named.name.replace('-', '_')}{part}.jsonl"


def _passed_over(named: NamedSet, folder: Path) -> str:
    """A sentence on the files that the user may have meant."""
    paths = (path for path, _ in _namesakes(named, folder) if path.suffix.lower() != ".md")
    names = list(dict.fromkeys(str(path.relative_to(folder)) for path in paths))
    listed = ", ".join(names[:MOST_NAMED] + ["..."] * (len(names) > MOST_NAMED))
    return f" Passed over, for another split, word or format in the name: {listed}." if names else ""


def _namesakes(named: NamedSet, folder: Path) -> list[tuple[Path, str]]:
    """All that is named after the set, or lies in a folder that is. That may be `folder` itself."""
    try:
        entries = {folder.resolve().name: folder} | {path.name: path for path in sorted(folder.iterdir())}
        entries[named.hub_id] = folder / named.hub_id
        return [
            (path, label)
            for name, entry in entries.items()
            if _owner(name)[0] is named
            for path, label in _labelled(entry, name)
            if _owner(path.name)[0] in (None, named)
        ]
    except OSError as error:
        raise UserError(
            f"Cannot look for {named.name} in {error.filename}: {error.strerror}. "
            "Give the folder that holds its copy, or give the copy's path in place of the name."
        ) from None


def _labelled(entry: Path, name: str) -> Iterator[tuple[Path, str]]:
    """Each file and each table from `save_to_disk`, with the words that say what it holds."""
    if (entry / "state.json").is_file():
        yield entry, f"{name} {_saved_split(entry / 'state.json')}"
    elif entry.is_dir():
        for inner in sorted(entry.iterdir()):
            if not inner.name.startswith((".", "~")):
                yield from _labelled(inner, f"{name} {inner.name}")
    elif entry.is_file() and not name.startswith((".", "~")):
        yield entry, _SHARD.sub("", data_stem(name) or name)


def _saved_split(state: Path) -> str:
    """The split that a lone table was taken from. One in a folder named for its split needs no other word."""
    if state.parent.name in _SPLIT_WORDS:
        return ""
    try:
        return str(json.loads(state.read_bytes())["_split"] or "")
    except (ValueError, KeyError, TypeError):
        return "unreadable"


def _owner(label: str) -> tuple[NamedSet | None, str]:
    """The set whose name opens the label, and the rest. The longest name wins: math_500 is not math."""
    words = re.findall(r"[^\W_]+", label.casefold())
    for count in range(len(words), 0, -1):
        if named := _OWNERS.get("".join(words[:count])):
            return named, "".join(words[count:])
    return None, ""


def _holds_split(named: NamedSet, split: str, label: str) -> bool:
    """Any other word, as in gsm8k_socratic or ifeval_responses, may mean other data."""
    _, rest = _owner(label)
    # Where the test split has no answers, and the hub's validation split stands in, "test" is another file.
    stands_in = len(named.splits) > 1 and named.splits[split] != split
    wanted = "|".join(_SPLIT_WORDS[word] for word in {named.splits[split], *([] if stands_in else [split])})
    harmless = [*named.spellings, normal_name(named.config), *named.file_words, *_PLAIN_WORDS]
    is_plain = re.fullmatch("(?:{})*".format("|".join([wanted, *harmless])), rest)
    return bool(is_plain) and (split == named.default_split or bool(re.search(wanted, rest)))


def _check_is_one_copy(paths: list[Path], what: str) -> None:
    shards = [_SHARD.search(data_stem(path.name) or "") for path in paths]
    wholes = {
        (path.parent, s.string[: s.start()], int(s[1])) for path, s in zip(paths, shards, strict=True) if s
    }
    if len(paths) > 1 and not (all(shards) and len(wholes) == 1):
        raise UserError(
            f"Several files could be {what}: {', '.join(map(str, paths))}. "
            "Keep one in the folder, or give its path in place of the name."
        )
    for parent, _, count in wholes:
        if count != len(paths):
            raise UserError(f"{parent} has {len(paths)} files of {what}, not {count}. Download it again.")
