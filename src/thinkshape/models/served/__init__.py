"""Generation by an OpenAI-compatible server. Threads may share one model."""

import hashlib
import json
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from thinkshape.core import thinking
from thinkshape.core.errors import UserError
from thinkshape.core.formats import FORMATS, THINK
from thinkshape.core.keys import key_in_path
from thinkshape.core.settings import Server
from thinkshape.core.types import Completion, Request
from thinkshape.models.budget import estimate_prompt_tokens
from thinkshape.models.messages import thinking_apart
from thinkshape.models.served import protocol
from thinkshape.models.served.address import Address, Credentials, UnknownName, check_not_a_key
from thinkshape.models.served.discovery import RemoteTokenizer, Served
from thinkshape.models.served.protocol import Body
from thinkshape.models.served.stream import Streamed, read_stream
from thinkshape.models.template import Template
from thinkshape.progress import note

if TYPE_CHECKING:
    from thinkshape.models.served.connection import Connection, Send

# Longer pieces of a stream hold several tokens each.
LONGEST_MEAN_TOKEN = 8
# A proxy's clients do not wait again and again for a first contact that a running server has failed.
FAILURE_REMEMBERED_SECONDS = 10


class _InRun(NamedTuple):
    """The weights that a run's stages are named for. Its first need no mention in those names."""

    weights: str
    are_first: bool


