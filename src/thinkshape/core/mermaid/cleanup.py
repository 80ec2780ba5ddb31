"""What is taken out of the source before it is read. Line numbers stay as they were."""

import re

from thinkshape.core.mermaid.syntax import BLANKS, DIRECTION, KEYWORD

OPENING_FENCE = re.compile(rf"\A\s*+(?:```++|~~~++){BLANKS}(?:(?i:mermaid)\b|\w*+(?={BLANKS}\n))")
FRONT_MATTER = re.compile(rf"\A\s*+---{BLANKS}\n(?:.*+\n)*?{BLANKS}---{BLANKS}$", re.MULTILINE)
DIRECTIVE = re.compile(r"%%\{\s*+\w(?:.*?(?P<closed>\}%%)|.*)", re.DOTALL)
COMMENT_LINE = re.compile(rf"^{BLANKS}%%(?!\{{).++", re.MULTILINE)

HTML_TAG = re.compile(r"<[A-Za-z0-9_][^>]*+(?P<closed>>)?")
HTML_ATTRIBUTE = re.compile(r'="([^"]*+)"')
STYLE_WORDS = ("style", "classDef")
DIRECTION_ANYWHERE = re.compile(rf"direction\s++{DIRECTION}")
KEYWORD_FIRST = re.compile(rf"\s*+(?:{KEYWORD}|default\b)")


def without_wrapping(source: str) -> str:
    """The statements alone: no code fence, front matter, directives or comment lines."""
    text = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    trimmed = text.rstrip()
    if trimmed.endswith("```") or (trimmed.endswith("~~~") and OPENING_FENCE.match(text)):
        text = trimmed.rstrip(trimmed[-1])
    text = OPENING_FENCE.sub(_line_breaks, text)
    text = DIRECTIVE.sub(lambda found: _line_breaks(found) if found["closed"] else found[0], text)
    text = COMMENT_LINE.sub("", text)
    return FRONT_MATTER.sub(_line_breaks, text) + "\n"


def with_mermaid_quirks(text: str) -> str:
    """Mermaid applies these three rules to raw text, so they also strike inside labels."""
    text = HTML_TAG.sub(lambda tag: HTML_ATTRIBUTE.sub(r"='\1'", tag[0]) if tag["closed"] else tag[0], text)
    return "\n".join(_with_greedy_direction(without_style_semicolon(line)) for line in text.split("\n"))


def without_style_semicolon(line: str) -> str:
    """Mermaid drops the last `;` after a style's colour, so that `#fff;` is no entity code."""
    for word in STYLE_WORDS:
        before, semicolon, after = line.rpartition(";")
        if semicolon and any("#" in part.partition(":")[2] for part in before.partition(word)[2].split()):
            line = before + after
    return line


def _with_greedy_direction(line: str) -> str:
    """`direction LR` anywhere on a line swallows all of it but a leading keyword."""
    if not DIRECTION_ANYWHERE.search(line):
        return line
    keyword = KEYWORD_FIRST.match(line)
    return f"{keyword[0] if keyword else ''} direction TB"


def _line_breaks(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")
