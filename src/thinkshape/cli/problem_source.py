"""The problems after `--on`, as `eval` and `score` take them."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from thinkshape.cli.options import check_output
from thinkshape.core.errors import UserError
from thinkshape.data.benchmarks import local_copies, named_set, suggest_set
from thinkshape.runs.recipe import Source

DataSeed = Annotated[
    int | None, Option(min=0, max=2**32 - 1, help="The seed that shuffles choices, or generates problems.")
]


def source_beside(out: Path | None, on: str, data_folder: Path | None, **options: Any) -> Source:
    """Refuses an `out` that would replace the problems."""
    if data_folder and not named_set(on, data_folder):
        raise UserError(f"--data-folder goes with a benchmark's name, which {on!r} is not.{suggest_set(on)}")
    check_output(out, on)
    for path in local_copies(on, data_folder):
        check_output(out, path)
    return Source(source=on, folder=str(data_folder) if data_folder else None, **options)
