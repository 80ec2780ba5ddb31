"""A text as pieces for the page to draw. Joined again, the pieces are the text, so it is stored only once.

A piece is a string, or a list: [kind, what opens it, the pieces inside, what closes it, details].
"""

import re
from typing import Any

from thinkshape.core import thinking
from thinkshape.core.loops import is_looping
from thinkshape.core.mermaid import Graph, GraphError, find_graph, parse_graph
from thinkshape.core.types import Completion
from thinkshape.methods.graph.topology import is_valid
from thinkshape.report.traces.folds import repeated_stretches
from thinkshape.report.traces.graphs import drawing, why_not_drawn
from thinkshape.report.traces.prose import Piece, Prose

MOST_CHARACTERS = 300_000
MOST_ANSWER_CHARACTERS = 300
_MAY_HOLD_GRAPH = re.compile(r"graph|flowchart|-->")
_THINKING = re.compile(rf"(\s*(?:{thinking.OPEN}\s*)?)(.*)", re.S)


class Typesetter:
    """Gathers what its pieces need: `math` has the MathML of their formulas."""

    def __init__(self, most_characters: int = MOST_CHARACTERS) -> None:
        self._most = most_characters
        self._prose = Prose()
        self.math = self._prose.math
        self.has_graphs = False
        self.shortened = 0

    def text(self, text: str, loops: bool = False) -> list[Piece]:
        if len(text) > self._most:
            self.shortened += 1
            half = self._most // 2
            gap = ["gap", "", [], "", len(text) - 2 * half]
            return [*self.text(text[:half], loops), gap, *self.text(text[-half:], loops)]
        pieces: list[Piece] = []
        done = 0
        for start, end in repeated_stretches(text) if loops else ():
            pieces += [*self._prose.pieces(text[done:start]), ["fold", text[start:end], [], ""]]
            done = end
        return pieces + self._prose.pieces(text[done:])

    def answer(self, answer: str) -> list[Piece]:
        if len(answer) > MOST_ANSWER_CHARACTERS:
            return [answer[:MOST_ANSWER_CHARACTERS] + "…"]
        return self._prose.value(answer)

    def completion(self, completion: Completion, answer: str | None) -> list[Piece]:
        """A "thinking" piece, a "reply" piece, or both. `answer` is the one that the completion gave."""
        text = completion.text
        parts, loops = thinking.split(text, completion.thinking_open), is_looping(text)
        end = thinking.thinking_end(text, completion.thinking_open)
        pieces: list[Piece] = []
        if end and (named := _THINKING.fullmatch(text[:end])):
            body = named[2].removesuffix(thinking.CLOSE).rstrip() if parts.closed else named[2]
            inside = self._with_graph(body, answer, loops, needs_header=False)
            pieces.append(["thinking", named[1], inside, named[2][len(body) :], parts.closed])
        if reply := text[end:]:
            body = reply.lstrip()
            inside = (
                self.text(body, loops) if end else self._with_graph(body, answer, loops, needs_header=True)
            )
            pieces.append(["reply", reply[: len(reply) - len(body)], inside, ""])
        return pieces

    def _with_graph(self, text: str, answer: str | None, loops: bool, needs_header: bool) -> list[Piece]:
        found = find_graph(text) if len(text) <= self._most and _MAY_HOLD_GRAPH.search(text) else None
        if not found or (needs_header and not found.has_header):
            return self.text(text, loops)
        details: dict[str, Any]
        graph: Graph | None
        try:
            graph = parse_graph(found.source)
        except GraphError as error:
            graph, details = None, {"reason": f"Broken graph. {error}", "is_broken": True}
        else:
            reason = why_not_drawn(graph)
            details = {"reason": reason} if reason else drawing(graph, answer, self._prose)
        if not found.has_header and not (graph and graph.edges and is_valid(graph)):
            return self.text(text, loops)  # Prose with an arrow in it.
        self.has_graphs |= "nodes" in details
        place = re.search(rf"(?:```\w*\s*)?{re.escape(found.source[:200])}", text)
        start = text.find(found.source, place.start()) if place else -1
        if not place or start < 0:  # The finder tidied it, so the words around it follow it.
            return [
                self._graph(text, details | {"prose": self.text(found.prose if graph else "", loops)}, loops)
            ]
        end = start + len(found.source)
        end += len(fence[0]) if (fence := re.match(r"\s*```", text[end:])) else 0
        source = self._graph(text[place.start() : end], details, loops)
        return [*self.text(text[: place.start()], loops), source, *self.text(text[end:], loops)]

    def _graph(self, source: str, details: dict[str, Any], loops: bool) -> Piece:
        inside: list[Piece] = []
        done = 0
        for start, end in repeated_stretches(source) if loops else ():
            inside += [source[done:start], ["fold", source[start:end], [], ""]]
            done = end
        return ["graph", "", [*inside, source[done:]], "", details]
