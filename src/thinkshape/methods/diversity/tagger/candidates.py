"""Which of the values in a trace could be its final answer."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import cache

from thinkshape.core.grading.boxes import find_boxes
from thinkshape.methods.diversity.tagger.context import ContextReader
from thinkshape.methods.diversity.tagger.mentions import MAX_VALUE_LENGTH, Mention, find_mentions, value_key

_NAME = re.compile(r"[^\W\d_]{2,}(?: [^\W\d_]+)*")
_HAS_VALUE = re.compile(r"[\d\\π√∞]|^\(?[A-J]\)?$")


def find_candidates(
    thinking: str, question: str, answer: str | None, transitions: list[int]
) -> Iterator[tuple[int, int]]:
    """Values put forward as the answer, and results that equal the final answer or an earlier candidate."""
    key_of = cache(value_key)
    answer = answer if answer and len(answer) <= MAX_VALUE_LENGTH else ""
    known = {key_of(answer), *(key_of(answer[part.start : part.end]) for part in find_mentions(answer))}
    given = {key_of(number) for number in re.findall(r"\d[\d,.]{0,30}(?<![,.])", question)}
    boxed = _boxed(thinking)
    reader = ContextReader(thinking, question, transitions)
    for mention in sorted({*find_mentions(thinking), *_named(thinking, answer), *boxed}):
        value = thinking[mention.start : mention.end]
        key, place = key_of(value), reader.read(mention)
        if mention in boxed or place.is_aside:
            is_candidate = mention in boxed
        elif place.is_offered:
            is_candidate = key in known or bool(_HAS_VALUE.search(value))
        elif key not in known:
            is_new_number = isinstance(key, Fraction) and key not in given
            is_candidate = is_new_number and place.answers_question and place.ends_passage
        elif key in given or len(str(key)) < 2:
            # Such a value turns up for many reasons, so it needs more than its place in an equation.
            is_candidate = place.answers_question or (
                place.ends_passage and (place.is_result or place.concludes)
            )
        else:
            is_candidate = place.is_result or place.concludes or place.ends_passage
        if is_candidate:
            known.add(key)
            yield mention.start, mention.end


def _boxed(thinking: str) -> set[Mention]:
    boxes = [box for box in find_boxes(thinking) if 0 < len(box.text) <= MAX_VALUE_LENGTH]
    starts = (thinking.rindex(box.text, box.start, box.end - (thinking[box.end - 1] == "}")) for box in boxes)
    return {
        Mention(box.start, start, start + len(box.text)) for box, start in zip(boxes, starts, strict=True)
    }


def _named(thinking: str, answer: str) -> list[Mention]:
    """An answer in words, such as a name, is no mathematics, so it is looked for as it is."""
    name = re.sub(r"\\text\w*|[{}]", "", answer).strip()
    found = (
        re.finditer(rf"(?<![\w\\]){re.escape(name)}\b", thinking, re.IGNORECASE)
        if _NAME.fullmatch(name)
        else ()
    )
    return [Mention(match.start(), *match.span()) for match in found]
