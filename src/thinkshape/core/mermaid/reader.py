"""Flowchart source in, Graph out: first as Mermaid reads it, and failing that as it was meant."""

import re
from dataclasses import replace

from thinkshape.core.mermaid.builder import Builder
from thinkshape.core.mermaid.chains import read_chain
from thinkshape.core.mermaid.cleanup import with_mermaid_quirks, without_wrapping
from thinkshape.core.mermaid.graph import MAX_CHARACTERS, Graph, GraphError
from thinkshape.core.mermaid.lines import (
    BARE_NODE,
    CHAIN_START,
    GRAPH_MARK,
    HEADER,
    LIST_MARKER,
    SETTING_START,
)
from thinkshape.core.mermaid.scanner import Scanner
from thinkshape.core.mermaid.settings import read_setting
from thinkshape.core.mermaid.syntax import BLANKS, DIRECTION

MERMAID_HEADER = re.compile(
    rf"\s*+(?:graph|flowchart(?:-elk)?)\b{BLANKS}(?:\n|(?:{DIRECTION}|BR|[<>^v])(?:;|{BLANKS}\n))"
)
OTHER_DIAGRAM = re.compile(r"\s*+(?:[a-z]++Diagram|mindmap|gantt|pie|journey|timeline|digraph)\b(?!\[)")
LANGUAGE_NAME = re.compile(r"\s*+mermaid\s++(?=graph|flowchart)")
SEPARATORS = re.compile(r"[\s;]*+")
COMMENT = re.compile(r"(?:%%|//|#|<!--).*+")
PROSE_LINE = re.compile(rf"(?:(?!{GRAPH_MARK.pattern}).)++(?=\n)")
PROSE_AFTER_SEMICOLON = re.compile(rf"(?:(?!{GRAPH_MARK.pattern})[^;\n])++(?=[;\n])")


def parse_graph(source: str) -> Graph:
    """Read a Mermaid flowchart, forgiving mistakes whose intent is plain. Raises GraphError."""
    if len(source) > MAX_CHARACTERS:
        line = source.count("\n", 0, MAX_CHARACTERS) + 1
        raise GraphError(f"Line {line}: more than {MAX_CHARACTERS:,} characters.")
    text = without_wrapping(source)
    try:
        return _read_as_written(Scanner(with_mermaid_quirks(text), forgiving=False))
    except GraphError:
        pass
    graph = _read_as_meant(Scanner(text, forgiving=True))
    return graph if graph.repairs else replace(graph, repairs=("text that Mermaid misreads",))


def _read_as_written(scanner: Scanner) -> Graph:
    builder = Builder(scanner)
    if not scanner.take(MERMAID_HEADER):
        scanner.fail("no header")
    while scanner.take(SEPARATORS) and not scanner.at_end():
        if not read_setting(scanner, builder):
            read_chain(scanner, builder, one_line=False)
    return _finish(scanner, builder)


def _read_as_meant(scanner: Scanner) -> Graph:
    builder = Builder(scanner)
    if scanner.peek(OTHER_DIAGRAM):
        scanner.fail("this kind of diagram is not a flowchart")
    scanner.take_as_repair(LANGUAGE_NAME, "malformed header")
    has_header = bool(scanner.take(MERMAID_HEADER))
    one_line = False
    while (gap := scanner.take(SEPARATORS)) and not scanner.at_end():
        starts_line = gap.start() == 0 or "\n" in scanner.text[gap.start() - 1 : gap.end()]
        if header := scanner.take_as_repair(HEADER, "second header" if has_header else "malformed header"):
            if not (has_header or builder.edges):
                # A lone word above the header is a title, not a node.
                builder.nodes = {node: label for node, label in builder.nodes.items() if label != node}
            has_header, one_line = True, header["one_line"] is not None
        elif not (read_setting(scanner, builder) or _skip_prose(scanner, starts_line)):
            read_chain(scanner, builder, one_line)
    if not builder.nodes or not (has_header or builder.edges or "[" in scanner.text):
        scanner.position = 0
        scanner.fail("no flowchart here; one starts with `graph TD` and has nodes")
    if not has_header:
        scanner.forgive("no header")
    return _finish(scanner, builder)


def _skip_prose(scanner: Scanner, starts_line: bool) -> bool:
    if scanner.take_as_repair(COMMENT, "malformed comment"):
        return True
    scanner.take_as_repair(LIST_MARKER, "list marker")
    if any(scanner.peek(start) for start in (CHAIN_START, SETTING_START, BARE_NODE)):
        return False
    return bool(scanner.take_as_repair(PROSE_LINE if starts_line else PROSE_AFTER_SEMICOLON, "line of prose"))


def _finish(scanner: Scanner, builder: Builder) -> Graph:
    if builder.open_subgraphs:
        scanner.forgive("subgraph with no end")
    return builder.graph()
