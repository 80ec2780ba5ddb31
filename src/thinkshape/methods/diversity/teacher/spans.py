"""Asking for a trace's tags, one passage at a time."""

import math
from functools import partial
from itertools import pairwise

from thinkshape.core.errors import Rejected
from thinkshape.core.grading import grade, judge
from thinkshape.core.prompts import boxed_reply
from thinkshape.core.tags import CANDIDATE, Span, can_wrap
from thinkshape.core.types import Model, Problem, Request
from thinkshape.methods.asking import ask
from thinkshape.methods.diversity.teacher.locating import Passage
from thinkshape.methods.diversity.teacher.prompts import Answer, Marks, passage_request
from thinkshape.methods.diversity.teacher.words import value_keys

# A model lists a handful of places however long the text is, so long traces are shown in parts.
PASSAGE_LENGTH = 8000
_BREAKS = ("\n\n", "\n", ". ", " ")


def model_spans(
    teacher: Model, problem: Problem, thinking: str, *, need_candidate: bool = True
) -> list[Span]:
    """Spans in order, none overlapping, or raise Rejected."""
    spans: list[Span] = []
    final = judge(problem, problem.trace).answer if need_candidate and problem.trace else None
    for (start, end), request in zip(_passages(thinking), span_requests(problem, thinking), strict=True):
        need_candidate &= all(span.name != CANDIDATE for span in spans)
        is_last = end == len(thinking)
        check = partial(
            _located, Passage(thinking[start:end]), need_candidate and is_last, final if is_last else None
        )
        spans += [Span(s.name, start + s.start, start + s.end) for s in ask(teacher, request, Marks, check)]
    return [span for span in spans if can_wrap(thinking, span)]


def span_requests(problem: Problem, thinking: str) -> list[Request]:
    """The calls that are made if no check fails."""
    passages = [thinking[start:end] for start, end in _passages(thinking)]
    return [passage_request(problem, text, position, len(passages)) for position, text in enumerate(passages)]


def _passages(thinking: str) -> list[tuple[int, int]]:
    """Parts of about equal length, cut between paragraphs where there are any."""
    count = math.ceil(len(thinking) / PASSAGE_LENGTH)
    cuts = []
    for limit in (len(thinking) * part // count for part in range(1, count)):
        breaks = (thinking.rfind(mark, limit - PASSAGE_LENGTH // 8, limit) for mark in _BREAKS)
        cuts.append(next((at + 1 for at in breaks if at >= 0), limit))
    return list(pairwise([0, *cuts, len(thinking)]))


def _places(passage: Passage, answer: Answer) -> list[tuple[str, Span | None]]:
    """Small models name the value well and misquote its place. It is then tagged where it last stands."""
    quoted = [(quote, passage.candidate(answer.value, quote)) for quote in answer.quotes]
    return [place for place in quoted if place[1]] or [(answer.value, passage.last_mention(answer.value))]


def _is_same(value: str, final: str) -> bool:
    return value_keys(value) == value_keys(final) or grade(boxed_reply(value), final)


def _located(passage: Passage, need_candidate: bool, final: str | None, marks: Marks) -> list[Span]:
    quoted = [place for answer in marks.answers if answer.value for place in _places(passage, answer)]
    quoted += [(quote, passage.transition(quote)) for quote in marks.changes]
    lost = list(dict.fromkeys(quote for quote, span in quoted if span is None))
    found = dict.fromkeys(span for _, span in quoted if span)
    if len(lost) > len(found):
        raise Rejected(
            "quotes not found",
            f'"{lost[0][:80]}" is not in the solution. Copy the words exactly.',
        )
    spans: list[Span] = []
    for span in found:  # Candidates come first, and so win an overlap.
        if all(span.end <= other.start or other.end <= span.start for other in spans):
            spans.append(span)
    if need_candidate and all(span.name != CANDIDATE for span in spans):
        raise Rejected("no candidate", "Give the final answer's value, and copy the words that state it.")
    tagged = (passage.text[span.start : span.end] for span in spans if span.name == CANDIDATE)
    if final and passage.last_mention(final) and not any(_is_same(value, final) for value in tagged):
        raise Rejected(
            "final answer not tagged", f'The solution ends on {final}. List that value in "answers".'
        )
    return sorted(spans, key=lambda span: span.start)
