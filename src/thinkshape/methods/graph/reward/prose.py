"""Thinking that was done anywhere but in the steps of the graph."""

import re
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

from thinkshape.core.arithmetic import read_calculations
from thinkshape.core.mermaid import FoundGraph, Graph
from thinkshape.core.thinking import estimate_tokens

FREE_LABEL_TOKENS = 40
FREE_REPLY_TOKENS = 60
CHEAP_PROSE_TOKENS = 30

_COMMENT_OR_EDGE_TEXT = re.compile(r"%%[^\n]*|(?<=[->])\|[^|\n]{0,2000}\|")


@dataclass(frozen=True)
class Prose:
    tokens: int
    results: frozenset[Fraction]

    @classmethod
    def around(cls, found: FoundGraph, graph: Graph, reply: str) -> "Prose":
        beside = "\n".join([found.prose, *_COMMENT_OR_EDGE_TEXT.findall(found.source)]).strip()
        tokens = estimate_tokens(beside) + _excess(reply, FREE_REPLY_TOKENS)
        tokens += sum(_excess(label, FREE_LABEL_TOKENS) for label in graph.nodes.values())
        calculations = read_calculations(f"{beside}\n{reply}")
        return cls(tokens, frozenset(abs(c.value) for c in calculations if c.result))

    def faults(self, computed: set[Fraction]) -> Counter[str]:
        """The reply may repeat what the graph `computed`."""
        return Counter(
            {
                "prose token": min(self.tokens, CHEAP_PROSE_TOKENS),
                "excess prose token": max(0, self.tokens - CHEAP_PROSE_TOKENS),
                "work outside the graph": len(self.results - computed),
            }
        )


def _excess(text: str, allowance: int) -> int:
    return max(0, estimate_tokens(text) - allowance)
