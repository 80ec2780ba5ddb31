"""What every decoding has, and the one that makes a single call."""

from collections.abc import Sequence
from typing import ClassVar, Protocol

from thinkshape.core.settings import Settings
from thinkshape.core.types import Completion, Model, Request


class Tokenizer(Protocol):
    def count_tokens(self, text: str) -> int: ...

    def token_offset(self, text: str, share: float) -> int:
        """Where in the text its first `share` of tokens ends."""
        ...


class Decoding(Settings):
    """Its fields are its settings. `decode` is written for one request; the caller batches across them."""

    name: ClassVar[str] = "standard"
    continues: ClassVar[bool] = False

    @property
    def max_calls(self) -> int:
        return 1

    def decode(self, request: Request, model: Model, tokenizer: Tokenizer) -> Completion:
        return only(model.generate([request]))


def only(completions: Sequence[Completion]) -> Completion:
    (completion,) = completions
    return completion
