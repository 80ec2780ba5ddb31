"""Where the thinking ends and the reply begins."""

from dataclasses import dataclass

from thinkshape.core.types import Completion

OPEN = "<think>"
CLOSE = "</think>"
CHARACTERS_PER_TOKEN = 3.5


@dataclass(frozen=True)
class Parts:
    """`reply` is None if the thinking was cut off. `closed` says that a closing tag ended it."""

    thinking: str
    reply: str | None
    closed: bool


def split(text: str, thinking_open: bool = False) -> Parts:
    before, closing, after = text.rpartition(CLOSE)
    if OPEN in after or (thinking_open and not closing):
        return Parts(text.replace(OPEN, "").strip(), None, closed=False)
    return Parts(before.replace(OPEN, "").strip(), after.strip(), closed=bool(closing))


def join(thinking: str, reply: str) -> str:
    return f"{OPEN}\n{thinking.strip()}\n{CLOSE}\n{reply.strip()}"


def ends_inside_thinking(prompt: str) -> bool:
    return prompt.rfind(OPEN) > prompt.rfind(CLOSE)


def thinking_end(text: str, thinking_open: bool = False) -> int:
    """How many characters of the text are thinking, tags included."""
    parts = split(text, thinking_open)
    if parts.reply is None:
        return len(text)
    return text.rfind(CLOSE) + len(CLOSE) if parts.closed else 0


def estimate_tokens(text: str) -> int:
    return round(len(text) / CHARACTERS_PER_TOKEN)


def token_count(completion: Completion) -> int:
    """The counted tokens, or else an estimate."""
    return estimate_tokens(completion.text) if completion.tokens is None else completion.tokens
