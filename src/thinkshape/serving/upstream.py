"""The one server behind the proxy. It is called with the headers of whichever client a thread works for."""

import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

from thinkshape.core.settings import Server
from thinkshape.models.served import ServedModel
from thinkshape.models.served.address import Address

# What is found out about a model is found out anew after so long, since its server may have been restarted.
REMEMBERED_SECONDS = 300
REMEMBERED_MODELS = 256
LONGEST_NAME = 1000
_KEYS = ("authorization", "api-key", "x-api-key")
# These are about one connection, or about the proxy as a web site.
_NOT_PASSED = (
    *("connection", "keep-alive", "transfer-", "te", "trailer", "upgrade", "expect", "proxy-", "content-"),
    *("host", "accept-encoding", "date", "server", "cookie", "set-cookie", "access-control-", "alt-svc"),
    *("strict-transport-security", "x-thinkshape-"),
)
_NOT_PASSED_KINDS = tuple(name for name in _NOT_PASSED if name.endswith("-"))

Headers = list[tuple[bytes, bytes]]


class HungUp(Exception):
    """The client has gone."""


class Client:
    """`response` is the server's latest to a call made for it."""

    def __init__(self, headers: Headers) -> None:
        self.headers = passed_on(headers)
        self.response: httpx2.Response | None = None
        self.has_gone = False
        self._socket: socket.socket | None = None

    def hang_up(self) -> None:
        """From any thread. Unlike closing a socket, this wakes the thread that waits on it."""
        self.has_gone = True
        with suppress(OSError):
            if self._socket:
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def trace(self, event: str, details: Mapping[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
            if self.has_gone:
                self.hang_up()


client: ContextVar[Client] = ContextVar("client")


class Upstream:
    def __init__(self, address: Address, timeout: float, markers: tuple[str, str] | None) -> None:
        self.address, self.markers = address, markers
        self.settings = Server(timeout=timeout, retries=0)  # Whether to try again is for the client to say.
        # A call is cancelled through its socket, so each has one of its own.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx2.Client(
            transport=httpx2.HTTPTransport(limits=limits),  # So that no proxy of the environment is used.
            follow_redirects=False,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            event_hooks={"request": [_on_request], "response": [_on_response]},
        )
        self._remembered = lru_cache(REMEMBERED_MODELS)(self._new_model)

    def model(self, name: object) -> ServedModel:
        """What a server shows depends on the key. Only a salted hash tells one key from another."""
        keys = hash(tuple(value for key, value in client.get().headers if key.decode("latin-1") in _KEYS))
        is_name = isinstance(name, str) and 0 < len(name) <= LONGEST_NAME
        period = time.monotonic() // REMEMBERED_SECONDS
        return self._remembered(name if is_name else self.address.model, keys, period)

    def _new_model(self, name: str | None, *_: object) -> ServedModel:
        return ServedModel(replace(self.address, model=name), self.settings, self.markers, self.http)


def passed_on(headers: Headers) -> Headers:
    named = ((name.decode("latin-1").lower(), value) for name, value in headers)
    return [
        (name.encode("latin-1"), value)
        for name, value in named
        if not (name in _NOT_PASSED or name.startswith(_NOT_PASSED_KINDS))
    ]


def _on_request(request: httpx2.Request) -> None:
    caller = client.get()
    caller.response = None
    request.headers.update(caller.headers)
    if request.url.path.endswith("/completions"):  # Other clients may be waiting for what the rest find out.
        if caller.has_gone:
            raise HungUp
        request.extensions["trace"] = caller.trace


def _on_response(response: httpx2.Response) -> None:
    client.get().response = response
