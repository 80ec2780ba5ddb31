"""Calls to a server, tried again until they give a usable answer.

They are plain HTTP, since the `openai` client sends what it finds in the environment to any server.
"""

import json
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2

from thinkshape.core.errors import UserError
from thinkshape.core.settings import Server
from thinkshape.models.budget import on_lost
from thinkshape.models.served.address import Address, Credentials, is_loopback
from thinkshape.models.served.protocol import (
    TRY_LATER,
    BrokeOff,
    Failed,
    Silent,
    explanation,
    quoted,
    refusal,
)
from thinkshape.models.served.stream import events_in, read_stream

Answer = TypeVar("Answer")
# Takes a URL, headers, a body (with none, it is a GET) and the seconds for which the server may be silent.
Send = Callable[[str, dict[str, str], bytes, float], httpx2.Response]

CONNECT_SECONDS = 5
LOOK_UP_SECONDS = 20
FIRST_DELAY_SECONDS = 0.5
LONGEST_DELAY_SECONDS = 8
LONGEST_ASKED_DELAY_SECONDS = 120
# A gateway gave up on the server behind it, which may have gone on to write the reply.
GATEWAY_GAVE_UP = (408, 502, 504, 520, 524)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


@dataclass
class _Fault(Exception):
    """One that may pass. `is_lost` says that the server may have written, and billed, a reply."""

    error: UserError
    is_lost: bool
    delay: float | None = None


class Connection:
    """A proxy brings its own way to `send`. Its clients are waiting, so its look-ups give up sooner."""

    def __init__(
        self, address: Address, settings: Server, credentials: Credentials, send: Send | None = None
    ) -> None:
        self.address = address
        self._settings = settings
        self._credentials = credentials
        self._transport = send or _pooled(address, settings, credentials)
        self._look_up_seconds = CONNECT_SECONDS if send else LOOK_UP_SECONDS

    def look_up(self, path: str, read: Callable[[Any], Answer], retries: int = 0) -> Answer:
        """A quick GET."""
        retries = min(retries, self._settings.retries)
        return _retried(lambda: self._attempt(path, None, self._look_up_seconds, read), retries)

    def ask(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        read: Callable[[Any], Answer],
        is_billed: bool = False,
        read_events: Callable[[Iterator[str]], Any] = read_stream,
    ) -> Answer:
        """POST the body, or GET. `read` takes the answer's JSON, and raises ValueError if it is malformed.

        If the server streams, `read_events` makes that JSON of its events. The call ends when it returns.
        """
        timeout, retries = self._settings.timeout, self._settings.retries
        return _retried(lambda: self._attempt(path, body, timeout, read, read_events), retries, is_billed)

    def _attempt(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        seconds: float,
        read: Callable[[Any], Answer],
        read_events: Callable[[Iterator[str]], Any] = read_stream,
    ) -> Answer:
        said = ""

        def events(response: httpx2.Response) -> Iterator[str]:
            nonlocal said
            for event in events_in(response.iter_bytes()):
                yield (said := event)

        try:
            with closing(self._send(path, body, seconds)) as response, suppress(ValueError, RecursionError):
                if response.headers.get("Content-Type", "").lower().startswith("text/event-stream"):
                    return read(read_events(events(response)))
                return read(json.loads(said := response.read().decode(errors="replace")))
        except httpx2.RequestError as error:
            raise _Fault(self._no_answer(error, seconds), not isinstance(error, _NEVER_SENT)) from None
        with suppress(ValueError, RecursionError):
            said = json.dumps(json.loads(said))  # So that no escape can disguise the key.
        malformed = BrokeOff(
            f"The server at {self.address.url} kept giving malformed replies, or breaking them off"
            f"{quoted(self._credentials.blanked(said))}. "
            f"Check the address: it usually ends in /v1. {TRY_LATER}",
            said=self._credentials.blanked(said),
        )
        raise _Fault(malformed, is_lost=True)

    def _send(self, path: str, body: Mapping[str, Any] | None, seconds: float) -> httpx2.Response:
        url = self._credentials.filled(self.address.url + path if path.startswith("/") else path)
        # Half an emoji, as JSON allows, cannot be sent as UTF-8.
        content = json.dumps(body, ensure_ascii=False, default=str).encode(errors="replace") if body else b""
        headers = {"Content-Type": "application/json"} if content else {}
        if body and body.get("stream"):  # llama.cpp hangs up after a stream, even in the next call's midst.
            headers |= {"Connection": "close", "Accept-Encoding": "identity"}
        response = self._transport(url, headers, content, seconds)
        if response.is_success:
            return response
        response.read()
        try:
            said = explanation(response.json())
        except (ValueError, RecursionError):
            said = response.text
        status, said = response.status_code, self._credentials.blanked(said)
        refused = refusal(self.address.url, status, said, self._credentials.cure)
        delay = _asked_delay(response.headers)
        if type(refused) is Failed and (delay or 0) <= LONGEST_ASKED_DELAY_SECONDS:
            raise _Fault(refused, status in GATEWAY_GAVE_UP, delay)
        raise refused

    def _no_answer(self, error: Exception, seconds: float) -> UserError:
        if isinstance(error, httpx2.TimeoutException) and not isinstance(error, _NEVER_SENT):
            return Silent(
                f"The server at {self.address.url} gave no answer in {seconds:g} seconds. "
                "Raise `timeout`, or lower `concurrency`, and run the command again."
            )
        cause = quoted(self._credentials.blanked(str(error)))
        return UserError(
            f"The server at {self.address.url} cannot be reached{cause}. "
            "Check that it is running, and the host and port."
        )


def _pooled(address: Address, settings: Server, credentials: Credentials) -> Send:
    http = httpx2.Client(
        headers=credentials.headers,
        follow_redirects=False,
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=settings.concurrency),
        # A proxy named in the environment cannot reach this machine's loopback.
        trust_env=not is_loopback(urlsplit(address.url).hostname),
    )

    def send(url: str, headers: dict[str, str], content: bytes, seconds: float) -> httpx2.Response:
        method, timeout = "POST" if content else "GET", httpx2.Timeout(seconds, connect=CONNECT_SECONDS)
        request = http.build_request(method, url, content=content or None, headers=headers, timeout=timeout)
        return http.send(request, stream=True)

    return send


def _retried(attempt: Callable[[], Answer], retries: int, is_billed: bool = False) -> Answer:
    for failed in count():
        try:
            return attempt()
        except _Fault as caught:
            fault = caught
        if is_billed and fault.is_lost:
            on_lost.get()(failed < retries)
        if failed == retries:
            break
        backoff = min(FIRST_DELAY_SECONDS * 2 ** min(failed, 10), LONGEST_DELAY_SECONDS)
        time.sleep(fault.delay or backoff * random.SystemRandom().uniform(0.75, 1))
    # Raised out here, so that it carries no trace of the client's error, which may quote the key.
    raise fault.error


def _asked_delay(headers: httpx2.Headers) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(headers[name]) / per_second)
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
