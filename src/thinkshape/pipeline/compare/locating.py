"""From what the user typed to one file of outputs."""

import re
from pathlib import Path
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.data.files import expand_home
from thinkshape.runs.results import OUTPUTS, ROW_KEYS, read_results


def locate_outputs(typed: str) -> Path:
    """A file, an evaluation's folder, or a run's folder, with `:NAMES` to choose among its results."""
    path, (folder, _, names) = expand_home(typed), typed.rpartition(":")
    if not path.exists() and folder and expand_home(folder).is_dir():
        return _chosen(expand_home(folder), re.findall(r"[^/]+", names))
    if not path.is_dir():
        return path
    return path / OUTPUTS if (path / OUTPUTS).is_file() else _chosen(path, [])


def _chosen(run: Path, names: list[str]) -> Path:
    """What is not named is the first variant's last model, with its first decoding."""
    everything = read_results(run)["results"]
    if not everything:
        raise UserError(f"The run {run} has evaluated nothing yet. Finish it with `thinkshape run`.")
    rows = [row for row in everything if {row[key] for key in ROW_KEYS} >= set(names)]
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
    return run / str(rows[0]["outputs"])


def _listing(rows: list[dict[str, Any]]) -> str:
    return "; ".join(f"{key} {', '.join(dict.fromkeys(row[key] for row in rows))}" for key in ROW_KEYS)
