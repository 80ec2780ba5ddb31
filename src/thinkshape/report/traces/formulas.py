"""Where the formulas in a text are, and their MathML."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from math_core import LatexError, LatexToMathML

MOST_CHARACTERS = 2000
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


class Formula(NamedTuple):
    start: int
    end: int
    latex: str
    is_block: bool


def find_formulas(text: str) -> Iterator[Formula]:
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
        yield Formula(
            opening.start(),
            place,
            latex if mark in _CLOSINGS else mark + latex + closing,
            mark not in ("$", "\\("),
        )


def mathml(latex: str, is_block: bool) -> str | None:
    """None for what is better left as its source."""
    depth = max(accumulate(1 if brace == "{" else -1 for brace in re.findall("[{}]", latex)), default=0)
    is_runaway = len(latex) > MOST_CHARACTERS or depth > MOST_DEPTH or latex.count("\\") > MOST_COMMANDS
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
        return text.find(closing, start, start + MOST_CHARACTERS)
    found = _DOLLAR.search(text, start, start + MOST_CHARACTERS)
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
