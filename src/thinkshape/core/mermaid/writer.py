"""Graph in, flowchart source out."""

from thinkshape.core.mermaid.graph import Graph


def write_graph(graph: Graph) -> str:
    lines = ["graph TD"]
    for node, label in graph.nodes.items():
        parents = " & ".join(source for source, target in graph.edges if target == node)
        text = label.replace('"', "#quot;")
        lines.append(f'{parents}{" --> " if parents else ""}{node}["{text}"]')
    return "\n".join(lines)
