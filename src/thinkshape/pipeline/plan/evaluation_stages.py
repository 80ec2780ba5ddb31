"""One stage for each benchmark, model and decoding."""

from pathlib import Path
from typing import NamedTuple

from thinkshape.backends.estimate import Estimate
from thinkshape.core.errors import UserError
from thinkshape.decoding.base import Decoding
from thinkshape.decoding.registry import make_decoding
from thinkshape.methods.registry import prompt_for
from thinkshape.pipeline.evaluate import Evaluation, check_prompts_fit
from thinkshape.pipeline.journal import adopt_journal
from thinkshape.pipeline.model_card import read_card, trained_prompt
from thinkshape.pipeline.plan.setup import Setup
from thinkshape.runs.recipe import Evaluate
from thinkshape.runs.store import Stage, Summary

OUTPUTS = "outputs.jsonl"


class Row(NamedTuple):
    """What names a row of the results."""

    model: str
    benchmark: str
    decoding: str


def evaluation_stages(setup: Setup, settings: Evaluate) -> dict[Row, Stage]:
    decodings = {choice.name: make_decoding(choice.name, choice.options) for choice in settings.decodings}
    if len(decodings) < len(settings.decodings):
        raise UserError("`evaluate.decodings` has one decoding twice. Keep one of them.")
    stages: dict[Row, Stage] = {}
    for benchmark, problems in setup.problems.benchmarks.items():
        for model in (name for name in ("base", *setup.trained) if name in settings.models):
            # The base model is measured as it is used today, without instructions that it never learnt.
            method, prompt = setup.method, setup.evaluation_prompt
            if model == "base":
                prompt = trained_prompt(read_card(setup.base)) or prompt_for(None, setup.verifier)
            check_prompts_fit(setup.base, problems, prompt, settings.max_tokens, "`evaluate.max_tokens`")
            for name, decoding in decodings.items():
                evaluation = Evaluation(
                    problems,
                    prompt,
                    settings,
                    decoding,
                    setup.recipe.seed,
                    None if model == "base" else method,
                    setup.verifier,
                )
                row = Row(model, benchmark, name)
                siblings = [stage for other, stage in stages.items() if other[:2] == row[:2]]
                stages[row] = _stage(setup, row, evaluation, siblings)
    return stages


def _stage(setup: Setup, row: Row, evaluation: Evaluation, siblings: list[Stage]) -> Stage:
    """`siblings` are the earlier decodings, which make the first generations for this one too."""
    label = f"evaluate {row.model} on {row.benchmark}"
    label += "" if row.decoding == Decoding.name else f" with {row.decoding}"
    batch_size = evaluation.settings.batch_size

    def work(folder: Path) -> Summary:
        caller = setup.caller(row.model, "evaluate", batch_size)
        adopt_journal(folder / "unfinished.jsonl", evaluation, caller)
        return evaluation.run(caller, label, folder / OUTPUTS)

    def estimate() -> Estimate:
        cost = evaluation.estimate(
            setup.caller(row.model, "evaluate", batch_size) if setup.exists(row.model) else None
        )
        are_to_come = siblings and all(setup.store.summary(stage) is None for stage in siblings)
        return cost.without_first_calls() if are_to_come else cost

    inputs = evaluation.generation_inputs() | setup.model_inputs(row.model)
    inputs |= {
        "method": setup.method_inputs if evaluation.method else None,
        "verifier": setup.verifier_inputs,
    }
    return Stage("evaluate", label, inputs, work, estimate)
