"""What a file, or the model behind a saved output, is called."""

from pathlib import Path

from thinkshape.core.types import Problem
from thinkshape.data.roles import normal_name

MODEL_COLUMNS = ("model", "modelname")


def short_name(file: Path) -> str:
    return Path(file.stem if file.suffix.lower() == ".gz" else file.name).stem


def model_of(problem: Problem) -> str:
    """Empty if the row names none."""
    cells = (cell for key, cell in problem.meta.items() if normal_name(key) in MODEL_COLUMNS)
    return next(filter(None, (str(cell).strip() for cell in cells if cell is not None)), "")
