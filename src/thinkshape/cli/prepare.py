"""`init`, `annotate` and `export`: the commands that write what training starts from."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from thinkshape.api import prepare as api
from thinkshape.api import views
from thinkshape.api.prepare import TRACES
from thinkshape.cli import display, options
from thinkshape.core.errors import BudgetSpent
from thinkshape.runs.loading import STARTER, builtin_recipes
from thinkshape.runs.manifest import AnnotateSummary
from thinkshape.runs.recipe import RULES
from thinkshape.stages.annotate import rejected_path


def init(
    name: Annotated[str | None, Argument(help="A built-in recipe. Without it, they are listed.")] = None,
    out: Annotated[Path | None, Option(help="The file to write. By default, NAME.yaml.")] = None,
) -> None:
    """List the built-in recipes, or write one out to edit."""
    if name is None:
        firsts = {key: text.splitlines()[0].lstrip("# ") for key, text in builtin_recipes().items()}
        display.show_table([{"recipe": key, "what it does": line} for key, line in firsts.items()], 2)
        display.show(f"\nTo start on your own file: thinkshape init {STARTER}")
    else:
        out = api.init(name, out)
        display.show(f"Wrote {out}. Edit it, then: thinkshape run {out}")


def annotate(
    file: Annotated[
        str, Argument(help='Problems with worked solutions: a file, a hub id, a name or "generated".')
    ],
    method: Annotated[str, Option(help=options.METHODS)],
    out: Annotated[Path, Option(help="The training rows. Rejected rows and saved calls go beside them.")],
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of the method, as in reply=own. Repeatable."),
    ] = None,
    teacher: Annotated[
        str, Option(help="Who rewrites: rules, a local model, or a server: [NAME@]URL.")
    ] = RULES,
    edge_teacher: Annotated[str | None, Option(help="A second model, for a graph's edges.")] = None,
    teacher_max_tokens: options.TeacherMaxTokens = None,
    teacher_thinking: Annotated[bool, Option("--teacher-thinking", help="Let the teacher think.")] = False,
    traces_from: Annotated[
        str | None, Option(help="Who writes missing traces. By default, the teacher.")
    ] = None,
    samples: Annotated[
        int, Option(min=1, help="Tries at a right trace. trim takes the shortest.")
    ] = TRACES.samples,
    max_tokens: Annotated[int, Option(min=1, help="The cap on a sampled trace.")] = TRACES.max_tokens,
    temperature: Annotated[float, Option(min=0, max=100, help="For sampling traces.")] = TRACES.temperature,
    seed: options.Seed = 0,
    verifier: options.VerifierName = None,
    judge: options.JudgeName = None,
    judge_server: options.OwnServer = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    system: options.System = None,
    markers: options.Markers = None,
    split: options.Split = None,
    config: options.Config = None,
    limit: options.Limit = None,
    data_folder: options.DataFolder = None,
    batch_size: options.BatchSize = TRACES.batch_size,
    precision: options.Precision = "auto",
    trust_remote_code: options.TrustRemoteCode = False,
    vllm: options.Vllm = None,
    concurrency: options.Concurrency = None,
    server: options.ServerSettings = None,
    edge_server: options.OwnServer = None,
    traces_server: options.OwnServer = None,
    token_budget: options.TokenBudget = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Rewrite worked solutions into checked training rows."""
    summary = api.annotate(**options.keywords(locals()))
    if as_json:
        display.show_json(summary)
    elif dry_run:
        display.show_blocks(views.estimate(summary))
    else:
        pending = f"; {summary['pending']:,} are still to do" if "pending" in summary else ""
        display.show(f"Annotation {AnnotateSummary(**summary).describe()}{pending}.")
        display.show(f"Rows: {out}\nRejected: {rejected_path(out)}")
        display.show_blocks(views.usage(summary.get("usage")))
        display.show_blocks(views.usage(summary.get("judge_usage"), "the judge"))
    if "stopped" in summary:
        raise BudgetSpent(summary["stopped"])


def export(
    recipe: options.RecipeName,
    to: Annotated[Literal["verl"], Option(help="The trainer.")],
    out: Annotated[Path, Option(metavar="DIR", help="The bundle's folder.")],
    overrides: options.Overrides = None,
    variant: Annotated[str | None, Option(help="One of the recipe's variants, in place of itself.")] = None,
    nodes: Annotated[int, Option(min=1, help="The cluster's nodes.")] = 1,
    gpus: Annotated[int, Option(min=1, help="The GPUs of each node.")] = 8,
    run: Annotated[
        Path | None,
        Option(metavar="DIR", help="The run whose saved calls are used and added to. By default, runs/NAME."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a folder that trains a recipe on a cluster."""
    result = api.export(**options.keywords(locals()))
    if as_json:
        display.show_json(asdict(result))
        return
    rows = ", ".join(f"{name}.parquet ({count:,} rows)" for name, count in result.rows.items())
    display.show(f"Wrote {result.folder} for {to} {result.verl}, on {nodes} × {gpus} GPUs: {rows}.")
    display.show_blocks(views.usage(result.usage))
    if result.differences:
        display.show("\nNot as in a local run", "bold")
    for difference in result.differences:
        display.show(f"- {difference}")
    script = shlex.quote(str(result.folder / "launch.sh"))
    display.show(f"\nIts README.md says what to install on the cluster. Then: bash {script}")
