"""The `run` command: its plan, or its results and verdicts."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from thinkshape.api import run as api
from thinkshape.api import views
from thinkshape.cli import display, options
from thinkshape.runs.records import Output
from thinkshape.runs.results import ResultRow, without_repeats
from thinkshape.stages.fit import gigabytes

MOST_VERDICTS_IN_FULL = 3


def run(
    recipe: options.RecipeName,
    out: Annotated[Path | None, Option(help="The run's folder. By default, runs/NAME.")] = None,
    overrides: options.Overrides = None,
    until: Annotated[
        str | None, Option(help="Stop after annotate, sft, filter, grpo, general, evaluate or attention.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the recipe, and list its stages, tokens and memory.")
    ] = False,
    gpus: Annotated[
        int | None, Option(help="For a dry run: how many GPUs to ask about. By default, 1.")
    ] = None,
    gpu_memory: Annotated[
        float | None, Option(help="For a dry run: ask about GPUs of so many GB, in place of this machine.")
    ] = None,
    as_json: options.Json = False,
    retrain: Annotated[
        bool, Option("--retrain", help="Make again what an older grader or reward made.")
    ] = False,
) -> None:
    """Run a recipe's stages. Running it again resumes."""
    result = api.run(**options.keywords(locals()))
    if as_json:
        display.show_json(asdict(result))
        return
    display.show()
    if result.results:
        rows = [ResultRow.from_json(row) for row in result.results]
        display.show_blocks(views.results([row.to_json() for row in without_repeats(rows)]))
        _show_example(result.folder, [row for row in rows if row.variant == rows[0].variant][-1])
    else:
        _show_plan(result)
    if not dry_run:
        display.show(
            f"\nSaved in {result.folder}" + (f". The model is {result.model}" if result.model else "")
        )
    if result.adapter:
        display.show(f"The adapter is {result.adapter}")
    if result.report:
        display.show(f"The report is {result.report}")
    for verdict in result.verdicts:
        display.show_blocks(views.verdict(verdict, with_flips=len(result.verdicts) <= MOST_VERDICTS_IN_FULL))
    for found in result.general:
        whose = f"{found['variant']}: " if len(result.general) > 1 else ""
        display.show(f"\n{whose}{found['sentence']}", "bold yellow" if found["lost"] else None)
        for lost in found["lost"] if len(result.general) <= MOST_VERDICTS_IN_FULL else ():
            display.show(f"  {' '.join(lost['prompt'].split())}")
    display.show_blocks(views.usage(result.judge_usage, "the judge"))
    for sentence in dict.fromkeys(stage["outdated"] for stage in result.stages if "outdated" in stage):
        display.show(sentence)
    if result.results and not result.verdicts:
        display.show(
            "There is no verdict, as nothing was evaluated beside this model. See `evaluate.controls`."
        )


def _show_plan(result: api.RunResult) -> None:
    costs = {label: views.estimate_cells(cost) for label, cost in result.estimates.items()}
    for label, need in result.needs.items():
        cells = costs.setdefault(label, {})
        cells |= {"trained\ntokens": f"~{need['trained_tokens']:,}"} if "trained_tokens" in need else {}
        cells |= {"judge's\ncalls": f"~{need['judge_calls']:,}"} if "judge_calls" in need else {}
        cells |= {"memory": f"~{gigabytes(need['memory'])}"} if "memory" in need else {}
    rows = [
        {key: cell for key, cell in stage.items() if cell and key != "outdated"} for stage in result.stages
    ]
    display.show_table([row | costs.get(row["stage"], {}) for row in rows], text_columns=len(rows[0]))
    for name, reason in result.unchecked.items():
        display.show(f"\nNot checked: {name}. {reason}")


def _show_example(folder: Path, row: ResultRow) -> None:
    with (folder / row.outputs).open(encoding="utf-8") as lines:
        outputs = (Output.from_json(json.loads(line)) for line in lines)
        output = next(each for each in outputs if each.grade.correct or not row.totals.accuracy)
    which = {
        True: "that the {} model got right",
        False: "(the {} model got none right)",
        None: "for the {} model",
    }
    display.show(f"\nThe first problem {which[output.grade.correct].format(row.model)}", "bold")
    display.show(output.problem.question)
    display.show_completion(output.completion.text, output.completion.thinking_open)
