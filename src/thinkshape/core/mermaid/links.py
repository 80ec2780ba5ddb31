"""The arrow between two nodes. Its text is skipped: a Graph has no edge labels."""

import re
from collections.abc import Container
from dataclasses import dataclass

from thinkshape.core.mermaid.labels import label_pattern
from thinkshape.core.mermaid.scanner import Scanner
from thinkshape.core.mermaid.syntax import (
    BACKWARD_ARROW,
    BLANKS,
    LOOSE_ID,
    NODE_AHEAD,
    STRICT_ARROW,
    WRONG_ARROW,
)

# Bounded, because a miss is not an error and would rescan the line for every link on it.
_LOOSE_TEXT = r"[^\n]{1,200}?"


def _with_text(opener: str, character: str, closer: str) -> str:
    text = rf'(?:"`[^`"]++`"|"[^`"][^"]*+")?(?:(?!{closer}){character})*+'
    return rf"[xo<]?{opener}\s*+(?![xo<]?{closer}){text}{closer}"


ARROW = re.compile(rf"\s*+{STRICT_ARROW}")
ARROW_WITH_TEXT = re.compile(
    r"\s*+(?P<link>"
    + _with_text("--", r'(?:[^"-]|-(?!-))', r"(?:--++[xo>]|---++)")
    + "|"
    + _with_text("==", r'[^"=]', r"(?:==++[xo>]|===++)")
    + "|"
    + _with_text(r"-\.", r'[^".]', r"-?\.++-[xo>]?")
    + ")"
)
ARROW_WITH_LOOSE_TEXT = re.compile(
    rf"{BLANKS}(?:--|==|-\.|-(?=[ |])){_LOOSE_TEXT}(?:{WRONG_ARROW}|---)(?={BLANKS}{NODE_AHEAD})"
)
MISTAKEN_ARROW = re.compile(rf"\s*+(?:{WRONG_ARROW}|--(?=\|))")
BACKWARD = re.compile(rf"{BLANKS}{BACKWARD_ARROW}")
HEADLESS = re.compile(
    rf"{BLANKS}(?:--|==|>>?|[-–—](?= ))(?={BLANKS}(?P<target>{LOOSE_ID})(?P<label>[\[({{])?)"
)
EXTRA_HEAD = re.compile(">")
EDGE_ID = re.compile(rf'{BLANKS}(\w(?:\w|-(?!-))*+)@(?![{{"])')

PIPE = re.compile(r"\s*+\|")
PIPE_TEXT = label_pattern(r"\|")
TARGET = re.compile(rf"{BLANKS}{NODE_AHEAD}")
LOOSE_PIPE_TEXT = re.compile(rf"[^\n]*?\|(?:>|{WRONG_ARROW})?(?=\s*+{NODE_AHEAD})")
QUOTED_TEXT = re.compile(rf'{BLANKS}(?:"[^"\n]*+"|\[[^\[\]\n]*+\])(?={BLANKS}{NODE_AHEAD})')
SPACE = re.compile(BLANKS)
SPACE_OR_LINE_BREAKS = re.compile(r"\s*+")


@dataclass(frozen=True)
class Link:
    id: str | None
    backward: bool


def read_link(scanner: Scanner, known_nodes: Container[str]) -> Link | None:
    edge_id = scanner.take(EDGE_ID)
    backward = False
    if scanner.take(ARROW):
        scanner.take_as_repair(EXTRA_HEAD, "wrong arrow")
        _skip_text_after_arrow(scanner)
    elif scanner.take_as_repair(MISTAKEN_ARROW, "wrong arrow"):
        _skip_text_after_arrow(scanner)
    elif _take_arrow_with_text(scanner):
        scanner.take(SPACE_OR_LINE_BREAKS)
    elif scanner.take_as_repair(BACKWARD, "backward arrow"):
        backward = True
        _skip_text_after_arrow(scanner)
    elif not _take_headless_arrow(scanner, known_nodes):
        return scanner.fail("expected an arrow after an edge id") if edge_id else None
    return Link(edge_id[1] if edge_id else None, backward)


def _take_arrow_with_text(scanner: Scanner) -> bool:
    arrow = scanner.peek(ARROW_WITH_TEXT)
    # Mermaid lets the text run on to an arrow on a later line, which no writer means.
    if arrow and not (scanner.forgiving and "\n" in arrow["link"]):
        scanner.position = arrow.end()
        return True
    return bool(scanner.take_as_repair(ARROW_WITH_LOOSE_TEXT, "malformed edge label"))


def _take_headless_arrow(scanner: Scanner, known_nodes: Container[str]) -> bool:
    """`A -- B` is a link, but `A -- half` is an edge label that was cut off."""
    arrow = scanner.peek(HEADLESS)
    if not arrow or not (arrow["label"] or arrow["target"] in known_nodes):
        return False
    scanner.forgive("wrong arrow")
    scanner.position = arrow.end()
    scanner.take(SPACE)
    return True


def _skip_text_after_arrow(scanner: Scanner) -> None:
    if not scanner.take(PIPE):
        scanner.take_as_repair(QUOTED_TEXT, "malformed edge label")
        scanner.take(SPACE_OR_LINE_BREAKS)
        return
    text = scanner.peek(PIPE_TEXT)
    if text and (not scanner.forgiving or TARGET.match(scanner.text, text.end())):
        scanner.position = text.end()
    elif not scanner.take_as_repair(LOOSE_PIPE_TEXT, "malformed edge label"):
        scanner.fail("an edge label is not closed, or no node follows it")
    scanner.take(SPACE_OR_LINE_BREAKS if scanner.forgiving else SPACE)
