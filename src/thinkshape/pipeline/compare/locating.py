"""From what the user typed to one file of outputs."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.data.files import expand_home
from thinkshape.progress import note
from thinkshape.runs.results import OUTPUTS, ROW_KEYS, read_results, row_name

RUN_FILES = ("run.json", "results.json", "results.csv")


def locate_outputs(typed: str) -> Path:
    """A file, an evaluation's folder, or a run's folder, with `:NAMES` to choose among its results."""
    path = expand_home(typed)
    for colon in () if path.exists() else re.finditer(r"(?<=.):", typed):
        if (folder := expand_home(typed[: colon.start()])).is_dir():
            return _chosen(folder, re.findall(r"[^/:]+", typed[colon.end() :]))
    if path.name in RUN_FILES and (path.parent / "stages").is_dir():
        path = path.parent
    if not path.is_dir():
        return path
    return path / OUTPUTS if (path / OUTPUTS).is_file() else _chosen(path, [])


def _chosen(run: Path, names: list[str]) -> Path:
    """What is not named is the first variant's last model, with its first decoding."""
    everything = read_results(run)
    if not everything:
        raise UserError(f"The run {run} has evaluated nothing yet. Finish it with `thinkshape run`.")
    # Counted, so that grpo/grpo reaches a variant that is called as a model is.
    rows = [row for row in everything if Counter(row[key] for key in ROW_KEYS) >= Counter(names)]
    if not rows:
        raise UserError(f"{run} has no result {'/'.join(names)!r}. It has: {_listing(everything)}.")
    for key, place in (("variant", 0), ("model", -1), ("decoding", 0)):
        rows = [row for row in rows if row[key] == rows[place][key]]
    if len(rows) > 1:
        example = "/".join([*names, rows[0]["benchmark"]])
        raise UserError(
            f"{run} has results on {', '.join(row['benchmark'] for row in rows)}. "
            f"Choose one, as in {run}:{example}."
        )
    note(f"From {run}: {row_name(rows[0], everything[0]['variant'])} on {rows[0]['benchmark']}")
    return run / str(rows[0]["outputs"])


def _listing(rows: list[dict[str, Any]]) -> str:
    return "; ".join(f"{key} {', '.join(dict.fromkeys(row[key] for row in rows))}" for key in ROW_KEYS)
