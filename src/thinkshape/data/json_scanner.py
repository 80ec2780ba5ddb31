"""JSON text read a value at a time, so that a long list is never held whole."""

import json
import re
from typing import Any, TextIO

from thinkshape.data.rows import MAX_ROW_CHARACTERS

CHUNK_CHARACTERS = 1 << 18
# The decoder reports a cut-off word or escape, such as -Infinity, at its start.
LONGEST_WORD = 16

_SPACE = re.compile(r"[ \t\n\r]*")


class TooLong(Exception):
    """A value runs past the limit for one row."""


class JsonScanner:
    def __init__(self, text: TextIO, decoder: json.JSONDecoder) -> None:
        self._text, self._decoder = text, decoder
        self._held, self._at = "", 0
        self._lines = self._columns = 0  # Before what is held.

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            if space := _SPACE.match(self._held, self._at):
                self._at = space.end()
            if self._at < len(self._held) or not self._read_more():
                return self._held[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, self._at = self._decoder.raw_decode(self._held, self._at)
            except json.JSONDecodeError as error:
                message, offset = error.msg, error.pos - self._at
                may_be_cut = message.startswith("Unterminated") or len(self._held) - error.pos < LONGEST_WORD
            else:
                return value
            if may_be_cut and len(self._held) - self._at > MAX_ROW_CHARACTERS:
                raise TooLong
            if not (may_be_cut and self._read_more()):
                raise self.error(message, offset)

    def error(self, message: str, offset: int = 0) -> json.JSONDecodeError:
        """With its line and column in the whole text."""
        error = json.JSONDecodeError(message, self._held, self._at + offset)
        error.colno += self._columns if error.lineno == 1 else 0
        error.lineno += self._lines
        return error

    def _read_more(self) -> bool:
        done, rest = self._held[: self._at], self._held[self._at :]
        self._lines += done.count("\n")
        self._columns = len(done) - done.rfind("\n") - 1 + (0 if "\n" in done else self._columns)
        # Doubling keeps the time linear for a value of many chunks.
        more = self._text.read(max(CHUNK_CHARACTERS, min(len(rest), MAX_ROW_CHARACTERS + 1 - len(rest))))
        self._held, self._at = rest + more, 0
        return bool(more)
