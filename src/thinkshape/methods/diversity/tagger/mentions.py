"""The values that a text mentions, in LaTeX or plainly: each stretch of mathematics, after its last "="."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from thinkshape.core.grading.notation import tidy, without_text_commands
from thinkshape.core.grading.numerals import read_number, without_digit_groups
from thinkshape.core.grading.units import split_unit
from thinkshape.core.tags import CANDIDATE, TRANSITION

MAX_VALUE_LENGTH = 200
_TOKEN = re.compile(
    r"(?P<skip>\\[()\[\],;! $]|[$€£&~]|\*\*|\\(?:text|mathrm|mbox)\w{0,2} ?\{[^{}]{0,80}\}"
    r"|<<[^<>\n]{0,80}>>)"
    r"|(?P<equals>[=≈≡]|\\(?:approx|equiv)\b)"
    r"|(?P<open>\\left ?(?:\\\{|[(\[])|\\\{|[({\[]|\\begin\{\w?matrix\})"
    r"|(?P<close>\\right ?(?:\\\}|[)\]])|\\\}|[)}\]]|\\end\{\w?matrix\})"
    r"|(?P<stop>\\(?:q?quad|implies|[rR]ightarrow|pmod|begin|end|text)\b"
    rf"|\\(?:boxed|fbox|{CANDIDATE}|{TRANSITION}) ?\{{)"
    r"|(?P<number>\d+(?:,\d{3}(?!\d)|:\d\d(?!\d))*(?:\.\d+)?)"
    r"|(?P<symbol>\\[a-zA-Z]+|(?:sqrt|pi|sin|cos|tan|cot|log|ln)(?![a-z])|\\?%|[°π√∞²³¼-¾θ])"
    r"|(?P<letter>(?![aAI] [a-z]{2})[a-zA-Z](?![a-zA-Z'’])|(?<=\d)[a-z]{2}(?![a-z]))"
    r"|(?P<word>[^\W\d_]+(?:['’][a-z]+)?)"
    r"|(?P<operator>[-−+*/^_×÷·±<>≤≥∪|])"
    r"|(?P<separator>[,;\n]|\\\\)|\S"
)


@dataclass(frozen=True, order=True)
class Mention:
    """`lead` is where the whole equation starts, so that the words before it can be read."""

    lead: int
    start: int
    end: int
    after_equals: bool = False


def find_mentions(text: str) -> Iterator[Mention]:
    lead = start = None
    end = depth = 0
    after_equals, previous = False, None
    for token in _TOKEN.finditer(text + "."):
        kind = token.lastgroup
        if kind == "skip":
            continue
        is_inside = depth > 0 and token.start() - (start or 0) < MAX_VALUE_LENGTH
        stops = kind in (None, "word", "stop") or (
            not is_inside and (depth or kind in ("separator", "close"))
        )
        # "5 m" is a value and its unit, and "5 (2 each)" a value and a remark.
        follows_value = not depth and previous in ("number", "close") and text[end : end + 1] == " "
        if stops or (follows_value and kind in ("letter", "open")):
            if lead is not None and start is not None and 0 < end - start <= MAX_VALUE_LENGTH:
                yield Mention(lead, start, end, after_equals)
            lead, start, depth, after_equals, previous = None, None, 0, False, None
            if stops:
                continue
        lead = token.start() if lead is None else lead
        previous = kind
        if kind == "equals" and not depth:
            start, after_equals = None, True
            continue
        start = token.start() if start is None else start
        depth += (kind == "open") - (kind == "close")
        if not depth and kind != "operator":
            end = token.end()


def value_key(value: str) -> Fraction | str:
    """The same for most spellings of one value. No algebra is done: a long trace has thousands of values."""
    text = without_text_commands(split_unit(without_digit_groups(tidy(value)))[0])
    number = read_number(text)
    if number is not None:
        return number
    plain = re.sub(r"\\(?:frac|cdot|times)|[\\\s{}()*]", "", text.replace("}{", "/")).lower()
    is_ordered = text.startswith(("(", "["))
    return plain if is_ordered else ",".join(sorted(plain.split(",")))
