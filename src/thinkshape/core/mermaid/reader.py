"""Flowchart source in, Graph out."""

import re

from thinkshape.core.mermaid.graph import Graph, GraphError

NODE = re.compile(r'\s*(\w+)(?:\["([^"]*)"\]|\[([^\]]*)\])?\s*')
LINK = re.compile(r"-+>(?:\|[^|]*\|)?")


def parse_graph(source: str) -> Graph:
    nodes: dict[str, str] = {}
    edges: list[tuple[str, str]] = []
    for number, line in enumerate(source.split("\n"), 1):
        line = line.strip().rstrip(";")
        if not line or line.startswith(("graph ", "flowchart ", "```", "%%")):
            continue
        position = 0
        sources: list[str] = []
        group: list[str] = []
        while node := NODE.match(line, position):
            nodes[node[1]] = (node[2] or node[3] or nodes.get(node[1], node[1])).replace("#quot;", '"')
            group.append(node[1])
            position = node.end()
            if line.startswith("&", position):
                position += 1
                continue
            edges += [(source, target) for source in sources for target in group]
            sources, group = group, []
            if not (link := LINK.match(line, position)):
                break
            position = link.end()
        if node is None or position < len(line):
            raise GraphError(f"Line {number}: cannot read {line[position:]!r}.")
    return Graph(nodes, edges)
