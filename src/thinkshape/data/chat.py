"""The question and the model's turn in a list of chat messages."""

import re
from dataclasses import dataclass
from typing import Any

from thinkshape.core.thinking import thoughts_and_reply, with_thinking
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


def _turn_text(message: dict[str, Any], cells: Cells) -> str:
    try:
        return with_thinking(*thoughts_and_reply(message, as_typed))
    except ValueError as error:
        raise cells.error(f"{error}. Only text can be read: remove the row.") from None
