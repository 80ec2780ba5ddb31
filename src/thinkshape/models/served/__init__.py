"""Generation by an OpenAI-compatible server. Threads may share one model."""

import hashlib
import json
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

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
from thinkshape.models.served.stream import Looped, read_stream
from thinkshape.models.template import Template
from thinkshape.progress import note

# Longer pieces of a stream hold several tokens each.
LONGEST_MEAN_TOKEN = 8


class _InRun(NamedTuple):
    """The weights that a run's stages are named for. Its first need no mention in those names."""

    weights: str
    are_first: bool


class ServedModel:
    """Answers its requests one after another. The server is first called when it is first needed."""

    def __init__(self, address: str, settings: Server, markers: Sequence[str] | None = None) -> None:
        self._address = Address.parse(address)
        self._settings, self._markers = settings, markers
        self._credentials = Credentials(self._address, settings)
        self._is_known = False  # Whether a run has used its name.
        self._served: Served | None = None
        self._last_failure: tuple[float, UserError] | None = None
        self._in_run: _InRun | None = None
        self._parameters = protocol.Parameters(settings.extra_body, self._note_once)
        self._caps = protocol.Caps()
        self._lock, self._contacting = threading.Lock(), threading.Lock()
        self._noted: set[str] = set()
        # Whether the template opened the thinking of finished replies, with the thinking on and off.
        self._openings = {True: set[bool](), False: set[bool]()}

    @property
    def model_id(self) -> str:
        return self._address.model or self._server().model

    @property
    def name(self) -> str:
        """Short, and fit for a file name."""
        last = re.split(r"[/\\]", self.model_id.rstrip("/"))[-1].removesuffix(".gguf")
        return re.sub(r"[^\w.-]+", "-", last).strip(".-")[:60] or "served"

    @property
    def fingerprint(self) -> str:
        identity = [self._credentials.filled(self._address.url), self.model_id, self._settings.extra_body]
        weights, are_first = self._in_run or (self._server().weights, False)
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
        return self._server().tokenizer is not None

    def check_can_continue(self) -> None:
        self._tokenizer()

    def count_tokens(self, text: str) -> int:
        tokenizer = self._server().tokenizer
        return len(tokenizer.encode(text)) if tokenizer else thinking.estimate_tokens(text)

    def token_offset(self, text: str, share: float) -> int:
        """The character at which the first `share` of the text's tokens ends."""
        if not 0 < share < 1:
            return len(text) if share >= 1 else 0
        if not (tokenizer := self._server().tokenizer):
            offset = round(share * len(text))
            space = max(text.rfind(mark, 0, offset + 1) for mark in " \n")
            return space if space > offset // 2 else offset  # Some languages have no spaces.
        tokens = tokenizer.encode(text)
        # A token may end inside a character, and some tokenizers put a space in front.
        head = tokenizer.decode(tokens[: round(share * len(tokens))]).rstrip("\ufffd")
        return min(len(head if text.startswith(head) else head.removeprefix(" ")), len(text))

    def _server(self) -> Served:
        """The first contact is made once, however many threads ask."""
        from thinkshape.models.served.connection import Connection  # Its HTTP client is slow to import.

        asked_at = time.monotonic()
        with self._contacting:
            # Threads that waited while one failed do not each try in turn.
            if self._last_failure and self._last_failure[0] > asked_at:
                raise self._last_failure[1]
            if not self._served:
                connection = Connection(self._address, self._settings, self._credentials)
                try:
                    self._served = Served(connection, self._is_known, self._credentials.has_key)
                except UserError as error:
                    self._last_failure = (time.monotonic(), error)
                    raise
            return self._served

    def _contact_in_run(self, seen: dict[str, str]) -> str | None:
        """The server's weights, if it is up and says. A name that the run has used needs no check."""
        url, name = self._address.url, self._address.model
        self._is_known = f"{name}@{url}" in seen
        try:
            server = self._server()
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
            return self._continue(request) if self._needs_reply_begun(request) else self._chat(request)
        if self._server().tokenizer or request.prefix.strip() != thinking.OPEN:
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
        is_open = self._template.is_open(self._template.usual_prompt(request.thinking))
        completion = self._call(self._chat_body(request), request, is_open)
        openings = self._openings[request.thinking]
        if completion.thinking_open or (completion.finish_reason == "stop" and request.schema is None):
            openings.add(completion.thinking_open)
        has_tags = thinking.thinking_end(completion.text) > 0
        if has_tags or completion.finish_reason != "length" or request.schema is not None:
            return completion
        # Cut off before any tag: this is thinking if the template wrote the opening tag.
        with suppress(UserError):
            return replace(completion, thinking_open=self._template.is_open(self._render(request)))
        # Until a finished reply shows otherwise it counts as thinking, so that no draft is graded.
        # That holds with the thinking off too: a server may take a switch and ignore it.
        return replace(completion, thinking_open=openings != {False})

    def _continue(self, request: Request) -> Completion:
        """As a last message, the prefix would pass through the template, which may close or drop thinking."""
        prompt = self._render(request)
        prompt, is_open = self._template.start(prompt, request.prefix, request.thinking, bool(request.tools))
        body = {"prompt": prompt} | self._server().dialect.rendered
        return replace(self._call(body, request, is_open), thinking_open=is_open)

    def _call(self, body: protocol.Body, request: Request, is_open: bool) -> Completion:
        server = self._server()
        weights = server.weights
        if self._in_run and weights is not None and (weights or "unknown") != self._in_run.weights:
            raise self._reloaded()
        sampling = protocol.sampling(request, server.dialect, self._template.format)
        body = {"model": server.model} | body | sampling | protocol.options(request, "messages" in body)

        def send(sent: protocol.Body) -> Completion:
            cap = sent.get("max_completion_tokens", sent.get("max_tokens"))
            read = partial(
                protocol.read_completion,
                cap=cap,
                note=self._note_once,
                context=server.context,
                read=partial(self._read, is_open=is_open),
                stop=request.stop,
            )

            def so_far(answer: protocol.Body) -> Completion:
                if "prompt" in sent:
                    return replace(read(answer), thinking_open=is_open)
                completion = read(answer)
                if thinking.thinking_end(completion.text) or request.schema is not None:
                    return completion
                with suppress(UserError):
                    return replace(completion, thinking_open=self._template.is_open(self._render(request)))
                return replace(completion, thinking_open=self._openings[request.thinking] == {True})

            path = "/completions" if "prompt" in sent else "/chat/completions"
            watch = partial(read_stream, read=so_far if request.stop_loops else None)
            try:
                return server.connection.ask(path, sent, read, is_billed=True, read_events=watch)
            except Looped as loop:
                return self._billed(replace(so_far(loop.answer), max_tokens=cap), request, sent, loop.pieces)

        completion = self._caps.call(
            request.max_tokens, lambda cap: self._parameters.call(body | {"max_tokens": cap}, send)
        )
        if server.is_reloaded():
            raise self._reloaded()
        return completion

    def _billed(self, cut: Completion, request: Request, sent: protocol.Body, pieces: int) -> Completion:
        """A server gives no count for a call that was cancelled."""
        is_by_token = len(cut.text) <= LONGEST_MEAN_TOKEN * pieces
        tokens = pieces if is_by_token else thinking.estimate_tokens(cut.text)
        prompt_tokens = estimate_prompt_tokens(request)
        with suppress(UserError):
            tokenizer = self._tokenizer()
            tokens = max(pieces, len(tokenizer.encode(cut.text)))
            prompt_tokens = len(tokenizer.encode(sent.get("prompt") or self._render(request)))
        return replace(cut, tokens=cut.tokens or tokens, prompt_tokens=cut.prompt_tokens or prompt_tokens)

    def _read(self, text: str, is_open: bool) -> str:
        """Kimi's prompts show no marker, so the first reply that opens with one tells the family."""
        if self._server().tokenizer and not self._template.is_known:
            for family in FORMATS.values():
                if family != THINK and text.lstrip().startswith(family.open.strip()):
                    self._template = Template(self._probe, (family.open, family.close))
        return self._template.read(text, is_open)

    def _reloaded(self) -> UserError:
        return UserError(
            f"The server at {self._address.url} holds other weights than when this command began. Run the "
            "command again: answers of the earlier weights are kept apart, and are not used for these."
        )

    def _with_thinking_tokens(self, completion: Completion) -> Completion:
        tokenizer = self._server().tokenizer
        if tokenizer is None or completion.tokens is None or completion.thinking_tokens is not None:
            return completion
        end = thinking.thinking_end(completion.text, completion.thinking_open)
        if end in (0, len(completion.text)):
            return replace(
                completion, thinking_tokens=completion.tokens if end or completion.thinking_open else 0
            )
        with suppress(UserError):  # A reply that is paid for is not given up for a count.
            opening = self._template.format.open if completion.thinking_open else ""
            written = self._template.turn(opening, completion.text[:end])
            count = min(len(tokenizer.encode(written)), completion.tokens)
            completion = replace(completion, thinking_tokens=count)
        return completion

    def _chat_body(self, request: Request) -> protocol.Body:
        if self._template.format != THINK:  # Our tags would be mere text to the model.
            turns = [thinking_apart(each, ["reasoning_content"], self._markers) for each in request.messages]
            request = replace(request, messages=turns)
        options = self._template.options(request.thinking)
        if options and request.thinking:
            self._note_once(
                f"thinks only if asked, so it is asked, with `{next(iter(options))}`. To keep its thinking "
                "off, use the no-thinking decoding."
            )
        return protocol.chat(request, self._server().dialect, options)

    def _render(self, request: Request) -> str:
        return self._tokenizer().render(self._parameters.to_render(self._chat_body(request)))

    @cached_property
    def _template(self) -> Template:
        return Template(self._probe, self._markers)

    def _probe(self, options: protocol.Body) -> str | None:
        if (tokenizer := self._server().tokenizer) is None:
            return None
        try:
            return tokenizer.probe(
                self._parameters.to_render({"chat_template_kwargs": options} if options else {})
            )
        except protocol.Failed as error:
            # llama.cpp answers a template's error with 500.
            if options and (isinstance(error, protocol.Refused) or error.status == 500):
                return None
            raise

    def _needs_reply_begun(self, request: Request) -> bool:
        """Under a template such as R1-Distill's, the model thinks whatever it is told."""
        if request.thinking or request.schema is not None:
            return False
        prompt = self._template.usual_prompt(think=False)
        return bool(prompt) and self._template.start(prompt, "", False, bool(request.tools))[0] != prompt

    def _tokenizer(self) -> RemoteTokenizer:
        if tokenizer := self._server().tokenizer:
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
