"""What single data sets need before their rows are read like any others."""

import re
from itertools import zip_longest
from typing import Any

from thinkshape.core import thinking
from thinkshape.core.errors import Rejected
from thinkshape.core.grading.boxes import find_boxes
from thinkshape.data.cells import Cells
from thinkshape.data.roles import normal_name
from thinkshape.data.rows import Row
from thinkshape.data.values import as_typed, unpacked

_WHOLE_NUMBER = re.compile(r"(-?\d{1,12})(?:\.0+)?(?:\^\{?\\circ\}?)?")
_PER_GENERATION = (
    "generations",
    "correctness_math_verify",
    "correctness_llama",
    "is_reasoning_complete",
    "finish_reasons",
)


def whole_answer(row: Row) -> Row:
    """Copies of AIME and AMC write 25 as 025, 25.0 or 25 degrees, and only some have solutions.

    A copy with no answers has them boxed in `solution`.
    """
    cells = {name: cell for name, cell in row.cells.items() if normal_name(name) != "solution"}
    if not Cells(row, {}).has("answer") and (boxes := find_boxes(Cells(row, {}).text("trace"))):
        cells["answer"] = boxes[-1].text
    for name, cell in cells.items():
        if normal_name(name) in ("answer", "id") and (
            whole := _WHOLE_NUMBER.fullmatch(as_typed(cell).strip())
        ):
            cells[name] = str(int(whole[1]))
    return Row(row.place, cells)


def with_generation(row: Row) -> Row:
    """OpenR1-Math's `solution` is a short one by a person, and its `messages` repeat a generation."""
    cells = {name: cell for name, cell in row.cells.items() if name not in ("solution", "messages")}
    lists = [_as_list(cells.pop(name, None)) for name in _PER_GENERATION]
    for text, verified, judged, complete, finish in zip_longest(*lists):
        is_whole = complete is not False and finish != "length"
        if is_whole and (verified or judged) and isinstance(text, str) and thinking.split(text, True).reply:
            return Row(row.place, cells | {"trace": text})
    raise Rejected("no complete generation that is marked correct")


def _as_list(cell: Any) -> list[Any]:
    return values if isinstance(values := unpacked(cell), list) else []
