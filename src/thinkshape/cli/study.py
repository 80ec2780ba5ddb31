"""The `study` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from thinkshape.backends.budget import Budget
from thinkshape.backends.saved_calls import SavedCalls
from thinkshape.cli import display, options
from thinkshape.core.errors import UserError
from thinkshape.core.statistics import MIN_POINTS
from thinkshape.data.outputs import read_outputs
from thinkshape.methods.registry import make_verifier
from thinkshape.pipeline.annotate import beside
from thinkshape.pipeline.engines import Engines
from thinkshape.pipeline.records import DIVERSITY_METRICS
from thinkshape.pipeline.study import estimate_study, name_models, run_study
from thinkshape.pipeline.teachers import Teachers
from thinkshape.runs.recipe import RULES, Teacher

DEFAULTS = Teacher()
DEFAULT_CALLS = Path("runs/study.calls.jsonl")


def study(
    files: Annotated[list[Path], Argument(help="Saved outputs: a file for each model, or a `model` column.")],
    annotator: Annotated[str, Option(help="Who tags them: rules, a local model, or a server's URL.")] = RULES,
    out: Annotated[Path | None, Option(help="Write each output with its tags and counts.")] = None,
    verifier: options.VerifierName = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    thinking_open: options.ThinkingOpen = False,
    teacher_max_tokens: options.TeacherMaxTokens = None,
    batch_size: options.BatchSize = DEFAULTS.batch_size,
    precision: options.Precision = "auto",
    trust_remote_code: options.TrustRemoteCode = False,
    concurrency: options.Concurrency = None,
    server: options.ServerSettings = None,
    token_budget: options.TokenBudget = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Tag the outputs of several models, and fit their accuracy on the counts."""
    for file in files:
        options.check_output(out, file)
    if len({file.resolve() for file in files}) < len(files):
        raise UserError("One file is given twice. Give each once.")
    checker, columns = make_verifier(verifier, {}), options.assignments(column, "--column")
    rows = {
        file: list(read_outputs(file, columns=columns, kind=kind, thinking_open=thinking_open or None))
        for file in files
    }
    outputs = name_models(rows, checker)
    engines = Engines(precision, trust_remote_code, options.server_settings(server, concurrency))
    saved, budget = SavedCalls(beside(out, "calls") if out else DEFAULT_CALLS), Budget(token_budget)
    settings = Teacher(model=annotator, batch_size=batch_size, max_tokens=teacher_max_tokens)
    teacher = Teachers(engines, saved, budget).teacher(settings)
    if dry_run:
        display.show_estimate({"n": len(outputs)} | asdict(estimate_study(outputs, teacher)), as_json)
        return
    result = {"annotator": annotator} | run_study(outputs, teacher, checker, out)
    if as_json:
        display.show_json(result | {"usage": budget.usage()})
    else:
        _show(result)
        display.show_usage(budget.usage())


def _show(result: dict[str, Any]) -> None:
    models = result["models"]
    cells = [
        {"model": row["model"], "n": f"{row['n']:,}", "accuracy": f"{row['accuracy']:.1%}"}
        | display.diversity_cells(row)
        for row in models
    ]
    display.show_table(cells, text_columns=1)
    if fits := {name: result["fits"][name] for name in DIVERSITY_METRICS if result["fits"][name]}:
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
