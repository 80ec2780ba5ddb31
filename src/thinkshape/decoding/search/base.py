"""What the searches share: their side calls, and how their working becomes the thinking of one output."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from thinkshape.core.fingerprint import seed_from
from thinkshape.core.settings import Count
from thinkshape.core.thinking import OPEN, join, split, token_count
from thinkshape.core.types import Completion, Request
from thinkshape.decoding.base import Decoding, Job
from thinkshape.decoding.search.prompts import TOP_SCORE
from thinkshape.decoding.search.reading import read_score

NEUTRAL_SCORE = TOP_SCORE / 2
SIDE_CALL_CURE = "If its side calls are cut off, raise their cap (`side_tokens`), or set thinking=false."


class Search(Decoding):
    """`thinking` and `side_tokens` apply to the side calls, which propose steps and give scores."""

    starts_as_standard: ClassVar[bool] = False
    thinking: bool = True
    side_tokens: Count | None = None

    def side_call(self, request: Request, prompt: str) -> Request:
        """Without the method's instructions and the answer format, which would ask for a solution."""
        return Request(
            [{"role": "user", "content": prompt}],
            self.side_tokens or request.max_tokens,
            temperature=request.temperature,
            seed=seed_from(request.seed, prompt),
            thinking=self.thinking,
        )

    def scores(self, job: Job, requests: Sequence[Request]) -> list[float]:
        scores = list(map(read_score, job.calls.those_that_fit(requests)))
        if None in scores:
            job.lapses.add(
                f"{self.name} could not read a score, and took {NEUTRAL_SCORE:g}. {SIDE_CALL_CURE}"
            )
        return [NEUTRAL_SCORE if score is None else score for score in scores]


def after_working(job: Job, working: Sequence[tuple[str, str]], final: Completion) -> Completion:
    """`working` has pairs of a label, which is ours and not billed, and a text that another call wrote."""
    parts = split(final.text, final.thinking_open)
    lines = [f"{label}: {text}" if text else label for label, text in working]
    thoughts = "\n".join([*lines, "", parts.thinking])
    quoted = job.tokenizer.count_tokens("\n".join(text for _, text in working))
    quoted = min(quoted, job.calls.generated - token_count(final))
    return replace(
        final,
        text=f"{OPEN}\n{thoughts}" if parts.reply is None else join(thoughts, parts.reply),
        tokens=None if final.tokens is None else final.tokens + quoted,
        thinking_tokens=None if final.thinking_tokens is None else final.thinking_tokens + quoted,
        thinking_open=False,
    )