class ServedModel:
    """Answers its requests one after another. The server is first called when it is first needed.

    A proxy brings its own way to `send`, with its clients' keys in place of any in the environment.
    """

    def __init__(
        self,
        address: str | Address,
        settings: Server,
        markers: Sequence[str] | None = None,
        send: "Send | None" = None,
    ) -> None:
        self._address = Address.parse(address) if isinstance(address, str) else address
        self._settings, self._markers, self._send = settings, markers, send
        self._credentials = Credentials(self._address, settings)
        self._is_known = send is not None  # Whether a run or a client has used its name.
        self._served: Served | None = None
        self._last_failure: tuple[float, UserError] | None = None
        self._in_run: _InRun | None = None
        self.parameters = protocol.Parameters(settings.extra_body, self._note_once)
        self.caps = protocol.Caps()
        self._lock, self._contacting = threading.Lock(), threading.Lock()
        self._noted: set[str] = set()
        # Whether the template opened the thinking of finished replies, with the thinking on and off.
        self._openings = {True: set[bool](), False: set[bool]()}

    @property
    def model_id(self) -> str:
        return self._address.model or self.server().model

    @property
    def name(self) -> str:
        """Short, and fit for a file name."""
        last = re.split(r"[/\\]", self.model_id.rstrip("/"))[-1].removesuffix(".gguf")
        return re.sub(r"[^\w.-]+", "-", last).strip(".-")[:60] or "served"

    @property
    def fingerprint(self) -> str:
        identity = [self._credentials.filled(self._address.url), self.model_id, self._settings.extra_body]
        weights, are_first = self._in_run or (self.server().weights, False)
        identity += [weights] if weights and not are_first else []
        identity += self._markers or []
        return hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()

    def join_run(self, seen: dict[str, str]) -> None:
        """`seen` is the run's record of its servers: it is brought up to date, or stands in for this one."""
        for earlier in list(filter(key_in_path, seen)):  # A record may be older than the check for keys.
            del seen[earlier]
        url, weights = self._address.url, self._contact_in_run(seen)
        first, last = (f"{which} weights of {self.model_id} at {url}" for which in ("first", "last"))
        if weights is not None:
            if seen.get(last, weights) != weights:
                self._note_once(f"holds other weights as {self.model_id} than when this run last saw it.")
            seen.setdefault(first, weights)
            seen[last] = weights
        # A server that says nothing, where it once did, must not pass for the first.
        self._in_run = _InRun(seen.get(last) or "unknown", seen.get(last) == seen.get(first))

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        return [self._with_thinking_tokens(self._answer(request)) for request in requests]

    def can_continue(self) -> bool:
        return self.server().tokenizer is not None

    def check_can_continue(self) -> None:
        self._tokenizer()

    def count_tokens(self, text: str) -> int:
        tokenizer = self.server().tokenizer
        return len(tokenizer.encode(text)) if tokenizer else thinking.estimate_tokens(text)

    def token_offset(self, text: str, share: float) -> int:
        """The character at which the first `share` of the text's tokens ends."""
        if not 0 < share < 1:
            return len(text) if share >= 1 else 0
        if not (tokenizer := self.server().tokenizer):
            offset = round(share * len(text))
            space = max(text.rfind(mark, 0, offset + 1) for mark in " \n")
            return space if space > offset // 2 else offset  # Some languages have no spaces.
        tokens = tokenizer.encode(text)
        # A token may end inside a character, and some tokenizers put a space in front.
        head = tokenizer.decode(tokens[: round(share * len(tokens))]).rstrip("\ufffd")
        return min(len(head if text.startswith(head) else head.removeprefix(" ")), len(text))

    def continuation(self, chat: Body, request: Request) -> tuple[Body, bool]:
        """The prompt for /completions, and whether it ends inside the thinking.

        As a last message, the prefix would pass through the template, which may close or drop thinking.
        """
        prompt = self._render(chat)
        prompt, is_open = self.template.start(prompt, request.prefix, request.thinking, bool(request.tools))
        return {"prompt": prompt} | self.server().dialect.rendered, is_open

    def send(
        self,
        body: Body,
        request: Request,
        read_text: Callable[[str], str],
        is_open: bool = False,
        if_in_doubt: bool = False,
        on_chunk: Callable[[Body, str], None] | None = None,
    ) -> tuple[Completion, Body]:
        """One call with just this body: what the model wrote, and the answer as the server gave it.

        `is_open` says that a prompt for /completions ends inside the thinking, and `if_in_doubt` that a
        chat's does, where the server does not show it.
        """
        is_chat, context = "messages" in body, self._served.context if self._served else None
        cap = protocol.cap_in(body)

        def read(answer: Body, if_in_doubt: bool = False) -> Completion:
            written = protocol.read_completion(answer, cap, self._note_once, context, read_text, request.stop)
            if is_chat:
                return self._with_opening(written, body, request, if_in_doubt)
            return replace(written, thinking_open=is_open)

        def read_whole(answer: Body) -> tuple[Completion, Body]:
            return read(answer, if_in_doubt), answer

        completion, answer = self.connection.ask(
            "/chat/completions" if is_chat else "/completions",
            body,
            read_whole,
            is_billed=True,
            read_events=partial(read_stream, read=read if request.stop_loops else None, on_chunk=on_chunk),
        )
        if isinstance(answer, Streamed) and answer.has_looped:
            completion = replace(
                self._counted(completion, answer, body, request), max_tokens=cap, cancelled=True
            )
        return completion, answer

    @cached_property
    def connection(self) -> "Connection":
        from thinkshape.models.served.connection import Connection  # Its HTTP client is slow to import.

        return Connection(self._address, self._settings, self._credentials, self._send)

    def server(self) -> Served:
        """The first contact is made once, however many threads ask."""
        asked_at = time.monotonic()
        with self._contacting:
            # Threads that waited while one failed do not each try in turn.
            if self._last_failure and self._last_failure[0] > asked_at:
                raise self._last_failure[1]
            if not self._served:
                try:
                    self._served = Served(self.connection, self._is_known, self._credentials.has_key)
                except UserError as error:
                    is_up = isinstance(error, protocol.Silent | protocol.Failed)
                    pause = FAILURE_REMEMBERED_SECONDS if self._send and is_up else 0
                    self._last_failure = (time.monotonic() + pause, error)
                    raise
            return self._served

    def _contact_in_run(self, seen: dict[str, str]) -> str | None:
        """The server's weights, if it is up and says. A name that the run has used needs no check."""
        url, name = self._address.url, self._address.model
        self._is_known = f"{name}@{url}" in seen
        try:
            server = self.server()
        except UnknownName:
            raise
        except UserError:
            if not name and url not in seen:
                raise
            if not name:
                self._address, self._is_known = replace(self._address, model=seen[url]), True
            elif not self._is_known:
                check_not_a_key(name)
            return None
        seen[f"{name}@{url}" if name else url] = server.model
        return server.weights

    def _answer(self, request: Request) -> Completion:
        if not request.prefix:
            return self._continue(request) if self.needs_reply_begun(request) else self._chat(request)
        if self.server().tokenizer or request.prefix.strip() != thinking.OPEN:
            return self._continue(request)
        self._note_once(
            f"cannot start the model's turn with {thinking.OPEN}, so the model is asked without it."
        )
        completion = self._chat(request)
        if not completion.text.lstrip().startswith(thinking.OPEN):
            return completion
        return replace(
            completion, text=thinking.after_prompt(request.prefix, completion.text), thinking_open=True
        )

    def _chat(self, request: Request) -> Completion:
        is_open = self.template.is_open(self.template.usual_prompt(request.thinking))
        return self._call(self._chat_body(request), request, is_open)

    def _continue(self, request: Request) -> Completion:
        body, is_open = self.continuation(self._chat_body(request), request)
        return self._call(body, request, is_open)

    def _call(self, body: Body, request: Request, is_open: bool) -> Completion:
        server = self.server()
        weights = server.weights
        if self._in_run and weights is not None and (weights or "unknown") != self._in_run.weights:
            raise self._reloaded()
        sampling = protocol.sampling(request, server.dialect, self.template.format)
        body = {"model": server.model} | body | sampling | protocol.options(request, "messages" in body)
        read = partial(self._read, is_open=is_open)

        def send(sent: Body) -> Completion:
            # In doubt a text that is cut off counts as thinking, so that no draft is graded.
            return self.send(sent, request, read, is_open, if_in_doubt=True)[0]

        completion = self.caps.call(
            request.max_tokens, lambda cap: self.parameters.call(body | {"max_tokens": cap}, send)
        )
        if server.is_reloaded():
            raise self._reloaded()
        return completion

    def _with_opening(
        self, completion: Completion, sent: Body, request: Request, if_in_doubt: bool
    ) -> Completion:
        """A chat that is cut off before any tag is thinking if the template wrote the opening tag."""
        openings = self._openings[request.thinking]
        if completion.thinking_open or (completion.finish_reason == "stop" and request.schema is None):
            openings.add(completion.thinking_open)
        if (
            completion.finish_reason != "length"
            or request.schema is not None
            or thinking.thinking_end(completion.text)
        ):
            return completion
        with suppress(UserError):
            is_open = self.template.is_open(self._render(sent))
            # With no text at all, the server's parser has taken the opening tag that the model wrote.
            text = completion.text if is_open or completion.text.strip() else thinking.OPEN
            return replace(completion, text=text, thinking_open=is_open)
        # Finished replies show it, with the thinking off too: a server may take a switch and ignore it.
        return replace(completion, thinking_open=True in openings if len(openings) == 1 else if_in_doubt)

    def _counted(self, cut: Completion, answer: Streamed, sent: Body, request: Request) -> Completion:
        """A server gives no count for a call that was cancelled."""
        with suppress(UserError):
            tokenizer = self._tokenizer()
            tokens = cut.tokens or max(answer.pieces, len(tokenizer.encode(cut.text)))
            prompt = cut.prompt_tokens or len(tokenizer.encode(sent.get("prompt") or self._render(sent)))
            return replace(cut, tokens=tokens, prompt_tokens=prompt)
        return with_counts(cut, answer, request)

    def _read(self, text: str, is_open: bool) -> str:
        """Kimi's prompts show no marker, so the first reply that opens with one tells the family."""
        if self.server().tokenizer and not self.template.is_known:
            for family in FORMATS.values():
                if family != THINK and text.lstrip().startswith(family.open.strip()):
                    self.template = Template(self._probe, (family.open, family.close))
        return self.template.read(text, is_open)

    def _reloaded(self) -> UserError:
        return UserError(
            f"The server at {self._address.url} holds other weights than when this command began. Run the "
            "command again: answers of the earlier weights are kept apart, and are not used for these."
        )

    def _with_thinking_tokens(self, completion: Completion) -> Completion:
        tokenizer = self.server().tokenizer
        if tokenizer is None or completion.tokens is None or completion.thinking_tokens is not None:
            return completion
        end = thinking.thinking_end(completion.text, completion.thinking_open)
        if end in (0, len(completion.text)):
            return replace(
                completion, thinking_tokens=completion.tokens if end or completion.thinking_open else 0
            )
        with suppress(UserError):  # A reply that is paid for is not given up for a count.
            opening = self.template.format.open if completion.thinking_open else ""
            written = self.template.turn(opening, completion.text[:end])
            count = min(len(tokenizer.encode(written)), completion.tokens)
            completion = replace(completion, thinking_tokens=count)
        return completion

    def _chat_body(self, request: Request) -> Body:
        if self.template.format != THINK:  # Our tags would be mere text to the model.
            turns = [thinking_apart(each, ["reasoning_content"], self._markers) for each in request.messages]
            request = replace(request, messages=turns)
        options = self.template.options(request.thinking)
        if options and request.thinking:
            self._note_once(
                f"thinks only if asked, so it is asked, with `{next(iter(options))}`. To keep its thinking "
                "off, use the no-thinking decoding."
            )
        return protocol.chat(request, self.server().dialect, options)

    def _render(self, chat: Body) -> str:
        return self._tokenizer().render(self.parameters.to_render(chat))

    @cached_property
    def template(self) -> Template:
        return Template(self._probe, self._markers)

    def _probe(self, options: Body) -> str | None:
        if (tokenizer := self.server().tokenizer) is None:
            return None
        try:
            return tokenizer.probe(
                self.parameters.to_render({"chat_template_kwargs": options} if options else {})
            )
        except protocol.Failed as error:
            # llama.cpp answers a template's error with 500.
            if options and (isinstance(error, protocol.Refused) or error.status == 500):
                return None
            raise

    def needs_reply_begun(self, request: Request) -> bool:
        """Under a template such as R1-Distill's, the model thinks whatever it is told."""
        if request.thinking or request.schema is not None:
            return False
        prompt = self.template.usual_prompt(think=False)
        return bool(prompt) and self.template.start(prompt, "", False, bool(request.tools))[0] != prompt

    def _tokenizer(self) -> RemoteTokenizer:
        if tokenizer := self.server().tokenizer:
            return tokenizer
        raise UserError(
            f"The server at {self._address.url} cannot continue a reply from a prefix: it does not show its "
            "chat template. Serve the model with SGLang, vLLM or llama.cpp, and let any gateway pass on "
            "/tokenize, /detokenize and /apply-template. Or use local weights, or ordinary decoding."
        )

    def _note_once(self, message: str) -> None:
        with self._lock:
            if message not in self._noted:
                self._noted.add(message)
                note(f"The server at {self._address.url} {message}")


def with_counts(completion: Completion, answer: Body, request: Request) -> Completion:
    """Where the server gave no count, a piece of its stream is a token. The rest is estimated."""
    pieces = answer.pieces if isinstance(answer, Streamed) else 0
    is_by_token = len(completion.text) <= LONGEST_MEAN_TOKEN * pieces
    return replace(
        completion,
        tokens=completion.tokens or (pieces if is_by_token else thinking.estimate_tokens(completion.text)),
        prompt_tokens=completion.prompt_tokens or estimate_prompt_tokens(request),
    )
