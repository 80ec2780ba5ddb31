"""What a method is, and what the rewards of all methods share.

The papers' equations: GoT-R1's 1 and 2 are in graph/teacher.py and its 4 is in graph/reward.py. DiScO's
3 to 10 are in diversity/reward.py. The rest are the losses of SFT and GRPO, which `training` takes from TRL.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from thinkshape.core.errors import UserError
from thinkshape.core.thinking import Parts, split, token_count
from thinkshape.core.types import Completion, Model, Request, Score
from thinkshape.tasks import Problem, Verdict, Verifier, judge

DEFAULT_MAX_TOKENS = 8192
# GRPO divides advantages by the spread of this. A group's own would make the smallest term as strong as any.
SCALE_REWARDS = {"guarded": "batch", "paper": "group"}

_OPTION = re.compile(r"(?<!\w)([A-Z])[).:] +(.{1,200}?)(?= +\(?[A-Z][).:] |$)", re.MULTILINE)
_Number = TypeVar("_Number", int, float)


class Method(ABC):
    """A shape of thinking: what the model is told, what it is shown, and what it is paid for.

    A subclass gives `instructions`, `annotate` and `score`. The rest have defaults.
    """

    instructions: str
    evaluation_instructions: str | None = None  # if they differ from those of training
    prefix = ""  # starts the model's turn
    scale_rewards = "group"  # TRL's setting of that name
    revision: int | None = 1  # Raise it with any change that can alter a score.
    rows_revision = 1  # Raise it with any change that can alter a row.
    takes_teacher = True
    takes_shortest = False  # whether every sample is drawn for the shortest row, or only until one is right
    is_built_in = True

    # As a recipe gives them, less the file of a user's class. `make_method` sets both.
    name: str
    options: Mapping[str, Any]

    @abstractmethod
    def annotate(self, problem: Problem, teacher: Model | None = None) -> str:
        """The completion to train on, or raise Rejected. With no teacher, rules do the work."""

    @abstractmethod
    def score(self, problem: Problem, completion: str | Completion) -> Score: ...

    def teacher_requests(self, problem: Problem) -> list[Request]:
        """The calls that `annotate` makes if no check fails, for estimates. May raise Rejected."""
        return []

    def metrics_without_reference(self, problem: Problem, completion: Completion) -> dict[str, float]:
        return {}

    def reward_identity(self) -> dict[str, Any]:
        """All that decides a score, but for `revision`. It goes into the names of stages."""
        return {"name": self.name, "options": self.options}

    def rows_identity(self, has_teacher: bool) -> dict[str, Any]:
        """The inputs of the annotate stage that come from the method. The reward is not among them."""
        return {"method": self.name}


@dataclass(frozen=True)
class Attempt:
    """A graded completion, and the terms that every method's reward has."""

    problem: Problem
    completion: Completion
    verdict: Verdict
    parts: Parts

    @classmethod
    def read(cls, problem: Problem, completion: str | Completion, verifier: Verifier | None) -> "Attempt":
        completion = Completion.of(completion)
        parts = split(completion.text, completion.thinking_open)
        return cls(problem, completion, judge(problem, completion, verifier), parts)

    @property
    def metrics(self) -> dict[str, float]:
        return {"correct": self.verdict.correct, "timed_out": self.verdict.timed_out}

    @property
    def share_of_cap(self) -> float:
        """P_len in GoT-R1's equation 4. Raw token counts would swamp every other term."""
        return min(1.0, token_count(self.completion) / (self.completion.max_tokens or DEFAULT_MAX_TOKENS))

    @property
    def guarded_length(self) -> float:
        """A wrong answer pays the whole charge, so that giving up early gains nothing."""
        return self.share_of_cap if self.verdict.correct else 1.0

    def guarded_format(self, has_thought: bool) -> float:
        """Half for closed thinking that says something, and half for an answer, or a reply judged whole."""
        answer = self.verdict.answer if self.problem.task.has_answer else self.parts.reply
        return 0.5 * (self.parts.closed and has_thought) + 0.5 * (self.verdict.correct or bool(answer))


def option_text(question: str, letter: str) -> str | None:
    """What the question lists after `B)`, `(B)`, `B.` or `B:`."""
    options = _OPTION.findall(question)
    return next((text.strip(" .,;") for listed, text in reversed(options) if listed == letter), None)


def choose_weights(
    rewards: Mapping[str, Mapping[str, float]], reward: str, weights: Mapping[str, float] | None
) -> dict[str, float]:
    """The weights of the named reward, with the user's own in place of some."""
    if not isinstance(reward, str) or reward not in rewards:
        raise UserError(f"Unknown reward {reward!r}. Use one of: {', '.join(rewards)}.")
    chosen = _replace(rewards[reward], weights, "weights")
    for name, weight in chosen.items():
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not math.isfinite(weight):
            raise UserError(f"The weight of {name} is {weight!r}. Use a finite number.")
    return {name: float(weight) for name, weight in chosen.items()}


def choose_caps(defaults: Mapping[str, int], caps: Mapping[str, int] | None) -> dict[str, int]:
    """The most that each count may reach, with the user's own caps in place of some."""
    chosen = _replace(defaults, caps, "caps")
    for name, cap in chosen.items():
        if isinstance(cap, bool) or not isinstance(cap, int) or cap < 0:
            raise UserError(f"The cap of {name} is {cap!r}. Use a whole number, 0 or more.")
    return chosen


def _replace(
    defaults: Mapping[str, _Number], given: Mapping[str, _Number] | None, setting: str
) -> dict[str, _Number]:
    given, names = {} if given is None else given, ", ".join(defaults)
    if not isinstance(given, Mapping):
        raise UserError(f"{setting} is {given!r}. Give a number for any of these terms, by name: {names}.")
    for name in given:
        if name not in defaults:
            raise UserError(f"Unknown term {name!r} in {setting}. Use any of: {names}.")
    return {**defaults, **given}
