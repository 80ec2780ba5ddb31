"""A statement that draws: nodes joined by links, as in `A[x] & B --> C --> D`."""

import re

from thinkshape.core.mermaid.builder import Builder
from thinkshape.core.mermaid.labels import read_label
from thinkshape.core.mermaid.lines import GRAPH_MARK
from thinkshape.core.mermaid.links import read_link
from thinkshape.core.mermaid.scanner import Scanner
from thinkshape.core.mermaid.shape_data import read_shape_data
from thinkshape.core.mermaid.syntax import BLANKS, KEYWORD, LINK_START, LOOSE_ID, NODE_AHEAD, STRICT_ID

MERMAID_ID = re.compile(STRICT_ID)
MEANT_ID = re.compile(LOOSE_ID)
QUOTED_ID = re.compile(r'"([^"\n]++)"')
CLASS = re.compile(f":::{STRICT_ID}")
LOOSE_CLASS = re.compile(rf"{BLANKS}:::{BLANKS}{LOOSE_ID}")
CLASS_BEFORE_LABEL = re.compile(r":::\w++(?=[\[({])")
AMPERSAND = re.compile(r"[^\S\n]++&[^\S\n]++")
LOOSE_AMPERSAND = re.compile(rf"{BLANKS}(?:&&?|[,，+](?={BLANKS}{NODE_AHEAD})|and(?= {NODE_AHEAD})){BLANKS}")

STATEMENT_END = re.compile(rf"{BLANKS}[;\n]")
COMMENT = re.compile(rf"{BLANKS}(?:%%|//|#|<!--|/\*).*+")
NEXT_STATEMENT = re.compile(
    rf"[^\S\n]++(?={KEYWORD}|{LOOSE_ID}(?:[\[({{]|{BLANKS}(?:&|{LINK_START})))",
)
NOTE = re.compile(rf"{BLANKS}(?::(?!:)[^;\n]*+|[.,。；](?={BLANKS}\n))")
NOTE_AFTER_LABEL = re.compile(rf"{BLANKS}(?:[\w(]|[-=.,] (?=[^\s>]))[^;\n]*+")


def read_chain(scanner: Scanner, builder: Builder, one_line: bool) -> None:
    """`one_line` says that the graph has lost its line breaks, so a space may end the statement."""
    group, labelled = _read_group(scanner, builder)
    linked = False
    while link := read_link(scanner, builder.nodes):
        previous = group
        group, labelled = _read_group(scanner, builder)
        builder.connect(*((group, previous) if link.backward else (previous, group)))
        if link.id:
            builder.edge_ids.add(link.id)
        linked = True
    if scanner.take(STATEMENT_END) or scanner.take_as_repair(COMMENT, "comment after a statement"):
        return
    # With less to go on, `Step 1 --> Step 2` would be read as three statements.
    may_run_on = (linked or labelled) if one_line else (linked and labelled)
    if not (may_run_on and scanner.take_as_repair(NEXT_STATEMENT, "statements on one line")):
        _skip_note(scanner, labelled)


def _read_group(scanner: Scanner, builder: Builder) -> tuple[list[str], bool]:
    """The ids of nodes joined by `&`, and whether the last one has a label."""
    group = []
    while True:
        node = _read_id(scanner)
        scanner.take_as_repair(CLASS_BEFORE_LABEL, "malformed style")
        label = read_label(scanner)
        if not scanner.take(CLASS):
            scanner.take_as_repair(LOOSE_CLASS, "malformed style")
        label = read_shape_data(scanner) or label
        builder.add_node(node, label)
        group.append(node)
        if not (scanner.take(AMPERSAND) or scanner.take_as_repair(LOOSE_AMPERSAND, "malformed node list")):
            return group, label is not None


def _read_id(scanner: Scanner) -> str:
    if quoted := scanner.take_as_repair(QUOTED_ID, "quoted id"):
        return quoted[1]
    found = scanner.take(MEANT_ID if scanner.forgiving else MERMAID_ID) or scanner.fail("expected a node")
    node = found[0]
    # What follows can make a keyword, as in `click A`, or a link, as in `x--> B`.
    mermaid_id = MERMAID_ID.match(scanner.text, found.start(), found.end() + len("--"))
    # To a pattern, the last characters of x² and x₁ are letters; to Mermaid they are not.
    only_letters = all(character.isascii() or character.isalpha() for character in node)
    if not (mermaid_id and mermaid_id[0].startswith(node) and only_letters):
        scanner.forgive("keyword or symbol in an id")
    return node


def _skip_note(scanner: Scanner, labelled: bool) -> None:
    note = scanner.peek(NOTE) or (scanner.peek(NOTE_AFTER_LABEL) if labelled else None)
    if not note or GRAPH_MARK.search(note[0]):
        scanner.fail("expected a whole link or the end of the statement")
    scanner.forgive("text after a statement")
    scanner.position = note.end()
