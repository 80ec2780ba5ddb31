"""The verdict that an earlier grader left in a row."""

import re
from collections.abc import Mapping

from thinkshape.core.errors import UserError
from thinkshape.data.cells import Cells
from thinkshape.data.roles import normal_name
from thinkshape.data.rows import Row
from thinkshape.data.values import as_typed

VERDICT = "correct"
USUAL_COLUMNS = ("correct", "iscorrect")
RIGHT = re.compile(r"true|yes|y|correct|right|pass(ed)?|1([.,]0+)?")
WRONG = re.compile(r"false|no|n|incorrect|wrong|fail(ed)?|0([.,]0+)?")


def saved_verdict(row: Row, columns: Mapping[str, str], is_needed: bool) -> bool | None:
    """A column that is not needed may mean something else, such as the right option."""
    usual = (name for name in row.cells if normal_name(name) in USUAL_COLUMNS)
    if not (name := columns[VERDICT] if VERDICT in columns else next(usual, "")):
        return None
    text = as_typed(Cells(row, {VERDICT: name}).peek(VERDICT)).strip()
    if RIGHT.fullmatch(text.lower()) or WRONG.fullmatch(text.lower()):
        return bool(RIGHT.fullmatch(text.lower()))
    if is_needed and text:
        raise UserError(
            f"{row.place}: the verdict (column {name!r}) is {text[:40]!r}. Write true or false, or name "
            "another column with --column correct=NAME."
        )
    return None
