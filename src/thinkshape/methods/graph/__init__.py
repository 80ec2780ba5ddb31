"""Thinking as one Mermaid graph of steps (GoT-R1)."""

from thinkshape.methods.graph.method import GraphMethod

__all__ = ["GraphMethod"]
