"""The door to local models, which the base install does not have."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from thinkshape.core.errors import UserError

if TYPE_CHECKING:
    from thinkshape.backends.checkpoint import Checkpoint


def open_checkpoint(name: str | Path, precision: str, trust_remote_code: bool) -> "Checkpoint":
    """`name` is a hub id, a model's folder or a run's folder."""
    path = Path(name).expanduser()
    if (path / "run.json").exists():
        path /= "model"
        if not path.is_dir():
            raise UserError(f"The run {name} has trained no model yet. Finish it with `thinkshape run`.")
    for package in ("torch", "transformers", "trl", "peft"):
        if find_spec(package) is None:
            raise UserError(
                f"Running a local model needs {package}, which is not installed. "
                'In the thinkshape folder, run: pip install ".[train]"'
            )
    from thinkshape.backends.checkpoint import Checkpoint

    return Checkpoint(path if path.is_dir() else name, precision, trust_remote_code)
