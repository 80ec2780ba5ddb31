"""Models behind an OpenAI-compatible server."""

from thinkshape.backends.served.address import is_served
from thinkshape.backends.served.model import ServedModel

__all__ = ["ServedModel", "is_served"]
