"""The `compare` command, and how a verdict is shown."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Exit, Option

from thinkshape.cli import display, options
from thinkshape.core.comparison import DEFAULT_MARGIN_POINTS
from thinkshape.pipeline.compare import compare_sides
from thinkshape.pipeline.compare.locating import locate_outputs
from thinkshape.pipeline.compare.sides import Reading
from thinkshape.pipeline.compare.wording import margin_share
from thinkshape.progress import note

IDS_SHOWN = 8
STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
Evaluation = Annotated[
    str,
    Argument(help="A file of outputs, or a run's folder. runs/mine:base/gsm8k chooses among its results."),
]


def compare(
    before: Evaluation,
    after: Evaluation,
    margin: Annotated[
        float, Option(min=0, max=100, help="The loss of accuracy that is accepted, in percentage points.")
    ] = DEFAULT_MARGIN_POINTS,
    check: Annotated[bool, Option("--check", help="Exit with 1 unless the verdict is pass.")] = False,
    method: options.MethodName = None,
    verifier: options.VerifierName = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    thinking_open: options.ThinkingOpen = False,
    as_json: options.Json = False,
) -> None:
    """Say whether AFTER saves tokens without losing accuracy."""
    how = {
        "columns": options.assignments(column, "--column"),
        "kind": kind,
        "thinking_open": thinking_open or None,
    }
    shape, checker = options.method_and_verifier(method, None, verifier)
    share, paths = margin_share(margin), (locate_outputs(before), locate_outputs(after))
    found = compare_sides(
        Reading(None, checker, how).side(paths[0]), Reading(shape, checker, how).side(paths[1]), share
    )
    if as_json:
        for warning in found["warnings"]:
            note(display.printable(warning))
        display.show_json(found)
    else:
        display.show_table([_totals(side, found) for side in ("before", "after")], text_columns=1)
        display.show()
        show_verdict(found)
    if check and found["verdict"] != "pass":
        raise Exit(1)


def show_verdict(found: Mapping[str, Any], with_flips: bool = True) -> None:
    subject = ""
    if "benchmark" in found:
        subject = f" for {found['after']['name']} against {found['before']['name']} on {found['benchmark']}"
    display.show(f"Verdict{subject}: {found['verdict']}", STYLES[found["verdict"]])
    for sentence in (found["sentence"], *found["warnings"]):
        display.show(sentence)
    for direction, whose in (("lost", "after"), ("gained", "before")) if with_flips else ():
        if flips := found["flipped"][direction]:
            display.show(f"{len(flips):,} {direction}, by what is wrong {whose}:")
        for cause, count in found["causes"][direction].items():
            ids = [flip["id"] for flip in flips if flip["cause"] == cause][:IDS_SHOWN]
            if count:
                more = f" and {count - IDS_SHOWN:,} more" if count > IDS_SHOWN else ""
                display.show(f"  {cause}, {count:,}: {', '.join(ids)}{more}")
    controls = found.get("controls", [])
    for control in controls:
        if control["as_well"]:
            display.show(control["sentence"], "bold")
    if controls and not any(control["as_well"] for control in controls):
        display.show(f"None of the {len(controls):,} cheaper control(s) did as well.")


def _totals(side: str, found: Mapping[str, Any]) -> dict[str, str]:
    totals, about = found[side], "~" if found["tokens_estimated"] else ""
    cells = {
        "": side,
        "accuracy": f"{totals['accuracy']:.1%}",
        "generated\ntokens": f"{about}{totals['tokens']:,.0f}",
    }
    if totals["prompt_tokens"] is not None:
        cells["prompt\ntokens"] = f"{totals['prompt_tokens']:,.0f}"
    return cells
