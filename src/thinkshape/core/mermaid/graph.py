"""A flowchart as plain data."""

from dataclasses import dataclass, field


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
