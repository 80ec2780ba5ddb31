"""Mermaid's entity codes, such as `#quot;` and `#35;`."""

import re
import sys
from html.entities import html5

from thinkshape.core.mermaid.syntax import ENTITY_TAIL

ENTITY = re.compile(f"#{ENTITY_TAIL}")
SURROGATES = range(0xD800, 0xE000)


def encode(character: str) -> str:
    return "#quot;" if character == '"' else f"#{ord(character)};"


def decode(text: str) -> str:
    """A code that names no character stays as it is written."""
    return ENTITY.sub(lambda code: _character(code[0][1:-1]) or code[0], text)


def _character(name: str) -> str | None:
    if not name.isdigit():
        return html5.get(f"{name};")
    if len(name) > len(str(sys.maxunicode)) or int(name) > sys.maxunicode or int(name) in SURROGATES:
        return None
    return chr(int(name))
