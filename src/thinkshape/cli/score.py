"""The `score` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thinkshape.cli import display, options
from thinkshape.data.outputs import read_outputs
from thinkshape.pipeline.score import score_outputs


def score(
    file: Annotated[Path, Argument(help="Saved outputs, with their reference answers.")],
    method: options.MethodName = None,
    reward: options.Reward = None,
    out: Annotated[Path | None, Option(help="Write each output with its verdict and reward.")] = None,
    verifier: options.VerifierName = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    thinking_open: options.ThinkingOpen = False,
    as_json: options.Json = False,
) -> None:
    """Grade and measure saved outputs."""
    options.check_output(out, file)
    columns = options.assignments(column, "--column")
    outputs = partial(read_outputs, file, columns=columns, kind=kind, thinking_open=thinking_open or None)
    summary = score_outputs(outputs, *options.method_and_verifier(method, reward, verifier), out)
    if as_json:
        display.show_json(summary)
        return
    display.show_results([summary])
    if summary["accuracy"] is None:
        display.show("If the file has answers, name their column with --column answer=NAME.")
    display.show(f"{summary['loops']:,} output(s) loop.")
    if "reward" in summary:
        terms = ", ".join(f"{name} {value:+.3f}" for name, value in summary.get("terms", {}).items())
        display.show(f"Mean reward {summary['reward']:.3f} ({terms}).")
