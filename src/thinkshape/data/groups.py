"""Each problem's group, from the column that `--by` names."""

from dataclasses import replace

from thinkshape.core.errors import UserError
from thinkshape.core.groups import group_name
from thinkshape.data.cells import Cells, as_typed, first, listing, unpacked
from thinkshape.data.rows import Row, normal_name
from thinkshape.tasks import Problem


class Grouping:
    """Any one row may lack the column, so `check` is called after the last."""

    def __init__(self, by: str | None = None) -> None:
        self._by = by
        self._is_found = by is None
        self._columns: dict[str, None] = {}

    def grouped(self, problem: Problem, cells: Cells | None = None) -> Problem:
        if self._by is None:
            return problem
        # Our own records, API logs and generated problems keep their other columns in `meta`.
        own = {"kind": problem.kind} | ({"group": problem.group} if problem.group else {})
        kept = Cells(Row(problem.id, own | dict(problem.meta)), {})
        cells = cells or kept
        places = (kept,) if normal_name(self._by) == "kind" else (cells, kept)
        request = next(iter(cells.row.roles.get("sent", ())), "").removesuffix("messages")  # In an API log.
        names = dict.fromkeys((self._by, request + self._by))
        found = next(filter(None, (each.lookup(name) for name in names for each in places)), {})
        self._is_found |= bool(found)
        if not self._is_found:
            self._columns |= dict.fromkeys(name for each in (cells, kept) for name in _paths(each))
        value = unpacked(first(found))
        if isinstance(value, dict) and value:
            inner = listing([f"{self._by}.{key}" for key in value])
            raise cells.error(f"{self._by!r} holds an object, so it names no group. {inner} Give --by one.")
        if isinstance(value, list | dict):
            value = ", ".join(sorted(group_name(as_typed(item)) for item in value))
        return replace(problem, group=group_name(as_typed(value)))

    def check(self, source: object) -> None:
        if not self._is_found:
            raise UserError(
                f"{source} has no column {self._by!r} to group by. {listing(list(self._columns))} "
                "Give --by one of them."
            )


def _paths(cells: Cells) -> list[str]:
    return [
        path
        for name, cell in cells.row.cells.items()
        if name != "meta"
        for path in ([f"{name}.{key}" for key in cell] if isinstance(cell, dict) else [name])
    ]
