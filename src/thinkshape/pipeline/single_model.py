"""Evaluating or asking one model, outside a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkshape.core.errors import UserError
from thinkshape.core.prompts import Prompt
from thinkshape.core.settings import Generation
from thinkshape.core.types import Completion, Method, Problem, Request, Verifier
from thinkshape.methods.registry import BUILT_IN, make_method, prompt_for
from thinkshape.pipeline.engines import open_checkpoint
from thinkshape.pipeline.evaluate import DECODING, Evaluation, check_prompts_fit
from thinkshape.pipeline.model_card import read_card, trained_prompt
from thinkshape.pipeline.sources import benchmark_name, load_source
from thinkshape.progress import note
from thinkshape.runs.recipe import Source
from thinkshape.runs.store import fingerprint

if TYPE_CHECKING:
    from thinkshape.backends.checkpoint import Checkpoint


@dataclass(frozen=True)
class ModelChoice:
    """A hub id, a model's folder or a run's folder, and how to use it."""

    name: str
    precision: str
    trust_remote_code: bool
    method: Method | None
    verifier: Verifier | None = None


def evaluate_model(
    choice: ModelChoice, source: Source, settings: Generation, seed: int, out: Path | None
) -> dict[str, Any]:
    problems, benchmark = load_source(source, "test", choice.verifier), benchmark_name(source)
    checkpoint, prompt, card = _open(choice)
    check_prompts_fit(checkpoint, problems, prompt, settings.max_tokens, "--max-tokens")
    method = choice.method
    # A name in a model's folder never loads code: a user's own classes come from the command line alone.
    if method is None and card.get("method") in BUILT_IN:
        method = make_method(card["method"], {}, choice.verifier)
    if card.get("verifier") and choice.verifier is None:
        note(
            f"This model was trained with the verifier {card['verifier']}. Pass --verifier to grade with it."
        )
    evaluation = Evaluation(problems, prompt, settings, seed, method, choice.verifier)
    key = fingerprint([checkpoint.fingerprint, checkpoint.precision, evaluation.generation_inputs()])[:10]
    out = out or Path("runs/eval") / f"{Path(choice.name).resolve().name}-{benchmark}-{key}.jsonl"
    journal = out.with_name(f"{out.name}.{key}.unfinished")
    try:
        journal.parent.mkdir(parents=True, exist_ok=True)
        journal.touch()
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another place with --out.") from None
    summary = evaluation.run(checkpoint, f"evaluate on {benchmark}", out, journal)
    return {
        "model": choice.name,
        "benchmark": benchmark,
        "decoding": DECODING,
        **summary,
        "outputs": str(out),
    }


def ask_model(choice: ModelChoice, problem: Problem, settings: Generation, seed: int) -> Completion:
    checkpoint, prompt, _ = _open(choice)
    check_prompts_fit(checkpoint, [problem], prompt, settings.max_tokens, "--max-tokens")
    from thinkshape.backends.local import LocalModel

    request = Request(
        prompt.messages(problem), settings.max_tokens, temperature=settings.temperature, seed=seed
    )
    return LocalModel(checkpoint).generate([request])[0]


def _open(choice: ModelChoice) -> tuple["Checkpoint", Prompt, dict[str, Any]]:
    """A model that was trained here gets the prompt that it was trained with."""
    checkpoint = open_checkpoint(choice.name, choice.precision, choice.trust_remote_code)
    card = read_card(checkpoint)
    return checkpoint, trained_prompt(card) or prompt_for(choice.method, choice.verifier), card
