"""The Model that a decoding is given for one client's request."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.core.formats import to_think_tags
from thinkshape.core.types import Completion, Message, Request
from thinkshape.models.served import protocol, with_counts
from thinkshape.models.served.protocol import Body
from thinkshape.models.template import SWITCHES
from thinkshape.serving.reply import Reply
from thinkshape.serving.upstream import Upstream

# Stands for no cap. What a decoding leaves of it is still above half.
UNCAPPED = 2**30
_CONSTRAINTS = ("grammar", "json_schema", "structured_outputs", "regex", "ebnf", "guided_")
# Of these, /completions knows nothing, or takes another form.
_OF_CHATS = (
    *("messages", "chat_template", "chat_template_kwargs", "add_generation_prompt", "response_format"),
    *("tools", "tool_choice", "parallel_tool_calls", "logprobs", "top_logprobs", "reasoning_effort"),
    *protocol.CAPS,
)
_NOT_CONTINUED = ("logprobs", "echo", "continue_final_message", "documents")


class Relay:
    """Lays what a Request changes over the client's own body. It is the decoding's Tokenizer as well."""

    def __init__(self, body: Body, upstream: Upstream, others: dict[str, str], reply: Reply) -> None:
        self._body, self._upstream, self._others, self._reply = body, upstream, others, reply
        self._served = upstream.model(body.get("model"))
        is_constrained = any(value for name, value in body.items() if name.startswith(_CONSTRAINTS))
        is_constrained |= _inner(body, "response_format", "type") not in (None, "text")
        self.request = Request(
            [turn | {"content": _as_text(turn.get("content"))} for turn in body["messages"]],
            protocol.cap_in(body) or UNCAPPED,
            temperature=body["temperature"] if type(body.get("temperature")) in (int, float) else 1.0,
            seed=body["seed"] if type(body.get("seed")) is int else 0,
            schema={} if is_constrained else None,
            thinking=not _switches_thinking_off(body),
            tools=body.get("tools") or body.get("functions") or (),
        )

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        return [self._answer(request) for request in requests]

    def can_continue(self) -> bool:
        """A prompt for /completions is mere text, and so is its answer."""
        turns = self._body["messages"]
        parts = [part for turn in turns if isinstance(turn.get("content"), list) for part in turn["content"]]
        if (
            self.request.tools
            or self.request.schema is not None
            or any(map(self._body.get, _NOT_CONTINUED))
            or turns[-1]["role"] == "assistant"
            or any(_inner(part, "type") != "text" for part in parts)
        ):
            return False
        with suppress(UserError):
            return self._served.can_continue() and bool(self._served.template)
        return False

    def count_tokens(self, text: str) -> int:
        return self._served.count_tokens(text)

    def token_offset(self, text: str, share: float) -> int:
        return self._served.token_offset(text, share)

    def _answer(self, request: Request) -> Completion:
        given = self._body | {"messages": self._messages(request.messages)}
        if request.purpose in self._others:
            given["model"] = self._others[request.purpose]
        served = self._upstream.model(given["model"]) if request.purpose in self._others else self._served
        switches = self._switches() if self.request.thinking and not request.thinking else {}
        begins_reply = switches and self.can_continue() and served.needs_reply_begun(request)
        is_chat = not (request.prefix or begins_reply)
        wanted = self._options(request, is_chat)

        def send(body: Body, **how: Any) -> Completion:
            completion, answer = served.send(body, request, on_chunk=on_chunk, **how)
            self._reply.end_call(with_counts(completion, answer, request), answer)
            return completion

        if is_chat:
            on_chunk = self._reply.begin_chat(request.purpose)
            if request.max_tokens < min(self.request.max_tokens, UNCAPPED // 2):
                wanted |= dict.fromkeys(given.keys() & protocol.CAPS or ["max_tokens"], request.max_tokens)
            read = partial(to_think_tags, markers=self._upstream.markers)
            return served.parameters.call(wanted | switches, partial(send, read_text=read), given)

        server, template = served.server(), served.template
        prompt, is_open = served.continuation(_with_effort(given) | switches, request)
        on_chunk = self._reply.begin_continuation(request.purpose, template.format, prompt["prompt"], is_open)
        given = {name: value for name, value in given.items() if name not in _OF_CHATS}
        wanted |= prompt | protocol.keep_tags(server.dialect, template.format)
        send_text = partial(send, read_text=partial(template.read, is_open=is_open), is_open=is_open)
        # With no cap, /completions would write 16 tokens.
        return served.caps.call(
            min(request.max_tokens, server.context or UNCAPPED),
            lambda cap: served.parameters.call(wanted | {"max_tokens": cap}, send_text, given),
        )

    def _options(self, request: Request, is_chat: bool) -> Body:
        wanted = protocol.options(request, is_chat)
        if not (request.logprobs and request.tools):  # llama.cpp cannot stream the two together.
            theirs = self._body.get("stream_options") if self._body.get("stream") else None
            options = (theirs if isinstance(theirs, dict) else {}) | {"include_usage": True}
            wanted |= {"stream": True, "stream_options": options}
        if request.temperature != self.request.temperature:
            wanted["temperature"] = request.temperature
        if request.seed != self.request.seed and self._body.get("seed") is not None:
            wanted["seed"] = request.seed % protocol.SEED_RANGE
        return wanted

    def _switches(self) -> Body:
        """Those that turn the thinking off. The client's other options for the template stay."""
        dialect, off = protocol.HOSTED, {SWITCHES[0].name: SWITCHES[0].off}
        with suppress(UserError):
            dialect, off = self._served.server().dialect, self._served.template.options(think=False)
        theirs = self._body.get("chat_template_kwargs")
        return protocol.switches(False, dialect, (theirs if isinstance(theirs, dict) else {}) | off)

    def _messages(self, turns: Sequence[Message]) -> list[Message]:
        """The client's own, with what a decoding has put before them or added to their text."""
        added = len(turns) - len(self.request.messages)
        messages = list(turns[:added])
        for turn, before, own in zip(
            turns[added:], self.request.messages, self._body["messages"], strict=True
        ):
            if turn == before:
                messages.append(own)
            elif isinstance(own.get("content"), list) and turn["content"].startswith(before["content"]):
                more = {"type": "text", "text": turn["content"].removeprefix(before["content"])}
                messages.append(own | {"content": [*own["content"], more]})
            else:
                messages.append(turn)
        return messages


def _as_text(content: Any) -> str:
    """A part that is no text is named by its type, as in [image_url]."""
    if isinstance(content, list):
        return "\n".join(map(_as_text, content))
    if isinstance(content, dict):
        return str(content.get("text", f"[{content.get('type')}]"))
    return "" if content is None else str(content)


def _switches_thinking_off(body: Body) -> bool:
    flags = [_inner(body, "chat_template_kwargs", switch.name) for switch in SWITCHES]
    flags += [body.get("enable_thinking"), body.get("think"), _inner(body, "reasoning", "enabled")]
    efforts = [
        body.get("reasoning_effort"),
        _inner(body, "reasoning", "effort"),
        _inner(body, "thinking", "type"),
    ]
    return False in flags or "none" in efforts or "disabled" in efforts


def _with_effort(body: Body) -> Body:
    """vLLM tells the template of a chat's `reasoning_effort`, but not when it only renders the prompt."""
    theirs, effort = body.get("chat_template_kwargs") or {}, body.get("reasoning_effort")
    return body | {"chat_template_kwargs": {"reasoning_effort": effort, **theirs}} if effort else body


def _inner(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
