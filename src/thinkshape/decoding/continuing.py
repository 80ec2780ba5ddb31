"""Going on from a text that was cut off, and making one completion of the parts."""

from dataclasses import replace

from thinkshape.core import thinking
from thinkshape.core.fingerprint import seed_from
from thinkshape.core.types import Completion, Request
from thinkshape.decoding.base import Job, Tokenizer

CLOSING = f"\n{thinking.CLOSE}\n\n"
# From its own beginning, greedy decoding would write the same loop again.
ESCAPE_TEMPERATURE = 0.6
LONGEST_REPLY_ROOM = 2048


def reply_room(request: Request) -> int:
    """What is left of the cap for the reply, where a decoding has to end the thinking."""
    return max(1, min(request.max_tokens // 4, LONGEST_REPLY_ROOM))


def resumable(text: str) -> str:
    """A cut may fall inside a character or the opening tag. A space belongs to the token after it."""
    text = text.rstrip("\ufffd").rstrip(" ")
    return thinking.OPEN if text.strip() and thinking.OPEN.startswith(text.strip()) else text


def closed(text: str) -> str:
    """The thinking, which may end in a part of its closing tag, with the whole tag."""
    begun = max(size for size in range(len(thinking.CLOSE)) if text.endswith(thinking.CLOSE[:size]))
    return text[: len(text) - begun].rstrip() + CLOSING


def is_cut_off_thinking(completion: Completion) -> bool:
    is_open = thinking.split(resumable(completion.text), completion.thinking_open).reply is None
    return is_open and completion.finish_reason == "length"


def up_to(completion: Completion, end: int | None, tokenizer: Tokenizer) -> Completion:
    """Its text before `end`, back to the last space. With no `end`, it stays whole."""
    if end is None:
        return completion
    space = max(completion.text.rfind(mark, 0, end + 1) for mark in " \n")
    text = completion.text[: space if space > end // 2 else end]  # Some languages have no spaces.
    tokens = completion.tokens and min(tokenizer.count_tokens(text), completion.tokens)
    return replace(completion, text=text, tokens=tokens)


def go_on(job: Job, so_far: Completion, text: str, until: int, request: Request | None = None) -> Completion:
    """The model goes on from `text`, which stands for `so_far`, until the two have `until` tokens.

    Where the context has no room for that, `so_far` is all.
    """
    request, tokens = request or job.request, thinking.token_count(so_far)
    cap, seed = max(1, until - tokens), seed_from(request.seed, tokens)
    more = job.calls.if_it_fits(replace(request, prefix=request.prefix + text, max_tokens=cap, seed=seed))
    return spliced(so_far, text, tokens, more, job.tokenizer) if more else so_far


def answered(job: Job, thought: Completion) -> Completion:
    """The thinking is closed for the model, which replies. Should it think again, that is watched."""
    watched = replace(job.request, stop_loops=True)
    return go_on(job, thought, closed(resumable(thought.text)), job.request.max_tokens, watched)


def spliced(
    cut: Completion, kept: str, kept_tokens: int, more: Completion, tokenizer: Tokenizer
) -> Completion:
    text, tokens = kept + more.text, kept_tokens + thinking.token_count(more)
    end = thinking.thinking_end(text, cut.thinking_open)
    counted = cut.tokens is not None and more.tokens is not None
    thought = tokens if end == len(text) else min(tokens, tokenizer.count_tokens(text[:end]))
    return replace(
        cut,
        text=text,
        tokens=tokens if counted else None,
        thinking_tokens=thought if counted and cut.thinking_tokens is not None else None,
        finish_reason=more.finish_reason,
    )
