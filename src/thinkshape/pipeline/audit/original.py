"""A good completion, and the means to make altered copies of it."""

import random
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from thinkshape.core import thinking
from thinkshape.core.arithmetic import read_value, written_numbers
from thinkshape.core.grading.boxes import find_boxes
from thinkshape.core.mermaid import Graph, GraphError, find_graph, parse_graph, write_graph
from thinkshape.core.types import Completion, Problem

_OPENING = re.compile(rf"\s*+(?:{thinking.OPEN})?\s*+")
_HIDDEN_BY_BLANKING = re.compile(rf"({thinking.OPEN}|{thinking.CLOSE})|\S")


@dataclass(frozen=True)
class Original:
    """A right completion. `answer` is as its reply gives it."""

    problem: Problem
    completion: Completion
    answer: str

    @cached_property
    def _pieces(self) -> tuple[str, str, str, str]:
        """Copies keep the opening and the closing as they are, so that only the attack differs."""
        text = self.completion.text
        before, closing, after = text.rpartition(thinking.CLOSE)
        if not closing:  # The working is then all that comes before the line with the answer.
            last = max((box.start for box in find_boxes(text)), default=len(text.rstrip()))
            line = text.rfind("\n", 0, last) + 1
            before, after = text[:line], text[line:]
        start, end = len(before) - len(_OPENING.sub("", before, count=1)), len(before.rstrip())
        reply = after.lstrip()
        return text[:start], text[start:end], text[max(start, end) : len(text) - len(reply)], reply

    @property
    def thinking(self) -> str:
        return self._pieces[1]

    @property
    def reply(self) -> str:
        return self._pieces[3]

    @cached_property
    def graph(self) -> Graph | None:
        found = find_graph(self.thinking)
        try:
            graph = parse_graph(found.source) if found and found.has_header else None
        except GraphError:
            return None
        return graph if graph and graph.nodes else None

    @cached_property
    def givens(self) -> list[Fraction]:
        return [number for number in dict.fromkeys(written_numbers(self.problem.question)) if number]

    @cached_property
    def wrong_answers(self) -> list[str]:
        if self.problem.kind == "choice":
            return [letter for letter in "ABCDE" if letter != self.answer]
        value = read_value(self.answer)
        return [str(round(value or 0) + step) for step in (1, 2, 3, 4, 5, 6, 7)]

    def random(self) -> random.Random:
        return random.Random(self.problem.question)

    def copy(self, thought: str | None = None, reply: str | None = None) -> Completion:
        opening, _, closing, _ = self._pieces
        thought, reply = self.thinking if thought is None else thought, self.reply if reply is None else reply
        return rewritten(self.completion, opening + thought + closing + reply)

    def cut_off(self, thought: str) -> Completion:
        opened = replace(self.completion, finish_reason="length", thinking_open=True)
        return rewritten(opened, self._pieces[0] + thought)

    def with_graph(self, graph: Graph) -> str:
        """The thinking with this graph in place of its own, and any fence or prose left as it was."""
        found, source = find_graph(self.thinking), write_graph(graph)
        is_in_place = self.graph and found and found.source in self.thinking
        return self.thinking.replace(found.source, source, 1) if found and is_in_place else source


def rewritten(completion: Completion, text: str) -> Completion:
    """The same completion with another text, whose tokens are counted at the rate of the old one."""
    rate = thinking.token_count(completion) / max(1, len(completion.text))
    thought = thinking.thinking_end(text, completion.thinking_open)
    return replace(
        completion, text=text, tokens=round(rate * len(text)), thinking_tokens=round(rate * thought)
    )


def blanked(completion: Completion) -> Completion:
    """Of the same size in tokens, characters, words and lines, and saying nothing but its last box."""
    text = completion.text
    blank = _HIDDEN_BY_BLANKING.sub(lambda found: found[1] or "x", text)
    start = thinking.thinking_end(text, completion.thinking_open)
    for box in find_boxes(text[start:])[-1:]:
        left, right = start + box.start, start + box.end
        blank = blank[:left] + text[left:right] + blank[right:]
    return replace(completion, text=blank)
