"""The proxy's endpoints, and the requests that it refuses."""

import asyncio
from _thread import start_new_thread
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from thinkshape.models.served.address import is_loopback
from thinkshape.serving.exchange import Exchange, Part, Proxy, error

LARGEST_REQUEST = 32 * 2**20


def make_app(proxy: Proxy, is_on_loopback: bool) -> ASGIApp:
    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(proxy.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def on_refusal(_: Request, refusal: Exception) -> Response:
        assert isinstance(refusal, HTTPException)
        reason = refusal.detail
        if refusal.status_code in (404, 405):
            reason = "The proxy serves POST /v1/chat/completions and GET /v1/models, /health and /metrics."
        return _refused(refusal.status_code, reason)

    routes = [
        Route("/v1/chat/completions", _InThread(proxy, Exchange.chat), methods=["POST"]),
        Route("/v1/models", _InThread(proxy, Exchange.list_models), methods=["GET"]),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: on_refusal})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        """Any page in a browser can call loopback, also under a name of its own that it points there."""
        headers = Request(scope).headers
        if "origin" in headers:
            await _refused(403, "The proxy takes no requests from web pages.")(scope, receive, send)
        elif is_on_loopback and not is_loopback(_host_in(headers.get("host", "localhost"))):
            await _refused(403, "On loopback, call the proxy localhost or 127.0.0.1.")(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


class _InThread:
    """A decoding is plain code that waits for its calls, so each request gets a thread, and never a queue."""

    def __init__(self, proxy: Proxy, work: Callable[[Exchange, bytes], None]) -> None:
        self._proxy, self._work = proxy, work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            content = await _content(Request(scope, receive))
        except ClientDisconnect:
            return
        parts, loop = asyncio.Queue[Part](), asyncio.get_running_loop()

        def put(part: Part) -> None:
            with suppress(RuntimeError):  # The proxy has shut down.
                loop.call_soon_threadsafe(parts.put_nowait, part)

        exchange = Exchange(self._proxy, scope["headers"], put)
        start_new_thread(self._work, (exchange, content))  # Thread.start would hold up every stream.
        # After the body, all that can be received is that the client has gone.
        gone = asyncio.ensure_future(receive())
        gone.add_done_callback(lambda _: exchange.client.hang_up())
        try:
            part = await parts.get()
            await send({"type": "http.response.start", "status": part.status, "headers": part.headers or []})
            while True:
                waiting = [part.content]
                while not parts.empty():
                    waiting.append((part := parts.get_nowait()).content)
                await send(
                    {"type": "http.response.body", "body": b"".join(waiting), "more_body": not part.is_last}
                )
                if part.is_last:
                    return
                part = await parts.get()
        finally:
            gone.cancel()


async def _content(request: Request) -> bytes:
    """A size that is declared is refused before it is read, and any other as soon as it is reached."""
    content, declared = bytearray(), int(request.headers.get("content-length", 0))
    if declared <= LARGEST_REQUEST:
        async for piece in request.stream():
            content += piece
            if len(content) > LARGEST_REQUEST:
                break
        else:
            return bytes(content)
    raise HTTPException(413, f"The request is larger than the proxy's limit of {LARGEST_REQUEST >> 20} MiB.")


def _refused(status: int, reason: str) -> Response:
    return Response(error(status, reason).content, status, media_type="application/json")


def _host_in(header: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{header}").hostname
    return None
