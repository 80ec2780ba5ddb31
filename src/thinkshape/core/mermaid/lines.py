"""Tells lines of a flowchart from lines of prose, by how they begin."""

import re

from thinkshape.core.mermaid.syntax import (
    BLANKS,
    DIRECTION,
    LINK_START,
    LOOSE_ID,
    NODE_AHEAD,
    STRICT_ARROW,
    WRONG_ARROW,
)

_LINE_END = rf"{BLANKS}(?:;|$)"
_FORMULA = rf"\([^()\n]*+\){BLANKS}(?:[a-z]++ |[+*/]|[-=] )"
_LINK = rf"(?:{STRICT_ARROW}|--|-\.|{LINK_START}{BLANKS}(?:[|\"]|$|{NODE_AHEAD}))"
# Bounded, because a miss would rescan the line for every statement on it.
_FLAG = r">[^\[\]\n]{0,1000}+\]"
_CUT_OFF_LINK = r"(?: ?[-=~<&@]{1,2}| -\.)$"

LIST_MARKER = re.compile(rf"(?:[-*•]|[0-9]++[.)]) ++(?={LOOSE_ID}(?:\[|{BLANKS}{LINK_START}))")
CHAIN_START = re.compile(
    rf"{LOOSE_ID}(?:{BLANKS}(?:[\[{{&]|@\{{|:::|{_LINK})|(?!{_FORMULA})\(|{_FLAG}|{_CUT_OFF_LINK})"
    rf"|{WRONG_ARROW}{BLANKS}(?:\||{NODE_AHEAD})",
    re.MULTILINE,
)
SETTING_START = re.compile(
    rf"%%|subgraph\b|end{_LINE_END}|direction {DIRECTION}|acc(?:Title|Descr)\b|click \S++ (?:\"|call |href )"
    rf"|(?:style|linkStyle|classDef|class|click)(?: [^\s;]++){{0,2}}{_LINE_END}"
    r"|(?:style|linkStyle|classDef) \S++ [\w-]++:",
    re.MULTILINE,
)
BARE_NODE = re.compile(rf"{LOOSE_ID}(?<![?!]){_LINE_END}", re.MULTILINE)

# Text with one of these in it is never dropped as prose: a node or an edge could go with it.
GRAPH_MARK = re.compile(r"[-=–—.~]>|[→⟶⇒⟹←]|<-|\w\[|\w[({]\"| --- ")

HEADER = re.compile(
    rf"(?i:graph|flowchart)(?:-elk)?(?:{BLANKS}:?{BLANKS}(?P<direction>(?i:{DIRECTION})\b|(?<= )[A-Z]{{2}}\b)"
    rf"{BLANKS}(?:[;:]|(?=%%)|$|(?P<one_line>(?=subgraph |{NODE_AHEAD})))|{_LINE_END})",
    re.MULTILINE,
)
