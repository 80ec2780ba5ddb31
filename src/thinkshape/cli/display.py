"""Results on stdout. Text from users and models is shown as it is, never as markup."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from thinkshape.core import thinking
from thinkshape.decoding.base import Decoding
from thinkshape.pipeline.records import DIVERSITY_METRICS

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_UNLIMITED_WIDTH = 1000


def printable(text: str) -> str:
    """A terminal would obey control characters, so they are spelt out."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def show(text: str = "", style: str | None = None) -> None:
    _console().print(printable(text), style=style, soft_wrap=True)


def show_json(value: Mapping[str, Any]) -> None:
    print(json.dumps(value, default=str))


def show_table(rows: Sequence[Mapping[str, str]], text_columns: int) -> None:
    headers = list(dict.fromkeys(header for row in rows for header in row))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for place, header in enumerate(headers):
        table.add_column(header, justify="left" if place < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(row.get(header, "")) for header in headers))
    _console().print(table)


def show_results(results: Sequence[Mapping[str, Any]]) -> None:
    names = [key for key in ("model", "benchmark") if key in results[0]]
    if any(result.get("decoding", Decoding.name) != Decoding.name for result in results):
        names.append("decoding")
    show_table([{key: result[key] for key in names} | _measures(result) for result in results], len(names))
    if tagged := [result for result in results if "candidates" in result]:
        show("\nTags in each output", "bold")
        show_table([{key: row[key] for key in names} | diversity_cells(row) for row in tagged], len(names))
    if any(result["tokens_estimated"] for result in results):
        show("~ Estimated from the length of the text, where the file has no token counts.")
    if ungraded := sum(result["ungraded"] for result in results):
        show(f"{ungraded:,} output(s) have no reference answer, and are left out of accuracy and reward.")
    if empty := sum(result.get("empty_replies", 0) for result in results):
        show(f"{empty:,} output(s) have an empty reply, and count as wrong.")
    if timeouts := sum(result["timeouts"] for result in results):
        show(f"{timeouts:,} answer check(s) ran out of time, and count as wrong.")


def diversity_cells(row: Mapping[str, Any]) -> dict[str, str]:
    return {
        name.replace("_", " "): "" if row[name] is None else f"{row[name]:.2f}" for name in DIVERSITY_METRICS
    }


def estimate_cells(estimate: Mapping[str, Any]) -> dict[str, str]:
    return {
        "calls": f"{estimate['calls']:,}",
        "prompt\ntokens": f"~{estimate['prompt_tokens']:,}",
        "written tokens\nat most": f"{estimate['max_completion_tokens']:,}",
        "worst case:\ncalls": f"{estimate['max_calls']:,}",
        "worst case:\ntokens": f"~{estimate['max_tokens']:,}",
    }


def show_estimate(estimate: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(estimate)
        return
    show_table([estimate_cells(estimate)], text_columns=0)
    show("No call was made. Saved calls are not counted. The worst case has every retry and continuation.")


def show_usage(usage: Mapping[str, int]) -> None:
    if usage["calls"]:
        show(
            "{calls:,} new call(s) read {prompt_tokens:,} tokens and wrote {completion_tokens:,}.".format(
                **usage
            )
        )


def show_completion(text: str, thinking_open: bool) -> None:
    parts = thinking.split(text, thinking_open)
    if parts.thinking:
        show("Thinking", "bold")
        show(parts.thinking, "cyan")
    show("Reply", "bold")
    show("(None: the thinking was cut off.)" if parts.reply is None else parts.reply)


def _measures(result: Mapping[str, Any]) -> dict[str, str]:
    about, graded = "~" if result["tokens_estimated"] else "", result["accuracy"] is not None
    cells = {
        "n": f"{result['n']:,}",
        "accuracy": f"{result['accuracy']:.1%}" if graded else "",
        "95%\ninterval": "{:.0%}–{:.0%}".format(*result["accuracy_interval"]) if graded else "",
        "thinking\ntokens": f"{about}{result['thinking_tokens']:,.0f}",
        "reply\ntokens": f"{about}{result['reply_tokens']:,.0f}",
        "overflows": f"{result['overflows']:,}",
    }
    if result["discarded_tokens"]:
        cells["discarded\ntokens"] = f"{about}{result['discarded_tokens']:,.0f}"
    if "valid_graph" in result.get("metrics", {}):
        cells["valid\ngraphs"] = f"{result['metrics']['valid_graph']:.0%}"
    return cells


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    return console
