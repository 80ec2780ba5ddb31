"""A flowchart as plain data."""

from dataclasses import dataclass, field

# Mermaid's own defaults, so that whatever is read here can also be drawn.
MAX_CHARACTERS = 50_000
MAX_NODES = 10_000
MAX_EDGES = 5_000
MAX_SUBGRAPH_DEPTH = 100


class GraphError(ValueError):
    """Text that cannot be read as a flowchart. The message names the line and the cause."""


@dataclass(frozen=True)
class Graph:
    """`nodes` maps ids to labels, in order of first appearance. `edges` keeps duplicates and self-loops.

    `repairs` says what the reader forgave. It is empty if Mermaid accepts the source as written.
    """

    nodes: dict[str, str]
    edges: list[tuple[str, str]]
    repairs: tuple[str, ...] = field(default=(), compare=False)
