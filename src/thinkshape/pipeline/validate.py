"""The accuracy by which a training stage chooses its checkpoint."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from thinkshape.core.grading import judge
from thinkshape.core.prompts import Prompt
from thinkshape.core.settings import Validation
from thinkshape.core.types import Model, Problem, Verifier

if TYPE_CHECKING:
    from thinkshape.backends.validation import Validator


def validator_for(
    problems: Sequence[Problem],
    prompt: Prompt,
    max_tokens: int,
    settings: Validation,
    verifier: Verifier | None,
) -> "Validator":
    from thinkshape.backends.validation import Validator

    by_length = sorted(problems, key=lambda problem: -len(problem.question))

    def accuracy(model: Model) -> float:
        right = 0
        for start in range(0, len(by_length), settings.batch_size):
            batch = by_length[start : start + settings.batch_size]
            completions = model.generate([prompt.request(problem, max_tokens) for problem in batch])
            right += sum(judge(*pair, verifier).correct for pair in zip(batch, completions, strict=True))
        return right / len(problems)

    return Validator(accuracy, settings)
