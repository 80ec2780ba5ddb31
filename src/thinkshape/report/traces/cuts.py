"""Where an intervention cut an output. Records hold only how much was cut, so the place is worked out."""

import re

from thinkshape.core import thinking
from thinkshape.core.loops import loop_start
from thinkshape.decoding.interventions import InitialTruncation, RepetitionElimination
from thinkshape.report.saved import Record
from thinkshape.report.traces.prose import Piece

_BEFORE_THINKING = re.compile(rf"\s*(?:{thinking.OPEN}\s*)?")


def cut_place(decoding: str, record: Record, uncut: Record | None) -> int | None:
    """`uncut` is the same model's output with no intervention, which is the generation that was cut."""
    text = record["completion"]
    if not record.get("discarded_tokens"):
        return None
    if decoding.startswith(InitialTruncation.name) and (opening := _BEFORE_THINKING.match(text)):
        return opening.end()
    if (
        decoding.startswith(RepetitionElimination.name)
        and uncut
        and (start := loop_start(uncut["completion"]))
    ):
        kept = uncut["completion"][:start].rstrip(" ")
        return len(kept) if text.startswith(kept) else None
    return None


def with_cut(pieces: list[Piece], place: int) -> list[Piece]:
    """The mark goes into plain text, or else in front of the graph, tag or formula that was cut."""
    mark: Piece = ["cut", "", [], ""]
    for number, piece in enumerate(pieces):
        if place >= (length := _length(piece)):
            place -= length
            continue
        parts: list[Piece] = [mark, piece]
        if isinstance(piece, str):
            parts = [piece[:place], mark, piece[place:]]
        elif piece[0] in ("thinking", "reply"):
            parts = [[*piece[:2], with_cut(piece[2], max(place - len(piece[1]), 0)), *piece[3:]]]
        return [*pieces[:number], *parts, *pieces[number + 1 :]]
    return [*pieces, mark]


def _length(piece: Piece) -> int:
    if isinstance(piece, str):
        return len(piece)
    return int(piece[4]) if piece[0] == "gap" else len(piece[1] + piece[3]) + sum(map(_length, piece[2]))
