"""A position in flowchart text, and the record of what has been forgiven up to it."""

import re
from typing import NoReturn

from thinkshape.core.mermaid.graph import GraphError

EXCERPT_LENGTH = 40


class Scanner:
    """With `forgiving` off, it reads as Mermaid does, and every repair is an error."""

    def __init__(self, text: str, forgiving: bool) -> None:
        self.text = text
        self.forgiving = forgiving
        self.position = 0
        self.repairs: dict[str, None] = {}

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.position)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := self.peek(pattern):
            self.position = match.end()
        return match

    def take_as_repair(self, pattern: re.Pattern[str], repair: str) -> re.Match[str] | None:
        match = self.take(pattern) if self.forgiving else None
        if match:
            self.forgive(repair)
        return match

    def forgive(self, repair: str) -> None:
        if not self.forgiving:
            self.fail(repair)
        self.repairs[repair] = None

    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def fail(self, cause: str) -> NoReturn:
        position = min(self.position, len(self.text.rstrip()))
        line = self.text.count("\n", 0, position) + 1
        excerpt = self.text[position:].partition("\n")[0].strip()[:EXCERPT_LENGTH]
        raise GraphError(f"Line {line}: {cause}" + (f", at {excerpt!r}." if excerpt else "."))
