"""The `audit` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from thinkshape.cli import display, options
from thinkshape.cli.audit_display import show_audit
from thinkshape.methods.registry import make_method, make_verifier
from thinkshape.pipeline.audit import audit as audit_reward
from thinkshape.runs.overrides import with_overrides
from thinkshape.runs.yaml_text import parse_yaml


def audit(
    method: Annotated[str, Option(help="graph, diversity, plain, or your_file.py:YourClass.")],
    file: Annotated[
        Path | None, Argument(help="Outputs, or problems with traces. By default, generated problems.")
    ] = None,
    reward: options.Reward = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of the method, as in weights.graph=0.5."),
    ] = None,
    verifier: options.VerifierName = None,
    sample: Annotated[
        int | None, Option(min=1, max=10_000, help="How many to attack. By default 24, or fewer long ones.")
    ] = None,
    seed: options.Seed = 0,
    max_tokens: Annotated[
        int | None, Option(min=1, help="The token cap in training. By default, the file's or 8,192.")
    ] = None,
    column: options.Columns = None,
    kind: options.Kind = None,
    thinking_open: Annotated[
        bool, Option("--thinking-open", help="The prompts ended with <think>, so untagged text is cut off.")
    ] = False,
    check: Annotated[bool, Option("--check", help="Exit with 1 if the reward is gameable.")] = False,
    as_json: options.Json = False,
) -> None:
    """Attack a reward with altered completions, and see what signal it gives."""
    typed = options.assignments(assignments, "--set")
    overrides = {
        key.removeprefix("method."): parse_yaml(value, f"--set {key}") for key, value in typed.items()
    }
    settings = with_overrides({"reward": reward} if reward else {}, overrides)
    checker = make_verifier(verifier, {})
    result = audit_reward(
        make_method(method, settings, checker),
        checker,
        file,
        sample=sample,
        seed=seed,
        max_tokens=max_tokens,
        columns=options.assignments(column, "--column"),
        kind=kind,
        thinking_open=thinking_open or None,
    )
    if as_json:
        display.show_json(result)
    else:
        show_audit(result)
    if check and result["gameable"]:
        raise Exit(1)
