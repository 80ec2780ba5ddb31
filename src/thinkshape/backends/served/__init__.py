"""Models behind an OpenAI-compatible server."""

from thinkshape.backends.served.address import Address, is_served
from thinkshape.backends.served.model import ServedModel

__all__ = ["Address", "ServedModel", "is_served"]
