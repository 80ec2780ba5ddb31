"""A hub id may end in @ and a branch, tag or commit."""

import re
from pathlib import Path

_PINNED = re.compile(r"(\w[\w.-]*/\w[\w.-]*)@([^\s:@]+)", re.ASCII)


def split_revision(name: str) -> tuple[str, str | None]:
    """Any other name stays whole, and so is refused: a folder would ignore its revision, and in KEY@host
    the key would be sent to the hub."""
    found = _PINNED.fullmatch(name)
    if not found or Path(name).is_dir() or Path(found[1]).is_dir():
        return name, None
    return found[1], found[2]
