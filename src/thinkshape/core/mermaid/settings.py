"""Statements that draw no link: subgraphs, styles, clicks, directions and titles."""

import re

from thinkshape.core.mermaid.builder import Builder
from thinkshape.core.mermaid.graph import MAX_SUBGRAPH_DEPTH
from thinkshape.core.mermaid.labels import SHAPES
from thinkshape.core.mermaid.scanner import Scanner
from thinkshape.core.mermaid.syntax import BLANKS, DIRECTION, ENTITY_TAIL, LINK_START, STRICT_ID

_GAP = r"[^\S\n]++"
_END = r"(?=[;\n])"
_STYLE = rf"(?:[A-Za-z0-9!$%'+.?_/: \t]|#(?!{ENTITY_TAIL})|-(?![->.]))++"
_STYLES = rf"{_STYLE}(?:,{_STYLE})*+{_END}"
_STRING = r'"[^"]++"'
_SETTING_WORD = "(?:style|linkStyle|classDef|class|click)"
_NOT_A_NODE = rf"(?!{BLANKS}(?:[&\[({{]|:::|@\{{|{LINK_START}))"

STYLE = re.compile(rf"style{_GAP}(?P<node>{STRICT_ID}){_GAP}{_STYLES}")
LINK_STYLE = re.compile(
    rf"linkStyle{_GAP}(?:default|(?P<edges>[0-9]{{1,9}}(?:,[0-9]{{1,9}})*+)){_GAP}{_STYLES}"
)
OTHER_SETTING = re.compile(
    rf"classDef{_GAP}{STRICT_ID}{_GAP}{_STYLES}"
    rf"|class{_GAP}{STRICT_ID}{_GAP}{STRICT_ID}{_END}"
    rf"|click{_GAP}\S++ (?:(?:href )?{_STRING}(?: {_STRING})?(?: _(?:self|blank|parent|top))?"
    rf"|(?:call [^(;\n]++\([^()\n]*+\)|{STRICT_ID})(?: {_STRING})?){_END}"
    rf"|direction{_GAP}{DIRECTION}[^;\n]*+"
    r"|acc(?:Title|Descr)\s*+:\s*+.*+|accDescr\s*+\{[^}]*+\}"
)
CUT_OFF_SETTING = re.compile(rf"{_SETTING_WORD}(?:{_GAP}\w++)?{BLANKS}\n")
MALFORMED_SETTING = re.compile(rf"{_SETTING_WORD}{_NOT_A_NODE}{_GAP}[^\s;]++{_GAP}[^;\n]++")

SUBGRAPH = re.compile(
    rf'subgraph(?! direction TB)(?:{_GAP}(?P<id>(?:{_STRING}|[^\[\](){{}}<>|=@,;"~\n])++)|{_END})'
)
LOOSE_SUBGRAPH = re.compile(
    rf"(?i:subgraph)(?=[\s;]){_NOT_A_NODE}{BLANKS}(?P<id>[^\[;\n]*+)(?:\[[^;\n]*\]|{_END})"
)
TITLE_OPENER = re.compile(r"\[")
LINE_END = re.compile(_END)
END = re.compile(r"(?a:end\b)")
END_ALONE = re.compile(rf"end(?=[\s;]){_NOT_A_NODE}(?: subgraph)?")


def read_setting(scanner: Scanner, builder: Builder) -> bool:
    """Whether such a statement stood at the scanner."""
    if _read_subgraph(scanner, builder) or _read_end(scanner, builder):
        return True
    if style := scanner.take(STYLE):
        builder.add_node(style["node"])
        return True
    if link_style := scanner.take(LINK_STYLE):
        if link_style["edges"] and max(map(int, link_style["edges"].split(","))) >= len(builder.edges):
            scanner.forgive("malformed style")
        return True
    if scanner.peek(CUT_OFF_SETTING):
        scanner.fail("an unfinished style or click statement")
    return bool(scanner.take(OTHER_SETTING) or scanner.take_as_repair(MALFORMED_SETTING, "malformed style"))


def _read_subgraph(scanner: Scanner, builder: Builder) -> bool:
    start = scanner.position
    subgraph = scanner.take(SUBGRAPH)
    if subgraph and not _take_title(scanner, subgraph["id"] or ""):
        scanner.position = start
        subgraph = None
    subgraph = subgraph or scanner.take_as_repair(LOOSE_SUBGRAPH, "malformed subgraph title")
    if not subgraph:
        return False
    builder.subgraph_ids.add((subgraph["id"] or "").strip())
    builder.open_subgraphs += 1
    if builder.open_subgraphs > MAX_SUBGRAPH_DEPTH:
        scanner.fail(f"subgraphs nested more than {MAX_SUBGRAPH_DEPTH} deep")
    return True


def _take_title(scanner: Scanner, name: str) -> bool:
    if '"' not in name and not all(character.isascii() or character.isalpha() for character in name):
        return False
    if scanner.take(TITLE_OPENER) and not scanner.take(SHAPES["["]):
        return False
    return bool(scanner.peek(LINE_END))


def _read_end(scanner: Scanner, builder: Builder) -> bool:
    if not scanner.take(END_ALONE if scanner.forgiving else END):
        return False
    if builder.open_subgraphs:
        builder.open_subgraphs -= 1
    else:
        scanner.forgive("end with no subgraph")
    return True
