"""Collects nodes and edges, within the limits."""

from collections.abc import Sequence

from thinkshape.core.mermaid.graph import MAX_EDGES, MAX_NODES, Graph
from thinkshape.core.mermaid.scanner import Scanner


class Builder:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.nodes: dict[str, str] = {}
        self.edges: list[tuple[str, str]] = []
        self.edge_ids: set[str] = set()
        self.subgraph_ids: set[str] = set()
        self.open_subgraphs = 0

    def add_node(self, node: str, label: str | None = None) -> None:
        if node in self.edge_ids:
            return
        self.nodes[node] = self.nodes.get(node, node) if label is None else label
        if len(self.nodes) > MAX_NODES:
            self.scanner.fail(f"more than {MAX_NODES:,} nodes")

    def connect(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        # Checked first, because `A & B & ... --> C & D & ...` multiplies.
        if len(self.edges) + len(sources) * len(targets) > MAX_EDGES:
            self.scanner.fail(f"more than {MAX_EDGES:,} edges")
        if not self.edge_ids.isdisjoint([*sources, *targets]):
            self.scanner.fail("an edge's id is used as a node")
        self.edges += [(source, target) for source in sources for target in targets]

    def graph(self) -> Graph:
        frames = self.subgraph_ids - {node for edge in self.edges for node in edge}
        nodes = {node: label for node, label in self.nodes.items() if node not in frames}
        return Graph(nodes, self.edges, tuple(self.scanner.repairs))
