"""`tune`: the search for a policy."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thinkshape.api import tune as api
from thinkshape.api.evaluate import DEFAULTS
from thinkshape.cli import display, options
from thinkshape.cli.outputs import HardCap
from thinkshape.core.statistics import DEFAULT_MARGIN_POINTS


def tune(
    model: Annotated[
        str,
        Argument(help="A server ([NAME@]URL), a hub id or a folder. Or a file of the baseline's outputs."),
    ],
    on: Annotated[
        list[str],
        Option(help="The problems: a benchmark, a file or a hub id. After a baseline's file, other outputs."),
    ],
    more: Annotated[list[str] | None, Argument(metavar="[FILE]...", help="More files of outputs.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, a folder in runs/tune.")] = None,
    by: options.By = None,
    margin: options.Margin = f"{DEFAULT_MARGIN_POINTS:g}",
    hard_cap: HardCap = False,
    candidate: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[:KEY=VALUE,...]", help="Try only these, as in early-exit:repeats=3. Repeatable."
        ),
    ] = None,
    draft_model: Annotated[str | None, Option(help="Also try draft-first with this model's drafts.")] = None,
    test_on: Annotated[str | None, Option(help="Choose on all of --on, and test on this source.")] = None,
    test_split: Annotated[str | None, Option(help="The split to test on, of --test-on or else --on.")] = None,
    verifier: options.VerifierName = None,
    judge: options.JudgeName = None,
    judge_server: options.OwnServer = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    system: options.System = None,
    markers: options.Markers = None,
    thinking_open: options.ThinkingOpen = False,
    split: options.Split = None,
    config: options.Config = None,
    data_folder: options.DataFolder = None,
    data_seed: options.DataSeed = None,
    limit: options.Limit = None,
    max_tokens: options.MaxTokens = DEFAULTS.max_tokens,
    temperature: options.Temperature = DEFAULTS.temperature,
    samples: Annotated[int, Option(min=1, help="Outputs for each problem.")] = 1,
    batch_size: options.BatchSize = DEFAULTS.batch_size,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="The seed for the split and for sampling.")] = 0,
    precision: options.Precision = "auto",
    trust_remote_code: options.TrustRemoteCode = False,
    vllm: options.Vllm = None,
    concurrency: options.Concurrency = None,
    server: options.ServerSettings = None,
    token_budget: options.TokenBudget = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Find the cheapest way to run a model that keeps its accuracy."""
    keywords = options.keywords(locals())
    keywords["on"] = [*on, *(keywords.pop("more") or ())]
    display.show_result(api.tune(**keywords), as_json)
