"""Benchmarks and training sets by name, from the hub or from a local folder."""

from thinkshape.data.benchmarks.catalogue import NamedSet, is_named, suggest_set
from thinkshape.data.benchmarks.reading import local_copies, named_rows, named_set

__all__ = ["NamedSet", "is_named", "local_copies", "named_rows", "named_set", "suggest_set"]
