"""A text as pieces for the page to draw: formulas, tags, graphs and folded loops.

A piece is a string, or a list: [kind, what opens it, the pieces inside, what closes it, details].
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from math_core import LatexError, LatexToMathML

from thinkshape.core import thinking
from thinkshape.core.loops import PHRASE_WORDS
from thinkshape.core.tags import CANDIDATE, read_tags, strip_tags
from thinkshape.core.types import Completion
from thinkshape.mermaid import Graph, GraphError, find_graph, parse_graph
from thinkshape.mermaid.graph import is_valid, topological_order
from thinkshape.methods import node_marks
from thinkshape.tasks.extraction import find_boxes

MOST_MARKED_CHARACTERS = 300_000
MOST_ANSWER_CHARACTERS = 300
_MAY_HOLD_GRAPH = re.compile(r"graph|flowchart|-->")
_THINKING = re.compile(rf"(\s*(?:{thinking.OPEN}\s*)?)(.*)", re.S)
# A loop often changes a few words on each round, and should still be one fold.
MOST_NEW_WORDS = 40
FEWEST_WORDS = 2 * PHRASE_WORDS
# Chinese and runs of one character have no spaces, so they are cut into short words.
_LOOP_WORD = re.compile(r"[^\s\u2e80-\U0010ffff]{1,20}|\S")
# The largest graph that is drawn.
MOST_NODES = 80
MOST_EDGES = 160

# Marks in prose, and how deep they may nest.
MOST_LEVELS = 8
_BOLD = re.compile(r"(?<![\w*)])\*\*(?=[^\s*])[^\n]{1,200}?(?<=\S)\*\*")
_HEADING = re.compile(r"^(#{1,4} )(?![\d,.$-]+$).{1,120}$", re.M)
_LATEX = re.compile(r"\\[a-zA-Z%$]|[\^_]\{|\^\w")

# Formulas. A larger one is left as its source.
MOST_FORMULA_CHARACTERS = 2000
MOST_DEPTH = 24
MOST_COMMANDS = 200
# math-core takes twice as long for each bracket that fails to close, and a model in a loop opens hundreds.
MOST_BRACKETS = 18
_OPENING = re.compile(r"\\[\\$]|\\[(\[]|\$\$?|\\begin\{(?:align|equation|gather)\*?\}")
_CLOSINGS = {"\\(": "\\)", "\\[": "\\]", "$$": "$$", "$": "$"}
_BRACKET = re.compile(
    r"(?<!\\left)(?:[(\[\u2308\u230a\u2772\u27c5-\u29fd]|\\\{)"
    r"|\\(?:l(?!e|n|o|im|t|dots|ambda)|ulcorner|[bB]igg?l|mathopen)"
)
_DOLLAR = re.compile(r"(?<!\\)\$")
_NOT_PROSE = re.compile(r"\\(?:text|mbox|math|operator|begin|end)\w*\{[^{}]*\}|\\[a-zA-Z]+")
_WORD = re.compile(r"\b(?:[a-z]{4,}|and|the|for|per|an|a(?= [a-z])|or|to|of|in|is|so|at|on|if|by)\b|[.?!]\s")
# Macros could expand without bound, and links and lengths have no place in a trace.
_REFUSED = re.compile(r"\\(?:\w*command|[egx]?def|let|(?:eq)?ref|label)(?![a-zA-Z])")

Piece = str | list[Any]


class Mark(NamedTuple):
    """`opening` and `closing` are the lengths of the marks around its content. A formula has no content."""

    start: int
    end: int
    kind: str
    opening: int = 0
    closing: int = 0


class Typesetter:
    """Gathers what its pieces need: `math` has the MathML of each formula, under its source."""

    def __init__(self, most_characters: int = MOST_MARKED_CHARACTERS) -> None:
        self._most = most_characters
        self.math: dict[str, str] = {}
        self.has_graphs = False
        self.shortened = 0

    def text(self, text: str, loops: bool = False) -> list[Piece]:
        if len(text) > self._most:
            self.shortened += 1
            half = self._most // 2
            gap = ["gap", "", [], "", len(text) - 2 * half]
            return [*self.text(text[:half], loops), gap, *self.text(text[-half:], loops)]
        return _folded(text, self._prose) if loops else self._prose(text)

    def answer(self, answer: str) -> list[Piece]:
        if len(answer) > MOST_ANSWER_CHARACTERS:
            return [answer[:MOST_ANSWER_CHARACTERS] + "…"]
        # An answer is often LaTeX with no marks around it.
        return (not any(_find_formulas(answer)) and self._bare_formula(answer)) or self._prose(answer)

    def completion(self, completion: Completion, answer: str | None, loops: bool = False) -> list[Piece]:
        """A "thinking" piece, a "reply" piece, or both. `answer` is the one that the completion gave."""
        text = completion.text
        parts = thinking.split(text, completion.thinking_open)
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
            reason = _why_not_drawn(graph)
            details = {"reason": reason} if reason else _drawing(graph, answer, self._prose)
        if not found.has_header and not (graph and graph.edges and is_valid(graph)):
            return self.text(text, loops)  # Prose with an arrow in it.
        self.has_graphs |= "nodes" in details
        place = re.search(rf"(?:```\w*\s*)?{re.escape(found.source[:200])}", text)
        start = text.find(found.source, place.start()) if place else -1
        if not place or start < 0:  # The finder tidied it, so the words around it follow it.
            return [_graph(text, details | {"prose": self.text(found.prose if graph else "", loops)}, loops)]
        end = start + len(found.source)
        end += len(fence[0]) if (fence := re.match(r"\s*```", text[end:])) else 0
        source = _graph(text[place.start() : end], details, loops)
        return [*self.text(text[: place.start()], loops), source, *self.text(text[end:], loops)]

    def _prose(self, text: str) -> list[Piece]:
        formulas = list(self._formulas(text))
        starts = [formula.start for formula in formulas]

        def is_free(place: int) -> bool:
            before = bisect_left(starts, place) - 1
            return before < 0 or formulas[before].end <= place

        marks = [
            mark
            for mark in _marks(text)
            if all(map(is_free, (mark.start, mark.start + mark.opening, mark.end - mark.closing, mark.end)))
        ]
        return self._nested(text, sorted(marks + formulas, key=lambda mark: (mark.start, -mark.end)))

    def _bare_formula(self, text: str) -> list[Piece]:
        is_drawn = _LATEX.search(text) and self._typeset(text, text, is_block=False)
        return [["math", text, [], ""]] if is_drawn else []

    def _formulas(self, text: str) -> Iterator[Mark]:
        for start, end, latex, is_block in _find_formulas(text):
            if self._typeset(text[start:end], latex, is_block):
                tags = read_tags(latex)
                yield Mark(start, end, f"math {_tag_kind(tags[0].name)}" if tags else "math")

    def _typeset(self, source: str, latex: str, is_block: bool) -> bool:
        if source not in self.math and (drawn := _mathml(strip_tags(latex), is_block)):
            self.math[source] = drawn
        return source in self.math

    def _nested(self, text: str, marks: list[Mark]) -> list[Piece]:
        """A mark that crosses another, or lies too deep, stays as text."""
        top: list[Piece] = []
        opened, done = [(Mark(0, len(text), ""), top)], 0
        for mark in [*marks, Mark(len(text), len(text) + 1, "")]:
            while len(opened) > 1 and mark.start >= opened[-1][0].end - opened[-1][0].closing:
                closed, inside = opened.pop()
                last = text[done : closed.end - closed.closing]
                is_value = not inside and closed.kind in ("box", "candidate")
                inside += (is_value and self._bare_formula(last)) or filter(None, [last])
                done = closed.end
            outer, inside = opened[-1]
            if mark.start < done or mark.end > outer.end - outer.closing or len(opened) > MOST_LEVELS:
                continue
            inside += filter(None, [text[done : mark.start]])
            done = mark.start + mark.opening if mark.opening else mark.end
            closing = text[mark.end - mark.closing : mark.end]
            piece: list[Any] = [mark.kind, text[mark.start : done], [], closing]
            inside.append(piece)
            if mark.opening:
                opened.append((mark, piece[2]))
        return top + [text[done:]] * (done < len(text))


def _graph(source: str, details: dict[str, Any], loops: bool) -> Piece:
    return ["graph", "", _folded(source, lambda part: [part]) if loops else [source], "", details]


def _folded(text: str, pieces_of: Callable[[str], list[Piece]]) -> list[Piece]:
    pieces: list[Piece] = []
    done = 0
    for start, end in _repeated_stretches(text):
        pieces += [*pieces_of(text[done:start]), ["fold", text[start:end], [], ""]]
        done = end
    return pieces + pieces_of(text[done:])


def _repeated_stretches(text: str) -> list[tuple[int, int]]:
    """Where phrases are written again, as places in the text. Their first round stays in view."""
    words = _LOOP_WORD.findall(text)
    seen: set[int] = set()
    runs: list[list[int]] = []
    for place in range(len(words) - PHRASE_WORDS + 1):
        phrase = hash(tuple(words[place : place + PHRASE_WORDS]))
        if phrase not in seen:
            seen.add(phrase)
        elif runs and place - runs[-1][1] <= MOST_NEW_WORDS:
            runs[-1][1] = place + PHRASE_WORDS
        else:
            runs.append([place, place + PHRASE_WORDS])
    spans = [word.span() for word in _LOOP_WORD.finditer(text)] if runs else []
    return [(spans[first][0], spans[end - 1][1]) for first, end in runs if end - first >= FEWEST_WORDS]


def _why_not_drawn(graph: Graph) -> str | None:
    nodes, edges = len(graph.nodes), len(set(graph.edges))
    if nodes > MOST_NODES or edges > MOST_EDGES:
        return (
            f"Too large to draw: {nodes:,} nodes and {edges:,} edges, "
            f"where the most are {MOST_NODES} and {MOST_EDGES}."
        )
    return None if nodes else "Empty graph. It has no nodes."


def _drawing(graph: Graph, answer: str | None, pieces_of: Callable[[str], list[Piece]]) -> dict[str, Any]:
    nodes, places = [], {node: place for place, node in enumerate(graph.nodes)}
    for node, found in node_marks(graph, answer).items():
        marks = {
            "false": [
                _correction(each.expression.text, each.expression.value) for each in found.false_equations
            ],
            "dead": found.is_dead_end,
            "answer": found.is_answer,
        }
        label = pieces_of(graph.nodes[node])
        nodes.append({"label": label} | {name: mark for name, mark in marks.items() if mark})
    edges = [[places[source], places[target]] for source, target in dict.fromkeys(graph.edges)]
    return {"nodes": nodes, "edges": edges, "has_cycle": topological_order(graph) is None}


def _correction(expression: str, value: Fraction) -> str:
    if abs(value) >= 10**15:
        return f"{expression} has another value"
    exact = round(value, 4) == value
    return f"{expression} is {'about ' * (not exact)}{f'{float(value):.4f}'.rstrip('0').rstrip('.')}"


def _marks(text: str) -> Iterator[Mark]:
    for tag in read_tags(text):
        yield Mark(tag.start, tag.end, _tag_kind(tag.name), len(tag.name) + 2, 1)
    for box in find_boxes(text) if "\\boxed{" in text else ():
        if box.text and text.startswith("\\boxed{", box.start):
            yield Mark(box.start, box.end, "box", len("\\boxed{"), 1)
    yield from (Mark(*found.span(), "bold", 2, 2) for found in _BOLD.finditer(text))
    yield from (Mark(*found.span(), "bold", len(found[1])) for found in _HEADING.finditer(text))


def _tag_kind(name: str) -> str:
    return "candidate" if name == CANDIDATE else "transition"


def _find_formulas(text: str) -> Iterator[tuple[int, int, str, bool]]:
    """Each one's start, end and LaTeX, and whether it is a block."""
    place = 0
    while opening := _OPENING.search(text, place):
        mark, place = opening[0], opening.end()
        if mark in ("\\\\", "\\$"):
            continue
        closing = _CLOSINGS.get(mark, mark.replace("begin", "end"))
        end = _closing_place(text, closing, place)
        if end <= place or (mark == "$" and _is_money(text, place, end)):
            continue
        latex, place = text[place:end], end + len(closing)
        latex = latex if mark in _CLOSINGS else mark + latex + closing
        yield opening.start(), place, latex, mark not in ("$", "\\(")


