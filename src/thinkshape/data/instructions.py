"""Rows in IFEval's columns."""

from typing import Any

from thinkshape.core.grading.instructions import IDS, SETTINGS, without_padding
from thinkshape.data.roles import normal_name
from thinkshape.data.values import as_typed, is_blank, plain, unpacked

KEY = "key"
_SPELLINGS = {normal_name(name): name for name in (IDS, SETTINGS, KEY)}
# What an earlier scoring concluded. It is worked out again, never carried over.
_VERDICTS = ("strict", "loose")


def instruction_meta(meta: dict[str, Any]) -> dict[str, Any] | None:
    """A row's other columns, the same from every format. None if they hold no instructions."""
    found = dict(meta)
    # One of our own records, saved again as CSV.
    if isinstance(text := found.get("meta"), str) and IDS in text and isinstance(unpacked(text), dict):
        found = plain(unpacked(found.pop("meta"))) | found
    found = {_SPELLINGS.get(normal_name(name), name): cell for name, cell in found.items()}
    if is_blank(found.get(IDS)):
        return None
    found[IDS], settings = plain(unpacked(found[IDS])), plain(unpacked(found.pop(SETTINGS, None)))
    if isinstance(settings, list):
        found[SETTINGS] = [without_padding(plain(unpacked(each))) for each in settings]
    elif not is_blank(settings):
        found[SETTINGS] = settings
    return {name: cell for name, cell in found.items() if name not in _VERDICTS}


def key_text(key: Any) -> str:
    """A table with gaps turns the key 1000 into 1000.0."""
    return as_typed(key).strip().removesuffix(".0")
