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

# Not 3.159 or 3.16E+03: a spreadsheet may have grouped the digits of the one, and rounded the other.
_WHOLE_NUMBER = re.compile(r"(-?\d{1,12}|-?[1-9]\d{0,2}[,\s]\d{3})(?:[.,]00?)?(?:\^\{?\\circ\}?|°)?")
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
    found = Cells(row, {})
    cells = {name: cell for name, cell in row.cells.items() if normal_name(name) != "solution"}
    if not found.has("answer") and (boxes := find_boxes(found.text("trace"))):
        cells["answer"] = boxes[-1].text
    for name, cell in cells.items():
        role, text = normal_name(name), as_typed(cell).strip()
        if role in ("answer", "id") and (whole := _WHOLE_NUMBER.fullmatch(text.replace("−", "-"))):
            cells[name] = str(int(re.sub(r"[,\s]", "", whole[1])))
        elif role == "answer" and text:
            raise found.error(
                f"the answer is {text[:60]!r}, but every answer of this benchmark is a whole number. "
                "Write it in plain digits, or give the file's path in place of the name."
            )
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
