"""`score`, `show`, `compare`, `report` and `study`: the commands that read saved outputs."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from thinkshape.api import outputs as api
from thinkshape.api import views
from thinkshape.cli import display, options
from thinkshape.core.statistics import DEFAULT_MARGIN_POINTS, MIN_POINTS
from thinkshape.methods import TAG_METRICS
from thinkshape.progress import note
from thinkshape.runs.recipe import RULES

Evaluation = Annotated[
    str,
    Argument(help="A file of outputs, or a run's folder. runs/mine:base/gsm8k chooses among its results."),
]
HardCap = Annotated[
    bool,
    Option("--hard-cap", help="The token cap is a real limit of your service: a cut-off output is wrong."),
]


def score(
    file: Evaluation,
    by: options.By = None,
    price: options.Price = None,
    prompt_price: options.PromptPrice = None,
    method: options.MethodName = None,
    reward: options.Reward = None,
    out: Annotated[Path | None, Option(help="Write each output with its verdict and reward.")] = None,
    on: Annotated[
        str | None, Option(metavar="SOURCE", help="Take the references from this benchmark, file or hub id.")
    ] = None,
    split: options.Split = None,
    config: options.Config = None,
    data_folder: options.DataFolder = None,
    data_seed: Annotated[
        int | None,
        Option(min=0, max=2**32 - 1, help="The seed that shuffled the choices of --on for these outputs."),
    ] = None,
    verifier: options.VerifierName = None,
    judge: options.JudgeName = None,
    judge_server: options.OwnServer = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    markers: options.Markers = None,
    thinking_open: options.ThinkingOpen = False,
    as_json: options.Json = False,
) -> None:
    """Grade saved outputs, and say where their tokens go."""
    display.show_result(api.score(**options.keywords(locals())), as_json)


def show(
    path: Evaluation,
    output_id: Annotated[
        str, Argument(metavar="ID", help="The output's id, as `score` and `compare` give it.")
    ],
    column: options.Columns = None,
    kind: options.Kind = None,
    markers: options.Markers = None,
    thinking_open: options.ThinkingOpen = False,
    as_json: options.Json = False,
) -> None:
    """Print a saved output, with its conversation and its grade."""
    outputs = api.show(**options.keywords(locals()))
    if as_json:
        display.show_json({"outputs": [output.to_json() for output in outputs]})
    else:
        display.show_outputs(outputs)


def compare(
    before: Evaluation,
    after: Evaluation,
    margin: options.Margin = f"{DEFAULT_MARGIN_POINTS:g}",
    check: Annotated[bool, Option("--check", help="Exit with 1 unless the verdict is pass.")] = False,
    hard_cap: HardCap = False,
    method: options.MethodName = None,
    verifier: options.VerifierName = None,
    judge: options.JudgeName = None,
    judge_server: options.OwnServer = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    markers: options.Markers = None,
    thinking_open: options.ThinkingOpen = False,
    as_json: options.Json = False,
) -> None:
    """Say whether AFTER saves tokens without losing accuracy."""
    found = api.compare(**options.keywords(locals()))
    for warning in found.warnings if as_json else ():
        note(display.printable(warning))
    display.show_result(found, as_json)
    if check and found.verdict != "pass":
        raise Exit(1)


def report(
    path: Annotated[str, Argument(help="A run's folder, finished or not, or a file of outputs.")],
    by: options.By = None,
    price: options.Price = None,
    prompt_price: options.PromptPrice = None,
    out: Annotated[
        Path | None, Option(help="By default report.html in the run, or NAME.report.html here for a file.")
    ] = None,
    before: Annotated[
        str | None, Option(help="Earlier outputs, for a verdict as `compare` gives it.")
    ] = None,
    margin: Annotated[
        str | None,
        Option(metavar="POINTS", help="With --before: the accepted loss, in points. By default 2."),
    ] = None,
    hard_cap: HardCap = False,
    method: options.MethodName = None,
    reward: options.Reward = None,
    verifier: options.VerifierName = None,
    judge: options.JudgeName = None,
    judge_server: options.OwnServer = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    markers: options.Markers = None,
    thinking_open: options.ThinkingOpen = False,
    as_json: options.Json = False,
) -> None:
    """Write one HTML file that shows the verdict, the figures and the thinking."""
    display.show_result(api.report(**options.keywords(locals())), as_json)


def study(
    files: Annotated[list[Path], Argument(help="Saved outputs: a file for each model, or a `model` column.")],
    annotator: Annotated[str, Option(help="Who tags them: rules, a local model, or a server's URL.")] = RULES,
    out: Annotated[Path | None, Option(help="Write each output with its tags and counts.")] = None,
    verifier: options.VerifierName = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    markers: options.Markers = None,
    thinking_open: options.ThinkingOpen = False,
    teacher_max_tokens: options.TeacherMaxTokens = None,
    batch_size: options.BatchSize = api.TEACHER.batch_size,
    precision: options.Precision = "auto",
    trust_remote_code: options.TrustRemoteCode = False,
    concurrency: options.Concurrency = None,
    server: options.ServerSettings = None,
    token_budget: options.TokenBudget = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Tag the outputs of several models, and fit their accuracy on the counts."""
    result = api.study(**options.keywords(locals()))
    if as_json:
        display.show_json(result)
    elif dry_run:
        display.show_blocks(views.estimate(result))
    else:
        _show_study(result)
        display.show_blocks(views.usage(result["usage"]))


def _show_study(result: dict[str, Any]) -> None:
    models = result["models"]
    cells = [
        {"model": row["model"], "n": f"{row['n']:,}", "accuracy": f"{row['accuracy']:.1%}"}
        | views.tag_cells(row)
        for row in models
    ]
    display.show_table(cells, text_columns=1)
    if fits := {name: result["fits"][name] for name in TAG_METRICS if result["fits"][name]}:
        display.show(f"\nAccuracy fitted on each count, across {len(models)} models", "bold")
        display.show_table(
            [
                {
                    "count": name,
                    "points per unit": f"{100 * fit['slope']:+.2f}",
                    "R²": f"{fit['r_squared']:.2f}",
                    "p": f"{fit['p']:.2f}",
                }
                for name, fit in fits.items()
            ],
            text_columns=1,
        )
    else:
        display.show(f"\nA fit needs at least {MIN_POINTS} models that differ in accuracy and in a count.")
    for row in models:
        if untagged := sum(row["untagged"].values()):
            display.show(
                f"{row['model']}: {untagged:,} output(s) could not be tagged, and count for accuracy alone."
            )
    if not result["same_problems"]:
        display.show(
            "The models did not answer the same problems, so their accuracies may not be comparable."
        )
