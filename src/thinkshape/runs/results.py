"""`results.json`, as those who read a run see it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.decoding.base import Decoding
from thinkshape.runs.store import Store

OUTPUTS = "outputs.jsonl"
MAIN_VARIANT = "default"
ROW_KEYS = ("variant", "model", "benchmark", "decoding")

Result = Mapping[str, Any]


def read_results(run: Path) -> list[dict[str, Any]]:
    if not (run / "run.json").is_file():
        raise UserError(f"{run} is a folder, but not a run's. Give a run's folder or a file of outputs.")
    Store(run).check()
    try:
        return list(json.loads((run / "results.json").read_text(encoding="utf-8"))["results"])
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"Cannot read the results in {run / 'results.json'}: {error}. `thinkshape run` rewrites it."
        ) from None


def row_name(row: Result, main_variant: str) -> str:
    """Such as "sft", "base with no-thinking" or "grpo of no-diversity"."""
    name = str(row["model"])
    if row["variant"] != main_variant:
        name += f" of {row['variant']}"
    return name if row["decoding"] == Decoding.name else f"{name} with {row['decoding']}"


def distinct_rows(rows: Sequence[Result]) -> list[Result]:
    """Each evaluation once, but for a variant's last model, so that every variant is seen."""
    last_models = {row["variant"]: row["model"] for row in rows}
    seen, distinct = set(), []
    for row in rows:
        if row["outputs"] not in seen or row["model"] == last_models[row["variant"]] != "base":
            distinct.append(row)
        seen.add(row["outputs"])
    return distinct
