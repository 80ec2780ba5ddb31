"""The proxy beside direct calls to a paced server on loopback, with 64 streams.

The server, `thinkshape serve` with no policy, and the clients each have a process. A reply is 200 tokens of a
real trace, 10 ms apart, and each client asks again when its reply has ended. The clients start all at once,
which gives the throughput, and then once more spread over one reply's time. Every request counts, the first
too. Memory is read after the first 1,000 of 10,000 short requests, and at the end. The server and the clients
are bare asyncio, so that their own slowness hides none of the proxy's.
"""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import psutil

sys.path.append(str(Path(__file__).parents[1]))
from public_data import read

STREAMS, TOKENS, PACE, ROUNDS = 64, 200, 0.01, 4
SHORT_TOKENS, WARM_UP, REQUESTS = 5, 1000, 10_000


def contenders(data: Path) -> dict[str, Callable[[], float]]:
    """Each call returns tokens a second, and prints the time to the first token."""
    first_tokens: dict[tuple[str, str], list[float]] = defaultdict(list)

    def run(name: str) -> float:
        with started(__file__, str(data)) as (_, port), started(*serve(port)) as (proxy, proxy_port):
            rates = {}
            for start, spread in (("at once", 0), ("spread", TOKENS * PACE)):
                rates[start], waits = asyncio.run(streams(port if name == "baseline" else proxy_port, spread))
                first_tokens[name, start].append(median(waits))
                added = median(first_tokens[name, start]) - median(first_tokens["baseline", start])
                print(
                    f"  starting {start}: first token after {median(waits):.1f} ms, and 95% within "
                    f"{quantiles(waits, n=20)[-1]:.1f}; so far {added:.1f} ms more than direct",
                    file=sys.stderr,
                )
            if name == "thinkshape" and len(first_tokens[name, start]) == 1:
                early, late = (memory(proxy, proxy_port, count) for count in (WARM_UP, REQUESTS - WARM_UP))
                print(
                    f"  {early:.1f} MB after {WARM_UP:,} requests, {late:.1f} after {REQUESTS:,}",
                    file=sys.stderr,
                )
        return rates["at once"]

    return {name: partial(run, name) for name in ("baseline", "thinkshape")}


def serve(port: int) -> list[str]:
    return ["-m", "thinkshape", "serve", f"http://127.0.0.1:{port}/v1", "--port", "0"]


@contextmanager
def started(*arguments: str) -> Iterator[tuple[psutil.Process, int]]:
    """A process, and the port that it names last in its first line."""
    with psutil.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, int(re.findall(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[-1])
        finally:
            process.terminate()


async def ask(port: int, tokens: int, pace: float) -> float:
    """The milliseconds to the first token."""
    began, messages = time.perf_counter(), [{"role": "user", "content": "What is 2 + 2?"}]
    body = json.dumps(
        {"model": "paced", "messages": messages, "stream": True, "max_tokens": tokens, "pace": pace}
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close"
    writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    received = await reader.readuntil(b"reasoning_content")
    wait = time.perf_counter() - began
    received += await reader.read()
    writer.close()
    if received.count(b"reasoning_content") != tokens or b"[DONE]" not in received:
        raise RuntimeError(f"A reply is not whole: {received[-300:]!r}")
    return 1000 * wait


async def streams(port: int, spread: float) -> tuple[float, list[float]]:
    async def client(place: int) -> tuple[float, list[float]]:
        await asyncio.sleep(spread * place / STREAMS)
        began = time.perf_counter()
        waits = [await ask(port, TOKENS, PACE) for _ in range(ROUNDS)]
        return ROUNDS * TOKENS / (time.perf_counter() - began), waits

    rates, waits = zip(*await asyncio.gather(*map(client, range(STREAMS))), strict=True)
    return sum(rates), [wait for each in waits for wait in each]


def memory(proxy: psutil.Process, port: int, requests: int) -> float:
    async def client(left: Iterator[int]) -> None:
        for _ in left:
            await ask(port, SHORT_TOKENS, 0)

    async def clients(left: Iterator[int]) -> None:
        await asyncio.gather(*(client(left) for _ in range(STREAMS)))

    asyncio.run(clients(iter(range(requests))))
    return float(proxy.memory_info().rss / 1e6)


async def paced_server(data: Path) -> None:
    trace = read(data / "traces" / "aime2024_r1_traces.jsonl")[0]["response"].removeprefix("<think>")
    head = {"id": "chatcmpl-paced", "object": "chat.completion.chunk", "created": 0, "model": "paced"}

    def framed(event: str) -> bytes:
        return b"%x\r\ndata: %s\n\n\r\n" % (len(event) + 8, event.encode())

    def chunk(delta: dict[str, str], reason: str | None = None) -> bytes:
        return framed(json.dumps(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}))

    chunks = [chunk({"reasoning_content": token}) for token in re.findall(r"\s*\S+", trace)[:TOKENS]]

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if size := re.search(rb"content-length: (\d+)", (await reader.readuntil(b"\r\n\r\n")).lower()):
            body, began = json.loads(await reader.readexactly(int(size[1]))), time.perf_counter()
            writer.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            for place, each in enumerate(chunks[: body["max_tokens"]], 1):
                await asyncio.sleep(began + place * body["pace"] - time.perf_counter())
                writer.write(each)
            writer.write(chunk({"content": "4"}, "stop") + framed("[DONE]") + b"0\r\n\r\n")
        else:
            writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    print(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", file=sys.stderr, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(paced_server(Path(sys.argv[1])))
