"""Rows from a hub data set, or from a folder laid out like one, through `datasets`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.data.rows import Row, numbered_rows


def read_dataset(source: str, split: str | None, config: str | None) -> Iterator[Row]:
    import datasets

    table = _load(source, split, config)
    if not len(table):
        raise UserError(f"{source} has no rows in this split. Choose another split.")
    # A class label is stored as a number, but the answer is its name, such as "B".
    labels = {name: kind for name, kind in table.features.items() if isinstance(kind, datasets.ClassLabel)}
    # Arrow, so that pictures and sounds in other columns are not decoded.
    items = (item for batch in table.with_format("arrow").iter(256) for item in batch.to_pylist())
    for row in numbered_rows(items, source):
        for name, label in labels.items():
            index = row.cells[name]
            row.cells[name] = None if index is None or index < 0 else label.int2str(index)
        yield row


def _load(source: str, split: str | None, config: str | None) -> Any:
    import datasets

    is_saved = any((Path(source) / marker).is_file() for marker in ("state.json", "dataset_dict.json"))
    if is_saved and config is not None:
        raise UserError(f"{source} was written by save_to_disk, so it has no configs. Leave out config.")
    try:
        loaded = (
            datasets.load_from_disk(source)
            if is_saved
            else datasets.load_dataset(source, config, split=split)
        )
    except Exception as error:  # `datasets`, the hub client and Arrow share no narrower base.
        raise UserError(_explain(source, error)) from error
    splits = loaded if isinstance(loaded, dict) else {split: loaded}
    if split is None and len(splits) == 1:
        return next(iter(splits.values()))
    if split not in splits:
        fault = "has several splits" if split is None else f"has no split {split!r}"
        raise UserError(f"{source} {fault}. Set split to one of: {', '.join(map(str, splits))}.")
    return splits[split]


def _explain(source: str, error: Exception) -> str:
    said = " ".join(str(error).partition("Example of usage")[0].split()).rstrip(".") or type(error).__name__
    if "gated" in said.lower():
        cure = "Accept its terms on the hub, then log in with `hf auth login` or set HF_TOKEN."
    elif isinstance(error, ValueError) and "config" in said.lower():
        cure = "Set config to one of these."
    elif isinstance(error, ValueError) and "split" in said.lower():
        cure = "Set split to one of these."
    elif Path(source).is_dir():
        cure = "Name one file inside the folder instead."
    elif isinstance(error, FileNotFoundError):
        cure = "No local file has this name either. Check the spelling; a private set needs HF_TOKEN."
    else:
        cure = "Check the id and the network, or download the set and give the path of a file."
    return f"Cannot load the data set {source}: {said}. {cure}"
