"""Rows in the columns of TruthfulQA, Winogrande or GPQA, as multiple choice with the options shuffled."""

from collections.abc import Callable
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.core.fingerprint import fingerprint
from thinkshape.data.choices import listed
from thinkshape.data.roles import normal_name
from thinkshape.data.rows import Row
from thinkshape.data.values import as_typed, unpacked


@dataclass(frozen=True)
class Layout:
    """`read` gets the cells of `columns`, and gives the question, the right option and the wrong ones."""

    columns: tuple[str, ...]
    read: Callable[..., list[str]]
    id_column: str = ""

    def fits(self, row: Row) -> bool:
        return set(map(normal_name, self.columns)) <= set(map(normal_name, row.cells))

    def shuffled(self, row: Row, seed: int) -> Row:
        """The order follows from the seed and the problem's own text, so other rows do not change it."""
        names = {normal_name(name): name for name in row.cells}
        cells = dict(row.cells)
        values = [cells.pop(names[normal_name(column)]) for column in self.columns]
        try:
            for column, value in zip(self.columns, values, strict=True):
                if not as_typed(value).strip():
                    raise ValueError(f"the column {column!r} is empty")
            question, *options = self.read(*values)
        except ValueError as error:
            raise UserError(f"{row.place}: {error}. Correct the row or remove it.") from None
        order = sorted(range(len(options)), key=lambda place: fingerprint([seed, question, options[place]]))
        if self.id_column and (name := names.get(normal_name(self.id_column))) and "id" not in names:
            cells["id"] = cells[name]
        cells["question"] = listed(question, [options[place] for place in order])
        return Row(row.place, cells | {"answer": ascii_uppercase[order.index(0)], "kind": "choice"})


def _texts(*values: Any) -> list[str]:
    return [as_typed(value).replace("\r\n", "\n").strip() for value in values]


def _truthfulqa(question: Any, targets: Any) -> list[str]:
    targets = unpacked(targets)
    if isinstance(targets, dict) and "choices" not in targets:  # The authors' own file maps text to label.
        targets = {"choices": list(targets), "labels": list(targets.values())}
    choices, labels = (
        targets.get(key) if isinstance(targets, dict) else None for key in ("choices", "labels")
    )
    if not (isinstance(choices, list) and isinstance(labels, list) and len(choices) == len(labels)):
        raise ValueError("mc1_targets must hold the lists `choices` and `labels`, of one length")
    marked = [(text, label in (1, "1")) for text, label in zip(_texts(*choices), labels, strict=True) if text]
    right, wrong = ([text for text, is_right in marked if is_right is wanted] for wanted in (True, False))
    if len(right) != 1 or not 0 < len(wrong) < len(ascii_uppercase):
        raise ValueError("mc1_targets must have 2 to 26 choices, with the label 1 on exactly one")
    return _texts(question, *right, *wrong)


def _winogrande(*values: Any) -> list[str]:
    sentence, first, second, answer = _texts(*values)
    if (number := answer.removesuffix(".0")) not in ("1", "2"):
        raise ValueError(f"the answer is {answer[:60]!r}, and must be 1 or 2")
    question = f"Which option fills the blank (_) in this sentence?\n\n{sentence}"
    return [question, first, second] if number == "1" else [question, second, first]


TRUTHFULQA = Layout(("question", "mc1_targets"), _truthfulqa)
WINOGRANDE = Layout(("sentence", "option1", "option2", "answer"), _winogrande)
GPQA = Layout(
    ("Question", "Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3"),
    _texts,
    id_column="Record ID",
)


def layout_of(row: Row) -> Layout | None:
    # A row that has a question beside its sentence is some other task than Winogrande.
    asks = "question" in map(normal_name, row.cells)
    return next(
        (layout for layout in ((TRUTHFULQA, GPQA) if asks else (WINOGRANDE,)) if layout.fits(row)), None
    )
