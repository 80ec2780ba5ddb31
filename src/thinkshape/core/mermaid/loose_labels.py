"""Where a label that Mermaid rejects was meant to end, as in `A[f(x) = [0, 4)] --> B`."""

import re
from collections import Counter

from thinkshape.core.mermaid.scanner import Scanner
from thinkshape.core.mermaid.syntax import BLANKS, LINK_START, NODE_AHEAD

CLOSER_OF = {"[": "]", "(": ")", "{": "}", ">": "]"}
BRACKET = re.compile(r"[\[\](){}]")
OPENING_QUOTE = re.compile(rf'.[\[({{/\\]{{0,2}}{BLANKS}"')
CLOSING_QUOTE = re.compile(r'" ?[\])}/\\]{0,2}\Z')
LONGEST_CLOSING_QUOTE = 4

STATEMENT_GOES_ON = re.compile(
    rf"{BLANKS}(?:\n|%%|:::|@\{{|{LINK_START}|;{BLANKS}(?:[\n;]|%%|{NODE_AHEAD})|[&,]{BLANKS}{NODE_AHEAD})"
)
UNOPENED_CLOSER = re.compile(r"[^\[\](){}\n]*+[\])}]")
SWALLOWED_NODE = re.compile(rf'[>\n]{BLANKS}(?:\|[^|\n]*+\|{BLANKS})?\w++[\[({{]++"')


def label_ends_at(text: str, position: int) -> bool:
    return bool(STATEMENT_GOES_ON.match(text, position)) or not UNOPENED_CLOSER.match(text, position)


def read_loose_label(scanner: Scanner) -> str:
    start = scanner.position
    end = _find_end(scanner.text, start)
    inside = scanner.text[start + 1 : end]
    if end is None or SWALLOWED_NODE.search(inside) or ("\n" in inside and "-->" in inside):
        scanner.fail("a label is never closed")
    scanner.position = end + 1
    return _without_quotes(_without_inner_shape(inside).strip())


def _find_end(text: str, start: int) -> int | None:
    """The first closing bracket that balances the label's own and could end a node."""
    closer = CLOSER_OF[text[start]]
    quote = OPENING_QUOTE.match(text, start)
    still_open: Counter[str] = Counter()
    for bracket in BRACKET.finditer(text, start + 1):
        mark, position = bracket[0], bracket.start()
        if mark in CLOSER_OF:
            still_open[CLOSER_OF[mark]] += 1
            continue
        goes_on = STATEMENT_GOES_ON.match(text, position + 1)
        if quote and goes_on and _follows_quote(text, quote.end(), position):
            return position
        if mark == closer:
            balanced = not any(count > 0 for count in still_open.values())
            if balanced and label_ends_at(text, position + 1):
                return position
            # A half-open interval such as [0, 4) balances only when all kinds count together.
            if goes_on and not quote and min(still_open[closer], still_open.total()) <= 0:
                return position
        still_open[mark] -= 1
    return None


def _follows_quote(text: str, label_start: int, position: int) -> bool:
    return bool(CLOSING_QUOTE.search(text, max(label_start, position - LONGEST_CLOSING_QUOTE), position))


def _without_inner_shape(inside: str) -> str:
    """Drops the second pair of `A((f(x)))`, but not the brackets of `A[(a + b) * (c + d)]`."""
    opener = inside[:1]
    if opener not in ("[", "(", "{") or not inside.endswith(CLOSER_OF[opener]):
        return inside
    depth = 0
    for character in inside[:-1]:
        depth += (character == opener) - (character == CLOSER_OF[opener])
        if depth == 0:
            return inside
    return inside[1:-1]


def _without_quotes(label: str) -> str:
    if label[:1] + label[-1:] in ('""', "“”", "''"):
        label = label[1:-1]
    elif label.count('"') == 1:
        label = label.removeprefix('"')
    return label.replace('\\"', '"').strip()
