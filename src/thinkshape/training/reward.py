"""A method's reward as a function that TRL's trainers call.

TRL passes the prompts, each completion's ids, and its text without special tokens. It passes neither the
tokenizer nor the cap, so those are given when the function is made, or else read from the calling trainer.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from thinkshape.core import thinking
from thinkshape.core.errors import UserError
from thinkshape.core.formats import bare_markers, named_format, to_think_tags
from thinkshape.core.types import Completion, Score
from thinkshape.data.problems import problem_from_row
from thinkshape.methods.base import Method
from thinkshape.models.revision import split_revision
from thinkshape.tasks import Problem, Verifier, prefetch

if TYPE_CHECKING:
    from thinkshape.models.checkpoint import Checkpoint

RewardFunction = Callable[..., list[float]]
LogMetric = Callable[[str, float], None]

_TAGS = (thinking.OPEN, thinking.CLOSE)
_CURE = (
    "Write ts.trl_reward(method, tokenizer=..., max_tokens=config.max_completion_length), "
    "with the model's tokenizer or its name."
)


def trl_reward(
    method: Method,
    *,
    tokenizer: Any = None,
    max_tokens: int | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    kind: str | None = None,
    thinking_open: bool | None = None,
    markers: Sequence[str] | None = None,
) -> RewardFunction:
    """A reward function for `GRPOTrainer(reward_funcs=...)`. It also logs each term of the reward.

    `tokenizer` is the model's, or its name. `max_tokens` and `chat_template_kwargs` are the trainer's
    `max_completion_length` and `chat_template_kwargs`. Each defaults to that of the trainer that calls.
    The data set needs an answer column, or IFEval's; `columns` and `kind` are as for `load_problems`.
    `thinking_open` says whether prompts end inside the thinking; by default each prompt is looked at.
    `markers` open and close the thinking of a model whose family is not known.
    """
    if markers is not None:
        named_format(markers)
    if isinstance(tokenizer, str | Path):
        from transformers import AutoTokenizer

        repo, revision = split_revision(str(tokenizer))
        tokenizer = AutoTokenizer.from_pretrained(repo, revision=revision)
    return _Reward(method, tokenizer, max_tokens, chat_template_kwargs, columns, kind, thinking_open, markers)


def rollout_reward(
    method: Method,
    problems: Sequence[Problem],
    start: "Checkpoint",
    max_tokens: int,
    verifier: Verifier | None = None,
) -> RewardFunction:
    """For `grpo_trainer`, whose `index` column is a place in `problems`. `verifier` is the method's."""
    chat, stops = start.chat, {*start.stop_tokens, start.chat.tokenizer.eos_token_id}

    def read(prompt: str, ids: Sequence[int]) -> Completion:
        is_open, has_stop = chat.template.is_open(prompt), bool(ids) and ids[-1] in stops
        text = chat.read(ids[:-1] if has_stop else ids, is_open)
        return _completion(text, len(ids), has_stop, max_tokens, is_open)

    def thinkshape(  # TRL logs the reward under this name.
        prompts: Sequence[str],
        completions: Sequence[str],
        completion_ids: Sequence[Sequence[int]],
        index: Sequence[int],
        log_metric: LogMetric | None = None,
        **_: Any,
    ) -> list[float]:
        rollouts = zip(index, prompts, completion_ids, strict=True)
        cases = [(problems[place], read(prompt, ids)) for place, prompt, ids in rollouts]
        prefetch(verifier, cases)
        return _totals([method.score(*case) for case in cases], log_metric)

    return thinkshape


