"""Where the tags of a trace belong, judged from its wording and its values, with no model."""

from thinkshape.core.tags import CANDIDATE, TRANSITION, Span, can_wrap
from thinkshape.methods.diversity.tagger.candidates import find_candidates
from thinkshape.methods.diversity.tagger.transitions import find_transitions


def rule_spans(thinking: str, question: str = "", answer: str | None = None) -> list[Span]:
    """Spans in order, none overlapping. `answer` is what the trace's own reply gives, never the reference."""
    transitions = find_transitions(thinking)
    candidates = find_candidates(thinking, question, answer, [start for start, _ in transitions])
    found = [Span(TRANSITION, *place) for place in transitions]
    found += [Span(CANDIDATE, *place) for place in candidates]
    spans: list[Span] = []
    for span in sorted(found, key=lambda span: (span.start, -span.end)):
        if (not spans or spans[-1].end <= span.start) and can_wrap(thinking, span):
            spans.append(span)
    return spans
