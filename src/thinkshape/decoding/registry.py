"""Decodings by name."""

from collections.abc import Mapping
from typing import Any

from thinkshape.core.checking import checked
from thinkshape.core.errors import UserError, did_you_mean
from thinkshape.decoding.base import Decoding
from thinkshape.decoding.interventions import InitialTruncation, RepetitionElimination

_CLASSES: list[type[Decoding]] = [Decoding, InitialTruncation, RepetitionElimination]
DECODINGS = {decoding.name: decoding for decoding in _CLASSES}


def make_decoding(name: str, options: Mapping[str, Any]) -> Decoding:
    if name not in DECODINGS:
        raise UserError(f"There is no decoding {name!r}.{did_you_mean(name, DECODINGS)}")
    return checked(DECODINGS[name], options, f"the decoding {name}")
