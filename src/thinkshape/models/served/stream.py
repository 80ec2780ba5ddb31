"""A streamed answer: its chunks put together as the server would have sent it whole, and a watch on loops."""

import json
from collections.abc import Callable, Iterable, Iterator
from io import StringIO
from typing import Any

from thinkshape.core import thinking
from thinkshape.core.loops import STEP, LoopWatcher, is_looping
from thinkshape.core.types import Completion

Body = dict[str, Any]

DONE = "[DONE]"
# In a delta, these texts come whole, perhaps again and again. Any other comes in pieces.
_WHOLE = {"role", "id", "type", "name", "format", "channel"}


class Streamed(dict[str, Any]):
    """An answer that came in so many `pieces` of text. If it `has_looped`, the stream was closed early."""

    pieces = 0
    has_looped = False


class Chunks:
    """Adds up to an answer. A malformed chunk is a ValueError."""

    def __init__(self) -> None:
        self._pieces = 0
        self._fields: Body = {}
        self._choices: dict[int, Body] = {}

    def add(self, chunk: Any) -> str:
        """Returns the text that it adds."""
        if not isinstance(chunk, dict) or chunk.get("error") or chunk.get("object") == "error":
            raise ValueError("the server broke off")
        self._fields |= {name: value for name, value in chunk.items() if value is not None}
        try:
            for choice in chunk.get("choices") or ():
                _merge(self._choices.setdefault(choice.get("index") or 0, {}), choice, in_delta=False)
            more = written(chunk)
        except (AttributeError, TypeError):
            raise ValueError("a chunk is malformed") from None
        self._pieces += bool(more)
        return more

    @property
    def is_finished(self) -> bool:
        return bool(self._choices) and all(choice.get("finish_reason") for choice in self._choices.values())

    def answer(self) -> Streamed:
        choices = [_plain(self._choices[index]) for index in sorted(self._choices)]
        for choice in choices:
            if isinstance(delta := choice.pop("delta", None), dict):
                choice["message"] = {"role": "assistant", "content": None} | delta
                for call in delta.get("tool_calls") or ():
                    call.pop("index", None)
        kind = {"object": "chat.completion"} if any("message" in choice for choice in choices) else {}
        answer = Streamed(self._fields | kind | {"choices": choices})
        answer.pieces = self._pieces
        return answer


def events_in(reads: Iterable[bytes]) -> Iterator[str]:
    """The data of server-sent events. httpx2's own reader takes several times as long for each."""
    unread, data = bytearray(), list[bytearray]()
    for read in reads:
        unread += read
        if b"\n" not in read:
            continue
        *lines, unread = unread.split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line.strip():
                if event := b" ".join(data).strip():  # In JSON a line break is mere space.
                    yield event.decode(errors="replace")
                data = []


def read_stream(
    events: Iterable[str],
    read: Callable[[Body], Completion] | None = None,
    on_chunk: Callable[[Body, str], None] | None = None,
) -> Streamed:
    """With `read`, which tells the thinking in an answer, it stops at a loop in that."""
    chunks, watcher, size, next_look = Chunks(), LoopWatcher(), 0, 0
    for event in events:
        if event == DONE:
            return chunks.answer()
        more = chunks.add(chunk := json.loads(event))
        size += len(more)
        if on_chunk:
            on_chunk(chunk, event)
        # Only once the text loops is it worth finding out where the thinking ends.
        if read and watcher.add(more) and size >= next_look and not chunks.is_finished:
            answer = chunks.answer()
            answer["choices"][0]["finish_reason"] = "length"
            so_far = read(answer)
            if thinking.split(so_far.text, so_far.thinking_open).reply is not None:
                read = None
            elif is_looping(so_far.text):
                answer.has_looped = True
                return answer
            next_look = size + max(STEP, size // 16)
    if not chunks.is_finished:
        raise ValueError("the stream ended before the reply did")
    return chunks.answer()


def written(chunk: Body) -> str:
    """The text that a chunk adds, whether thinking or reply."""
    if not chunk.get("choices"):
        return ""
    choice = chunk["choices"][0]
    if not isinstance(delta := choice.get("delta"), dict):
        return str(choice.get("text") or "")
    return "".join(thinking.thoughts_and_reply(delta, lambda text: text if isinstance(text, str) else ""))


def _merge(whole: Body, more: Body, in_delta: bool) -> None:
    for name, value in more.items():
        held = whole.get(name)
        if value is None or value == "":
            whole.setdefault(name, value)
        elif isinstance(value, str) and (name not in _WHOLE if in_delta else name == "text"):
            if isinstance(held, list):  # Mistral's thinking comes as parts, and its reply as plain text.
                _extend(held, [{"type": "text", "text": value}])
                continue
            if not isinstance(held, StringIO):
                held = whole[name] = StringIO(newline="")
            held.write(value)
        elif isinstance(value, dict):
            whole[name] = held = held if isinstance(held, dict) else {}
            _merge(held, value, in_delta or name == "delta")
        elif isinstance(value, list):
            whole[name] = held = held if isinstance(held, list) else []
            _extend(held, value)
        else:
            whole[name] = value


def _extend(whole: list[Any], more: list[Any]) -> None:
    """A tool call goes on under its index, and a part of the content in the next of its type."""
    for item in more:
        if not (isinstance(item, dict) and ("index" in item or item.get("type") in ("text", "thinking"))):
            whole.append(item)
            continue
        key, earlier = ("index", whole) if "index" in item else ("type", whole[-1:])
        if (held := next((each for each in earlier if each.get(key) == item[key]), None)) is None:
            whole.append(held := {})
        _merge(held, item, in_delta=True)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.getvalue() if isinstance(value, StringIO) else value
