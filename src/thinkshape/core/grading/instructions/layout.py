"""The marks that a reply may be asked for. Each is found in one pass, since replies can run away."""

import json
import re

_BULLET = re.compile(r"^[^\S\n]*+(?:-|\*[^*])", re.MULTILINE)
# A bracket that never closes matches too, to the end of its line, or each would search that line again.
_BRACKETED = re.compile(r"\[[^\]\n]*+(\])?")
_EMPHASES = (re.compile(r"\*([^*\n]*+)\*"), re.compile(r"\*\*([^*\n]*+)\*\*"))
_FENCE = re.compile(r"\A```(?:json)?|```\Z", re.IGNORECASE)
_OPENING_WORD = re.compile(r"""\s*'*"*([^\s.,?!'"]*)""")


def bullets(reply: str) -> int:
    return len(_BULLET.findall(reply))


def placeholders(reply: str) -> int:
    return _BRACKETED.findall(reply).count("]")


def highlights(reply: str) -> int:
    return sum(bool(inner.strip()) for emphasis in _EMPHASES for inner in emphasis.findall(reply))


def has_title(reply: str) -> bool:
    titles = (line.partition("<<")[2].rpartition(">>")[0] for line in reply.split("\n"))
    return any(title.lstrip("<").rstrip(">").strip() for title in titles)


def is_quoted(reply: str) -> bool:
    text = reply.strip()
    return len(text) > 1 and text[0] == text[-1] == '"'


def is_json(reply: str) -> bool:
    try:
        json.loads(_FENCE.sub("", reply.strip()).strip())
    except (ValueError, RecursionError):
        return False
    return True


def divided(reply: str, divider: str) -> list[str] | None:
    """The parts between dividers. A divider may open or close the reply, but two in a row give None."""
    parts = [part.strip() for part in reply.split(divider)]
    return [part for part in parts if part] if all(parts[1:-1]) else None


def opening_word(paragraph: str) -> str:
    return next(_OPENING_WORD.finditer(paragraph))[1].lower()
