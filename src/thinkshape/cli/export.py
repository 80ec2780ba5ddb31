"""The `export` command."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from thinkshape.cli import display, options
from thinkshape.pipeline.export import export_to_verl
from thinkshape.pipeline.export.scale import Cluster


def export(
    recipe: options.RecipeName,
    to: Annotated[Literal["verl"], Option(help="The trainer.")],
    out: Annotated[Path, Option(metavar="DIR", help="The bundle's folder.")],
    assignments: options.Overrides = None,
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
    overrides = options.settings(assignments, "--set")
    result = export_to_verl(recipe, out, Cluster(nodes, gpus), overrides, variant, run)
    if as_json:
        display.show_json(asdict(result))
        return
    rows = ", ".join(f"{name}.parquet ({count:,} rows)" for name, count in result.rows.items())
    display.show(f"Wrote {result.folder} for {to} {result.verl}, on {nodes} × {gpus} GPUs: {rows}.")
    display.show_usage(result.usage)
    if result.differences:
        display.show("\nNot as in a local run", "bold")
    for difference in result.differences:
        display.show(f"- {difference}")
    script = shlex.quote(str(result.folder / "launch.sh"))
    display.show(f"\nIts README.md says what to install on the cluster. Then: bash {script}")
