"""What a spreadsheet does to a cell, or adds to a table, without being asked."""

import re

ERRORS = ("#DIV/0!", "#ERROR!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!")

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# Excel saves 1/2 as 2-Jan, and 1/50 as Jan-50.
_FRACTION_AS_DATE = re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d")
_KEPT_AS_TEXT = re.compile(r'="([^"]*+)"')
_TOTALS = re.compile(r"(?:(?:grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)


def sheet_text(role: str, text: str) -> str:
    """What was typed into the cell. If that is lost, a ValueError says how, and gives the cure."""
    bare = text.strip()
    if bare in ERRORS and role in ("question", "trace", "thinking", "completion"):
        raise ValueError(
            f"the {role} is the spreadsheet error {bare}, as when text that starts with = or - is taken for "
            "a formula. Format the column as text, and enter it again."
        )
    if role == "answer" and _FRACTION_AS_DATE.fullmatch(bare):
        raise ValueError(
            f"the answer is {bare!r}, which is how a spreadsheet saves a fraction that it took for a date. "
            "Format the column as text, and enter it again; write a real date in full, as in 2 January."
        )
    # Exports write ="025" so that a spreadsheet keeps the zero.
    kept = _KEPT_AS_TEXT.fullmatch(bare) if role in ("answer", "id") else None
    return kept[1] if kept else text


def is_totals_label(text: str) -> bool:
    return bool(_TOTALS.fullmatch(text.strip()))
