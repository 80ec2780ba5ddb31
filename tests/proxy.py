"""The proxy on loopback, in this process, and the official client to call it with."""

from contextlib import contextmanager
from threading import Thread
from typing import NamedTuple

import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from thinkshape.decoding import make_decoding
from thinkshape.decoding.policy import Policy
from thinkshape.models.served.address import Address
from thinkshape.serving.start import prepare

QUESTION = [{"role": "user", "content": "What is 2 + 2?"}]


class Answer(NamedTuple):
    thinking: str
    content: str
    finish_reason: str
    tokens: int


def policy_of(name="loop-stop", **settings):
    return Policy(None, {"all": make_decoding(name, settings)})


class Proxy:
    def __init__(self, root):
        self.root, self.url = root, f"{root}/v1"
        self.http = httpx2.Client(base_url=root, trust_env=False, timeout=60, verify=False)
        self.client = openai.OpenAI(base_url=self.url, api_key="key", max_retries=0, http_client=self.http)

    def post(self, headers=None, **body):
        body = {"model": "fake-model", "messages": QUESTION} | body
        return self.http.post("/v1/chat/completions", json=body, headers=headers)

    def complete(self, stream, **options):
        """A stream is put together by the client's own code."""
        options = {"model": "fake-model", "messages": QUESTION} | options
        if not stream:
            return self.client.chat.completions.create(**options)
        state, ids, endings = ChatCompletionStreamState(), set(), []
        usage = {"include_usage": True}
        for chunk in self.client.chat.completions.create(stream=True, stream_options=usage, **options):
            state.handle_chunk(chunk)
            ids.add(chunk.id)
            endings += [choice.index for choice in chunk.choices if choice.finish_reason]
        assert len(ids) == 1 and sorted(endings) == list(range(options.get("n", 1)))
        return state.current_completion_snapshot

    def ask(self, stream, **options):
        whole = self.complete(stream, **options)
        message, reason = whole.choices[0].message, whole.choices[0].finish_reason
        assert message.role == "assistant"
        thoughts = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or ""
        return Answer(
            thoughts.strip(), (message.content or "").strip(), reason, whole.usage.completion_tokens
        )


@contextmanager
def proxy_for(url, policy=None, timeout=60, log=None):
    server, listener = prepare(Address.parse(url), policy or policy_of(), "127.0.0.1", 0, timeout, None, log)
    proxy = Proxy(f"http://127.0.0.1:{listener.getsockname()[1]}")
    Thread(target=server.run, args=([listener],), daemon=True).start()
    try:
        yield proxy
    finally:
        proxy.http.close()
        server.should_exit = server.force_exit = True
