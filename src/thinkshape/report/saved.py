"""Reading saved records, which an interruption may have torn or left unwritten."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def read_object(path: Path) -> Record:
    """Empty if the file is missing or torn."""
    with suppress(OSError):
        return _parse(path.read_bytes()) or {}
    return {}


def placed_records(path: Path) -> Iterator[tuple[int, Record]]:
    """Each whole line of a JSONL file, with the place at which `record_at` finds it again."""
    if not path.is_file():
        return
    with path.open("rb") as lines:
        place = 0
        for line in lines:
            if record := _parse(line):
                yield place, record
            place += len(line)


def records(path: Path) -> Iterator[Record]:
    return (record for _, record in placed_records(path))


def record_at(path: Path, place: int) -> Record:
    with path.open("rb") as lines:
        lines.seek(place)
        return _parse(lines.readline()) or {}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def numbers(values: Any) -> dict[str, float]:
    pairs = values.items() if isinstance(values, Mapping) else ()
    return {name: value for name, value in pairs if is_number(value)}


def _parse(text: bytes) -> Record | None:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return None
