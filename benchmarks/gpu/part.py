"""A part is a function of a scratch folder and of whether to scale down. It yields its results."""

import os
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

# Whether a check passed, or None for a figure that is only reported, and a sentence.
Results = Iterator[tuple[bool | None, str]]

_MARKS = {True: "ok", False: "FAILED", None: ""}


def run_part(module: str, part: str, folder: Path, small: bool) -> None:
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the libraries print is progress.
    has_failed = False
    for passed, text in getattr(import_module(module), part)(folder, small):
        has_failed |= passed is False
        print(f"{_MARKS[passed]:6}  {part}: {text}", file=out, flush=True)
    sys.exit(has_failed)
