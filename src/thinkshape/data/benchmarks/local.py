"""The local copy of a named set: a file that is named after it, or a folder laid out as on the hub."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from thinkshape.core.errors import UserError
from thinkshape.data.benchmarks.catalogue import SETS, NamedSet, squashed
from thinkshape.data.files import data_stem, read_rows
from thinkshape.data.hub import read_dataset
from thinkshape.data.rows import Row

MOST_NAMED = 5

_SHARD = re.compile(r"-\d{5}-of-(\d{5})(?:-[0-9a-f]+)?$")
_SPLIT_WORDS = {"train": "train", "test": "test", "validation": "validation|valid|val|dev"}
# Words that do not change what a file holds. Spreadsheets add "Sheet1".
_PLAIN_WORDS = ("data", "set", "split", "first", "sheet", r"\d++k?")
_OWNERS = {
    spelling: named
    for named in SETS
    for spelling in (
        *named.spellings,
        squashed(named.hub_id.replace("/", "")),
        squashed(Path(named.hub_id).name),
    )
}


def local_rows(named: NamedSet, split: str, folder: Path) -> Iterator[Row]:
    paths = copies_of(named, split, folder)
    if not paths:
        raise UserError(
            f"{folder} has no copy of the {split} split of {named.name}. Looked for a file such as "
            f"{file_name(named, split)} (or .csv, .json, .parquet, gzipped or not), and for a subfolder "
            f"{named.name} laid out like {named.hub_id}.{_passed_over(named, folder)} Add one, or read from "
            "the hub: give no data folder, and leave THINKSHAPE_DATA unset."
        )
    _check_is_one_copy(paths, f"the {split} split of {named.name}")
    if paths[0].is_dir():
        return read_dataset(str(paths[0].resolve()), None, None)
    return chain.from_iterable(map(read_rows, paths))


def copies_of(named: NamedSet, split: str, folder: Path) -> list[Path]:
    found = (
        path
        for path, label in _namesakes(named, folder)
        if (path.is_dir() or data_stem(path.name)) and _holds_split(named, split, label)
    )
    return list(dict.fromkeys(found))


def file_name(named: NamedSet, split: str) -> str:
    return (
        named.name.replace("-", "_") + (f"_{named.splits[split]}" if len(named.splits) > 1 else "") + ".jsonl"
    )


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
    harmless = [*named.spellings, squashed(named.config), *named.file_words, *_PLAIN_WORDS]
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
