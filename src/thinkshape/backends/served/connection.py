"""Calls to a server, tried again until they give a usable answer."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import openai

from thinkshape.backends.served import failures
from thinkshape.backends.served.address import Address
from thinkshape.core.errors import UserError
from thinkshape.core.settings import Server

Answer = TypeVar("Answer")

CONNECT_SECONDS = 5
FIRST_CONTACT_SECONDS = 20
FIRST_CONTACT_RETRIES = 2
FIRST_DELAY_SECONDS = 0.5
LONGEST_DELAY_SECONDS = 8


class Connection:
    def __init__(self, address: Address, settings: Server, key: str) -> None:
        self.address = address
        self._settings = settings
        self._key = key
        limits = type(openai.DEFAULT_CONNECTION_LIMITS)
        self._client = openai.OpenAI(
            base_url=address.url,
            api_key=key or "none",  # The client insists on one.
            max_retries=settings.retries,
            timeout=openai.Timeout(settings.timeout, connect=CONNECT_SECONDS),
            http_client=openai.DefaultHttpxClient(
                limits=limits(max_connections=None, max_keepalive_connections=settings.concurrency),
                # A proxy named in the environment cannot reach this machine's loopback.
                trust_env=urlsplit(address.url).hostname not in ("localhost", "127.0.0.1", "::1"),
            ),
        )

    def check_reachable(self) -> None:
        """Fails within seconds on a wrong port, whereas a server that was there is given every retry."""
        client = self._client.with_options(
            max_retries=min(self._settings.retries, FIRST_CONTACT_RETRIES),
            timeout=openai.Timeout(FIRST_CONTACT_SECONDS, connect=CONNECT_SECONDS),
        )
        try:
            with suppress(openai.APIStatusError):
                client.get("/models", cast_to=bytes)
        except openai.APIConnectionError as error:
            raise self._unreachable(error) from None

    def ask(self, path: str, body: Mapping[str, Any] | None, read: Callable[[Any], Answer]) -> Answer:
        """POST the body, or GET. `read` takes the answer's JSON, and raises ValueError if it is malformed."""
        for attempt in range(self._settings.retries + 1):
            if attempt:
                time.sleep(min(FIRST_DELAY_SECONDS * 2 ** (attempt - 1), LONGEST_DELAY_SECONDS))
            answer = self._send(path, body).decode(errors="replace")
            try:
                return read(json.loads(answer))
            except (ValueError, RecursionError):
                continue
        with suppress(ValueError, RecursionError):
            answer = json.dumps(json.loads(answer))  # So that no escape can disguise the key.
        raise failures.Refused(
            f"The server at {self.address.url} kept giving malformed replies"
            f"{failures.quoted(failures.without_key(answer, self._key))}. "
            f"Check the address: it usually ends in /v1. {failures.TRY_LATER}"
        )

    def _send(self, path: str, body: Mapping[str, Any] | None) -> bytes:
        """The client itself retries after 429, 5xx, a time-out or a dropped connection."""
        try:
            if body is None:
                return self._client.get(path, cast_to=bytes)
            # Half an emoji, as JSON allows, cannot be sent as UTF-8.
            body = json.loads(json.dumps(body, ensure_ascii=False, default=str).encode(errors="replace"))
            return self._client.post(path, cast_to=bytes, body=body)
        except openai.APITimeoutError:
            failure = UserError(
                f"The server at {self.address.url} gave no answer in {self._settings.timeout:g} seconds. "
                "Raise `timeout`, or lower `concurrency`, and run the command again."
            )
        except openai.APIConnectionError as error:
            failure = self._unreachable(error)
        except openai.APIStatusError as error:
            said = failures.without_key(failures.explanation(error.body), self._key)
            variable = self._settings.api_key_env
            failure = failures.refusal(self.address.url, error.status_code, said, variable, bool(self._key))
        # Raised out here, so that it carries no trace of the client's error, which may quote the key.
        raise failure

    def _unreachable(self, error: Exception) -> UserError:
        cause = failures.without_key(str(error.__cause__ or error), self._key)
        return UserError(
            f"The server at {self.address.url} cannot be reached{failures.quoted(cause)}. "
            "Check that it is running, and the host and port."
        )