def _mathml(latex: str, is_block: bool) -> str | None:
    """None for what is better left as its source."""
    depth = max(accumulate(1 if brace == "{" else -1 for brace in re.findall("[{}]", latex)), default=0)
    is_runaway = (
        len(latex) > MOST_FORMULA_CHARACTERS or depth > MOST_DEPTH or latex.count("\\") > MOST_COMMANDS
    )
    if is_runaway or len(_BRACKET.findall(latex)) > MOST_BRACKETS or _REFUSED.search(latex):
        return None
    try:
        # Models mean a percent sign, where LaTeX would drop the rest of the line.
        return _converter().convert_with_local_state(
            re.sub(r"(?<!\\)%", r"\\%", latex), displaystyle=is_block
        )
    except (LatexError, UnicodeEncodeError):
        return None


@cache
def _converter() -> LatexToMathML:
    return LatexToMathML(fancy_error=False, allow_unreliable_rendering=True)


def _closing_place(text: str, closing: str, start: int) -> int:
    if closing != "$":
        return text.find(closing, start, start + MOST_FORMULA_CHARACTERS)
    found = _DOLLAR.search(text, start, start + MOST_FORMULA_CHARACTERS)
    return found.start() if found else -1


def _is_money(text: str, start: int, end: int) -> bool:
    """Whether two dollar signs belong to amounts, as in "$5 and $8", "5$ or 8$" and "$2*3=$<<2*3=6>>"."""
    inside = text[start:end]
    if (
        text[start - 2 : start - 1].isdigit()
        or re.match(r"\.?\d", text[end + 1 : end + 3])
        or "\n\n" in inside
    ):
        return True
    if inside[0].isspace() != inside[-1].isspace() or inside.rstrip()[-1:] in "=+*/(<-":
        return not re.search(r"\\[a-zA-Z]|\^", inside)
    is_plain = not re.search(r"\\[a-zA-Z]|[\^_]", inside)
    return is_plain and bool(_WORD.search(_NOT_PROSE.sub(" ", inside))) and " " in inside.strip()
