"""A model whose tokens are words, and whose text is a function of the request."""

from dataclasses import replace
from math import log

from fake_server import TOKEN

from thinkshape.core import thinking
from thinkshape.core.errors import LEAST_ROOM, TooLong
from thinkshape.core.loops import LoopWatcher
from thinkshape.core.types import Completion, Request
from thinkshape.decoding import make_decoding
from thinkshape.tasks import TASKS

SYSTEM = {"role": "system", "content": "Put the answer in \\boxed{}."}
QUESTION = {"role": "user", "content": "What is half of one?"}


def text_of(request):
    return "\n".join(message["content"] for message in request.messages)


class WordModel:
    """It keeps every batch that it answered. A cap is lowered to what `context` leaves."""

    fingerprint = "words"

    def __init__(self, write, opens_thinking=False, context=None, continues=True, sureness=lambda text: 1.0):
        self._continues, self._sureness = continues, sureness
        self._write, self._opening, self._context = write, thinking.OPEN * opens_thinking, context
        self.batches, self.written, self._waiting = [], [], []

    @property
    def requests(self):
        return [request for batch in self.batches for request in batch]

    def decode(self, name, kind="math", cap=100, prefix="", **settings):
        request = Request([QUESTION] if kind == "ifeval" else [SYSTEM, QUESTION], cap, prefix)
        return make_decoding(name, settings).decode(request, self, self, TASKS[kind])

    def count_tokens(self, text):
        return len(TOKEN.findall(text))

    def token_offset(self, text, share):
        tokens = TOKEN.findall(text)
        return len("".join(tokens[: round(share * len(tokens))]))

    def can_continue(self):
        return self._continues

    def check_fits(self, request, *_):
        if self._context and self._read(request) + request.max_tokens > self._context:
            raise TooLong("It does not fit.")

    def unload(self):
        pass

    def submit(self, request, on_done):
        self.check_fits(replace(request, max_tokens=min(request.max_tokens, LEAST_ROOM)))
        self._waiting.append((request, on_done))

    def step(self):
        """As a local model with a batch of eight."""
        (requests, callbacks), self._waiting = zip(*self._waiting[:8], strict=True), self._waiting[8:]
        for on_done, completion in zip(callbacks, self.generate(requests), strict=True):
            on_done(completion)

    def generate(self, requests):
        for request in requests:
            self.check_fits(replace(request, max_tokens=min(request.max_tokens, LEAST_ROOM)))
        self.batches.append(list(requests))
        completions = [self._answer(request) for request in requests]
        self.written += completions
        return completions

    def _read(self, request):
        return self.count_tokens(text_of(request) + request.prefix)

    def _answer(self, request):
        tokens = TOKEN.findall(self._write(request))
        if self._context:
            room = self._context - self._read(request)
            request = replace(request, max_tokens=min(request.max_tokens, room))
        is_open = thinking.ends_inside_thinking(self._opening * request.thinking + request.prefix)
        text, watcher, stop, cancelled = "", LoopWatcher(), None, False
        for count, token in enumerate(tokens[: request.max_tokens], 1):
            text += token
            stop = next((each for each in request.stop if each in text), None)
            cancelled = (
                request.stop_loops and watcher.add(token) and thinking.split(text, is_open).reply is None
            )
            if stop or cancelled:
                text, tokens = text.partition(stop or "\0")[0], tokens[:count]
                break
        return Completion(
            text,
            tokens=min(len(tokens), request.max_tokens),
            thinking_tokens=self.count_tokens(text[: thinking.thinking_end(text, is_open)]),
            prompt_tokens=self._read(request),
            max_tokens=request.max_tokens,
            finish_reason="length" if cancelled or len(tokens) > request.max_tokens else "stop",
            cancelled=cancelled,
            logprob=log(sure) if request.logprobs and (sure := self._sureness(text)) else None,
            thinking_open=is_open,
        )


def in_turn(*texts, **options):
    turns = iter(texts)
    return WordModel(lambda request: next(turns), **options)


def parts_of(completion):
    return thinking.split(completion.text, completion.thinking_open)
