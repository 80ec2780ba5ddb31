"""A node's brackets and the label inside them."""

import re

from thinkshape.core.mermaid.entities import decode
from thinkshape.core.mermaid.loose_labels import label_ends_at, read_loose_label
from thinkshape.core.mermaid.scanner import Scanner

QUOTED = r'"(?:`(?P<markdown>[^`"]++)`|(?P<quoted>[^`"][^"]*+))"(?!`)'
_PLAIN = r'[^\[\](){}|"]'
_SLANTED = r"(?:[^\[\](){}/\\]|[/\\](?!\]))"
_ELLIPSE = r'(?:[^\[\](){}"-]|-(?!\)))'


def label_pattern(closer: str, character: str = _PLAIN) -> re.Pattern[str]:
    """Only the start of a label may be in quotes. Mermaid skips `""` wherever it stands."""
    start = rf'(?:"")*+(?:{QUOTED}|(?!")(?={character}))(?!\s*+~~~)'
    return re.compile(rf'{start}(?P<plain>(?:""|{character})*+){closer}')


# Longest opener first.
SHAPES = {
    "(((": label_pattern(r"\)\)\)"),
    "((-": re.compile("(?!)"),  # Mermaid takes the last two for the start of an ellipse
    "((": label_pattern(r"\)\)"),
    "([": label_pattern(r"\]\)"),
    "(-": label_pattern(r"-\)", _ELLIPSE),
    "(": label_pattern(r"\)"),
    "[[": label_pattern(r"\]\]"),
    "[(": label_pattern(r"\)\]"),
    "[/": label_pattern(r"[/\\]\]", _SLANTED),
    "[\\": label_pattern(r"[/\\]\]", _SLANTED),
    "[": label_pattern(r"\]"),
    "{{": label_pattern(r"\}\}"),
    "{": label_pattern(r"\}"),
    ">": label_pattern(r"\]"),
}
OPENER = re.compile("|".join(map(re.escape, SHAPES)))
GAP_BEFORE_OPENER = re.compile(r"[^\S\n]++(?=[\[({])")


def read_label(scanner: Scanner) -> str | None:
    """The label after a node's id, or None if no bracket follows."""
    scanner.take_as_repair(GAP_BEFORE_OPENER, "space before a label")
    opener = scanner.peek(OPENER)
    if not opener:
        return None
    label = SHAPES[opener[0]].match(scanner.text, opener.end())
    if label and (not scanner.forgiving or label_ends_at(scanner.text, label.end())):
        scanner.position = label.end()
        in_quotes = label["markdown"] or label["quoted"] or ""
        return decode((in_quotes + label["plain"].replace('""', "")).strip())
    scanner.forgive("brackets or quotes in a label")
    return decode(read_loose_label(scanner))