@dataclass
class _Reward:
    method: Method
    tokenizer: Any
    max_tokens: int | None
    template_options: Mapping[str, Any] | None
    columns: Mapping[str, str] | None
    kind: str | None
    thinking_open: bool | None
    markers: Sequence[str] | None

    __name__ = "thinkshape"  # TRL logs the reward under this name.
    _has_seen_tags = False

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        completion_ids: Sequence[Sequence[int]] | None = None,
        log_metric: LogMetric | None = None,
        trainer_state: object = None,
        **columns: Any,
    ) -> list[float]:
        self._fill_in(_calling_trainer(trainer_state))
        columns = {name: values for name, values in columns.items() if isinstance(values, list | tuple)}
        texts, scores = [to_think_tags(_text(written), self.markers) for written in completions], []
        for index, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
            row = {"prompt": prompt} | {name: values[index] for name, values in columns.items()}
            completion = self._read(prompt, text, completion_ids[index] if completion_ids else ())
            scores.append(self.method.score(self._problem(row), completion))
        if trainer_state is not None:
            self._check_enough_is_known(prompts, texts, scores)
        return _totals(scores, log_metric)

    def _fill_in(self, trainer: Any) -> None:
        if trainer is not None:
            self.tokenizer = trainer.processing_class if self.tokenizer is None else self.tokenizer
            self.max_tokens = self.max_tokens or trainer.args.max_completion_length
            self.template_options = self.template_options or trainer.args.chat_template_kwargs
        self.tokenizer = getattr(self.tokenizer, "tokenizer", self.tokenizer)  # A processor holds one.

    def _problem(self, row: dict[str, Any]) -> Problem:
        if row.keys() & {"question", "problem"} and "prompt" not in (self.columns or {}).values():
            # The prompt's last user turn is then the question with instructions around it.
            row = _around_question(row.pop("prompt")) | row
        return problem_from_row(row, "The training data set", self.columns, self.kind, self.markers)

    @cached_property
    def _stops(self) -> set[int]:
        """Models end a turn with one of several special tokens."""
        added = self.tokenizer.added_tokens_decoder.items()
        special = {token: entry.content for token, entry in added if entry.special}
        stops = {token for token, text in special.items() if to_think_tags(text, self.markers) not in _TAGS}
        return stops | {self.tokenizer.eos_token_id}

    def _read(self, prompt: Any, text: str, ids: Sequence[int]) -> Completion:
        has_stop = False
        if ids and self.tokenizer is not None:  # The think tags are special tokens for some models.
            has_stop = ids[-1] in self._stops
            written = self.tokenizer.decode(ids[:-1] if has_stop else ids, skip_special_tokens=False)
            text = to_think_tags(written, self.markers)
        return _completion(text, len(ids), has_stop, self.max_tokens, self._opens_thinking(prompt))

    def _opens_thinking(self, prompt: Any) -> bool:
        if self.thinking_open is not None:
            return self.thinking_open
        if not isinstance(prompt, str) and self.tokenizer is not None:
            options = {"tokenize": False, "add_generation_prompt": True, **(self.template_options or {})}
            prompt = self.tokenizer.apply_chat_template(prompt, **options)
        openings, _ = bare_markers(self.markers)
        return isinstance(prompt, str) and prompt.rstrip().endswith(openings)

    def _check_enough_is_known(self, prompts: Sequence[Any], texts: list[str], scores: list[Score]) -> None:
        """Stops a trainer at its first step, rather than let it learn from wrong rewards."""
        if self.max_tokens is None and any(score.terms.get("length") for score in scores):
            raise UserError(f"The length term needs the cap, which TRL does not pass to a reward. {_CURE}")
        # An opening tag shows that tags survive, and that the template has written none.
        needs_template = self.thinking_open is None and not isinstance(prompts[0], str)
        signs = (thinking.OPEN,) if needs_template else _TAGS
        self._has_seen_tags |= any(sign in text for text in texts for sign in signs)
        if self.tokenizer is None and not self._has_seen_tags:
            raise UserError(
                "TRL's text does not show where the thinking is: the think tags may be special tokens, or "
                f"the chat template may write the first. {_CURE}"
            )


def _calling_trainer(state: object) -> Any:
    """The caller whose state TRL has passed. A reward that runs in another thread has none."""
    frame = inspect.currentframe() if state is not None else None
    while frame and getattr(frame.f_locals.get("self"), "state", None) is not state:
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def _around_question(prompt: Any) -> dict[str, Any]:
    """A chat's turns before and after its last user turn, as columns."""
    turns = [] if isinstance(prompt, str) else prompt
    last = max((place for place, turn in enumerate(turns) if turn["role"] == "user"), default=0)
    around = {"history": turns[:last], "tool_turns": turns[last + 1 :]}
    return {name: part for name, part in around.items() if part}


def _text(written: Any) -> str:
    if isinstance(written, str):
        return written
    return thinking.with_thinking(*thinking.thoughts_and_reply(written[-1], lambda text: text or ""))


def _completion(text: str, tokens: int, has_stop: bool, cap: int | None, is_open: bool) -> Completion:
    return Completion(
        text,
        tokens=tokens or None,
        max_tokens=cap,
        finish_reason="length" if not has_stop and tokens == cap else "stop",
        thinking_open=is_open,
    )


def _totals(scores: Sequence[Score], log_metric: LogMetric | None) -> list[float]:
    """It also logs the mean of each term and metric."""
    values = defaultdict(list)
    for score in scores:
        for group, named in (("terms", score.terms), ("metrics", score.metrics)):
            for name, value in named.items():
                values[f"{group}/{name}"].append(value)
    if log_metric:
        for name, numbers in values.items():
            log_metric(name, fmean(numbers))
    return [score.total for score in scores]
