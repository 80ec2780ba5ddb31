"""Mermaid flowcharts: find one in a model's thinking, read it, write it."""

from thinkshape.core.mermaid.finder import FoundGraph, find_graph
from thinkshape.core.mermaid.graph import Graph, GraphError
from thinkshape.core.mermaid.reader import parse_graph
from thinkshape.core.mermaid.writer import write_graph

__all__ = ["FoundGraph", "Graph", "GraphError", "find_graph", "parse_graph", "write_graph"]
