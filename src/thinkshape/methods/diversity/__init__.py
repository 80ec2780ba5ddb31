"""Thinking as prose that tags its candidate answers and its changes of approach (DiScO)."""

from thinkshape.methods.diversity.method import DiversityMethod

__all__ = ["DiversityMethod"]
