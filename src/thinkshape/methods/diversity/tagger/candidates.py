"""Which of the values in a trace could be its final answer."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from fractions import Fraction
from functools import cache

from thinkshape.core.grading.boxes import find_boxes
from thinkshape.methods.diversity.tagger import phrases
from thinkshape.methods.diversity.tagger.mentions import MAX_VALUE_LENGTH, Mention, find_mentions, value_key

WINDOW = 80
_NAME = re.compile(r"[^\W\d_]{2,}(?: [^\W\d_]+)*")
_HAS_VALUE = re.compile(r"[\d\\π√∞]|^\(?[A-J]\)?$")


def find_candidates(
    thinking: str, question: str, answer: str | None, transitions: list[int]
) -> Iterator[tuple[int, int]]:
    """Values offered as the answer, and results that equal the final answer or an earlier offer."""
    key_of = cache(value_key)
    answer = answer if answer and len(answer) <= MAX_VALUE_LENGTH else ""
    known = {key_of(answer)} | {key_of(answer[m.start : m.end]) for m in find_mentions(answer)}
    given = {key_of(number) for number in re.findall(r"\d[\d,.]{0,30}(?<![,.])", question)}
    asked = phrases.asked_words(question)
    boxed = _boxed(thinking)
    mentions = sorted({*find_mentions(thinking), *_named(thinking, answer), *boxed}, key=lambda m: m.start)
    sentences = [0, *(end.end() for end in phrases.SENTENCE_END.finditer(thinking)), len(thinking)]
    passage_ends = [*transitions, len(thinking)]
    for mention in mentions:
        value = thinking[mention.start : mention.end]
        before = thinking[max(mention.lead - WINDOW, 0) : mention.lead]
        after = thinking[mention.end : mention.end + WINDOW]
        if mention not in boxed and (phrases.GOES_ON.match(after) or phrases.SETS_ASIDE.search(before)):
            continue
        opening = sentences[bisect_right(sentences, mention.lead) - 1]
        sentence = thinking[opening : min(mention.lead, opening + 3 * WINDOW)]
        gap = passage_ends[bisect_left(passage_ends, mention.end)] - mention.end
        ends_passage = gap <= WINDOW and not re.search(r"[\d=]", after[:gap])
        concludes = phrases.CONCLUDES.match(sentence) and phrases.ENDS_SENTENCE.match(after)
        is_result = mention.after_equals or phrases.YIELDS.search(before)
        answers_question = concludes and phrases.is_about(asked, sentence + after.partition(".")[0])
        key = key_of(value)
        if mention in boxed or phrases.OFFERS.search(before) or phrases.OFFERED.match(after):
            is_candidate = mention in boxed or key in known or bool(_HAS_VALUE.search(value))
        elif key not in known:
            is_candidate = bool(answers_question and ends_passage and _is_new_number(key, given))
        elif key in given or len(str(key)) < 2:
            # Such a value turns up for many reasons, so it needs more than its place in an equation.
            is_candidate = bool(answers_question or (ends_passage and (is_result or concludes)))
        else:
            is_candidate = bool(is_result or concludes or ends_passage)
        if is_candidate:
            known.add(key)
            yield mention.start, mention.end


def _is_new_number(key: Fraction | str, given: set[Fraction | str]) -> bool:
    return isinstance(key, Fraction) and key not in given


def _boxed(thinking: str) -> set[Mention]:
    boxes = [box for box in find_boxes(thinking) if 0 < len(box.text) <= MAX_VALUE_LENGTH]
    starts = (thinking.rindex(box.text, box.start, box.end - (thinking[box.end - 1] == "}")) for box in boxes)
    return {
        Mention(box.start, start, start + len(box.text)) for box, start in zip(boxes, starts, strict=True)
    }


def _named(thinking: str, answer: str) -> list[Mention]:
    """An answer in words, such as a name, is no mathematics, so it is looked for as it is."""
    name = re.sub(r"\\text\w*|[{}]", "", answer).strip()
    found = re.finditer(rf"\b{re.escape(name)}\b", thinking, re.IGNORECASE) if _NAME.fullmatch(name) else ()
    return [Mention(match.start(), *match.span()) for match in found]
