"""The commands that need no model: `annotate` and `score`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from thinkshape.cli import display, options
from thinkshape.data.outputs import read_outputs
from thinkshape.data.problems import load_problems
from thinkshape.methods.registry import make_method, make_verifier
from thinkshape.pipeline.annotate import annotate as annotate_problems
from thinkshape.pipeline.annotate import describe_yield, rejected_path
from thinkshape.pipeline.score import score_outputs


def annotate(
    file: Annotated[str, Argument(help='Problems with worked solutions: a file, a hub id or "generated".')],
    method: Annotated[str, Option(help="graph, plain, or your_file.py:YourClass.")],
    out: Annotated[Path, Option(help="The training rows. Rejected rows go beside them.")],
    teacher: Annotated[Literal["rules"], Option(help="Who rewrites the solutions.")] = "rules",
    verifier: options.VerifierName = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    split: options.Split = None,
    config: options.Config = None,
    limit: options.Limit = None,
    as_json: options.Json = False,
) -> None:
    """Rewrite worked solutions into checked training rows."""
    options.check_output(out, file)
    options.check_output(rejected_path(out), file)
    checker = make_verifier(verifier, {})
    columns = options.assignments(column, "--column")
    problems = load_problems(file, split=split, config=config, columns=columns, kind=kind, limit=limit)
    summary = annotate_problems(problems, make_method(method, {}, checker), checker, out)
    if as_json:
        display.show_json(summary)
    else:
        display.show(f"Annotation {describe_yield(summary)}.\nRows: {out}\nRejected: {rejected_path(out)}")


def score(
    file: Annotated[Path, Argument(help="Saved outputs, with their reference answers.")],
    method: options.MethodName = None,
    reward: options.Reward = None,
    out: Annotated[Path | None, Option(help="Write each output with its verdict and reward.")] = None,
    verifier: options.VerifierName = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    thinking_open: Annotated[
        bool, Option("--thinking-open", help="The prompts ended with <think>, so untagged text is cut off.")
    ] = False,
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
