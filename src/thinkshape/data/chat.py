"""The question and the model's turn in a list of chat messages."""

import re
from dataclasses import dataclass
from typing import Any

from thinkshape.core import thinking
from thinkshape.data.cells import Cells
from thinkshape.data.values import as_typed, unpacked

SPEAKERS = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "system": "system",
    "developer": "system",
}
THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")
MESSAGES_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from|value)["']""")


@dataclass(frozen=True)
class Chat:
    """A turn that the chat lacks is None."""

    system: str | None = None
    user: str | None = None
    assistant: str | None = None


def is_chat(value: Any) -> bool:
    if isinstance(value, str):
        return bool(MESSAGES_AS_TEXT.match(value))
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def read_chat(value: Any, cells: Cells) -> Chat:
    messages = [] if value is None else unpacked(value)
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise cells.error('the messages must be a JSON list, such as [{"role": "user", "content": "..."}].')
    turns: dict[str, str] = {}
    for message in messages:
        role = message.get("role") or message.get("from")
        speaker = SPEAKERS.get(str(role).strip().lower())
        if speaker is None:
            raise cells.error(f"a message has the role {role!r}. Use system, user or assistant.")
        if speaker in turns:
            raise cells.error(f"the chat has more than one {speaker} turn. Give each exchange its own row.")
        turns[speaker] = _turn_text(message, cells)
    return Chat(**turns)


def with_thinking(thoughts: str, reply: str) -> str:
    """One text, as the model wrote it before a server split it. With no reply, the thinking was cut off."""
    if not thoughts.strip() or (thinking.CLOSE in reply and thoughts.strip() in reply):
        return reply
    thoughts = thoughts.strip().removeprefix(thinking.OPEN).removesuffix(thinking.CLOSE).strip()
    return thinking.join(thoughts, reply) if reply.strip() else f"{thinking.OPEN}\n{thoughts}"


def _turn_text(message: dict[str, Any], cells: Cells) -> str:
    content = message.get("content", message.get("value"))
    thoughts = [message[field] for field in THINKING_FIELDS if isinstance(message.get(field), str)]
    texts = []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            texts.append(as_typed(part))
        elif part.get("type") in ("thinking", "reasoning"):
            thoughts.append(as_typed(part.get("thinking") or part.get("reasoning") or part.get("text")))
        elif isinstance(part.get("text"), str):
            texts.append(part["text"])
        else:
            raise cells.error(
                f"a message has a part of type {part.get('type')!r}. Only text can be read: remove the row."
            )
    # Some servers give the same thinking under two names.
    return with_thinking("\n".join(dict.fromkeys(thoughts)), "\n".join(texts))
