"""GoT-R1's graph term. The paper names its parts and gives no formulas, so these are our reading."""

from collections import Counter

from thinkshape.core.mermaid import Graph
from thinkshape.methods.graph.topology import without_markers

MIN_NODES = 3
MAX_NODES = 20
MAX_EDGES_PER_NODE = 2


def paper_graph_score(graph: Graph) -> float:
    graph = without_markers(graph)
    edges = set(graph.edges)
    return (1 + _sparsity(len(graph.nodes), len(edges)) + _non_linearity(len(graph.nodes), edges)) / 3


def _sparsity(nodes: int, edges: int) -> float:
    if not nodes:
        return 0.0
    size = min(1, nodes / MIN_NODES, MAX_NODES / nodes)
    return size * min(1, MAX_EDGES_PER_NODE * nodes / edges) if edges else size


def _non_linearity(nodes: int, edges: set[tuple[str, str]]) -> float:
    children = Counter(source for source, _ in edges)
    parents = Counter(target for _, target in edges)
    branches = nodes - len(parents) >= 2 or max(children.values(), default=0) >= 2
    merges = max(parents.values(), default=0) >= 2
    return 0.5 * branches + 0.5 * merges
