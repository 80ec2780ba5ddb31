"""The tables of results, and the points of the charts that are drawn from them."""

import json
from collections.abc import Mapping
from typing import Any

from thinkshape.pipeline.tables import name_columns, result_cells
from thinkshape.report.sections.recipe import without_secrets
from thinkshape.report.subject import Benchmark, Subject, generated_tokens
from thinkshape.runs.results import Result
from thinkshape.runs.variants import CONTROL, dotted

_CHARTED = ("name", "accuracy", "accuracy_interval", "n", "overflows", "tokens_estimated")
_TOKENS = ("thinking_tokens", "reply_tokens", "discarded_tokens")


def result_table(benchmark: Benchmark) -> list[dict[str, Any]]:
    names = name_columns(benchmark.rows)
    return [
        {
            "name": row["name"],
            "role": _role(benchmark, place),
            "cells": {header: cell for header, cell in cells.items() if header not in names},
        }
        for place, (row, cells) in enumerate(zip(benchmark.rows, result_cells(benchmark.rows), strict=True))
    ]


def chart_points(benchmark: Benchmark) -> list[dict[str, Any]]:
    return [
        {key: row[key] for key in (*_CHARTED, *_TOKENS)}
        | {"tokens": generated_tokens(row), "role": _role(benchmark, place)}
        for place, row in enumerate(benchmark.rows)
    ]


def ablation_table(subject: Subject) -> list[dict[str, Any]]:
    """Each variant's last model on every benchmark, beside the base model. Empty with only one variant."""
    last: dict[tuple[str, str], Result] = {}
    for row in subject.rows:
        # A model's first decoding is the usual one.
        if row["model"] != last.get(key := (row["variant"], row["benchmark"]), {}).get("model"):
            last[key] = row
    variants = list(dict.fromkeys(variant for variant, _ in last))
    if len(variants) < 2:
        return []
    changes = subject.recipe.get("variants") or {}
    base = [each.rows[each.before] for each in subject.benchmarks]
    table = [{"name": base[0]["name"], "changes": [], "control": False, "cells": [*map(_cell, base)]}]
    for variant in variants:
        rows = [last.get((variant, each.name)) for each in subject.benchmarks]
        table.append(
            {
                "name": variant,
                "changes": _changes(changes.get(variant) or {}),
                "control": bool((changes.get(variant) or {}).get(CONTROL)),
                "cells": [row and _cell(row) for row in rows],
            }
        )
    return table


def _cell(row: Result) -> dict[str, str]:
    tokens = f"{'~' * row['tokens_estimated']}{generated_tokens(row):,.0f}"
    return {"accuracy": f"{row['accuracy']:.1%}", "tokens": tokens}


def _changes(overrides: Mapping[str, Any]) -> list[str]:
    return [
        f"no {key}" if value is None else f"{key}: {json.dumps(value, default=str).replace(chr(34), '')}"
        for key, value in dotted(without_secrets(overrides))
        if key != CONTROL
    ]


def _role(benchmark: Benchmark, place: int) -> str:
    if benchmark.verdicts and place in (benchmark.before, benchmark.after):
        return "before" if place == benchmark.before else "after"
    return "control" if benchmark.rows[place]["control"] else "other"
