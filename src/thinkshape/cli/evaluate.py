"""`eval` and `ask`: the commands that use one model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thinkshape.api import evaluate as api
from thinkshape.api.evaluate import DEFAULTS
from thinkshape.cli import display, options
from thinkshape.core import thinking
from thinkshape.decoding.base import Decoding

ModelName = Annotated[str, Argument(help="A hub id, a model's or a run's folder, or a server: [NAME@]URL.")]
OwnSystemMessage = Annotated[
    bool,
    Option(
        "--own-system-message/--no-own-system-message",
        help="Keep the chat template's own system message, or replace it with the answer format.",
    ),
]


def evaluate(
    model: ModelName,
    on: Annotated[
        str, Option(help='The problems: a benchmark such as gsm8k, a file, a hub id or "generated".')
    ],
    out: Annotated[Path | None, Option(help="The file of outputs. By default, one in runs/eval.")] = None,
    method: options.MethodName = None,
    reward: options.Reward = None,
    verifier: options.VerifierName = None,
    judge: options.JudgeName = None,
    judge_server: options.OwnServer = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    system: options.System = None,
    markers: options.Markers = None,
    split: options.Split = None,
    config: options.Config = None,
    data_folder: options.DataFolder = None,
    data_seed: options.DataSeed = None,
    limit: options.Limit = None,
    max_tokens: options.MaxTokens = DEFAULTS.max_tokens,
    temperature: options.Temperature = DEFAULTS.temperature,
    samples: Annotated[int, Option(min=1, help="Outputs for each problem, for avg@k and pass@k.")] = 1,
    decoding: options.DecodingName = Decoding.name,
    decoding_set: options.DecodingSettings = None,
    policy: Annotated[Path | None, Option(help="A decoding for each group, as `tune` writes it.")] = None,
    batch_size: options.BatchSize = DEFAULTS.batch_size,
    seed: options.Seed = 0,
    precision: options.Precision = "auto",
    trust_remote_code: options.TrustRemoteCode = False,
    vllm: options.Vllm = None,
    concurrency: options.Concurrency = None,
    server: options.ServerSettings = None,
    token_budget: options.TokenBudget = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    own_system_message: OwnSystemMessage = DEFAULTS.own_system_message,
) -> None:
    """Evaluate a model, and save every output."""
    display.show_result(api.evaluate(**options.keywords(locals())), as_json)


def ask(
    model: ModelName,
    question: Annotated[str, Argument(help="The question, in quotes.")],
    method: options.MethodName = None,
    kind: options.Kind = None,
    system: options.System = None,
    markers: options.Markers = None,
    max_tokens: options.MaxTokens = DEFAULTS.max_tokens,
    temperature: options.Temperature = DEFAULTS.temperature,
    decoding: options.DecodingName = Decoding.name,
    decoding_set: options.DecodingSettings = None,
    seed: options.Seed = 0,
    precision: options.Precision = "auto",
    trust_remote_code: options.TrustRemoteCode = False,
    server: options.ServerSettings = None,
    as_json: options.Json = False,
    own_system_message: OwnSystemMessage = DEFAULTS.own_system_message,
) -> None:
    """Ask one question, and show the thinking and the reply."""
    completion = api.ask(**options.keywords(locals()))
    if as_json:
        parts = thinking.split(completion.text, completion.thinking_open)
        display.show_json(asdict(completion) | {"thinking": parts.thinking, "reply": parts.reply})
        return
    display.show_completion(completion.text, completion.thinking_open)
    if completion.finish_reason == "length":
        display.show(f"\nCut off at {completion.max_tokens or max_tokens:,} tokens. See --max-tokens.")
