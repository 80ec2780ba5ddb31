"""`serve`: the proxy."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thinkshape.api import serve as api
from thinkshape.cli import options


def serve(
    url: Annotated[str, Argument(help="The server to stand before, such as http://127.0.0.1:8000/v1.")],
    policy: Annotated[
        Path | None, Option(help="The policy.yaml of `tune`. Without one, only loops are stopped.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = api.HOST,
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 picks one.")] = api.PORT,
    timeout: Annotated[float, Option(help="The seconds for which the server may be silent.")] = api.TIMEOUT,
    markers: options.Markers = None,
    log: Annotated[
        Path | None, Option(help="Add every conversation and reply to this .jsonl file, for score and tune.")
    ] = None,
) -> None:
    """Run an OpenAI-compatible proxy that applies a policy."""
    api.serve(**options.keywords(locals()))
