"""Tags for a text that has none. Rules or a teacher choose the spans, and only we insert them."""

from dataclasses import replace

from thinkshape.core import thinking
from thinkshape.core.errors import Rejected
from thinkshape.core.grading import judge
from thinkshape.core.tags import count_openings, insert_tags, read_tags, strip_tags
from thinkshape.core.types import Completion, Model, Problem
from thinkshape.methods.diversity.tagger import rule_spans
from thinkshape.methods.diversity.teacher import model_spans


def is_well_tagged(text: str) -> bool:
    """Whether the text has tags, all of them closed and none empty."""
    tags = read_tags(text)
    return 0 < len(tags) == count_openings(text) and all(tag.content.strip() for tag in tags)


def tag_thinking(
    problem: Problem, thought: str, answer: str | None, teacher: Model | None, *, need_candidate: bool
) -> str:
    """The untagged `thought` with tags, or raise Rejected. `answer` is the one that its own reply gives."""
    if teacher is None:
        spans = rule_spans(thought, problem.question, answer)
    else:
        spans = model_spans(teacher, problem, thought, need_candidate=need_candidate)
    try:
        tagged = insert_tags(thought, spans)
    except ValueError as error:
        raise Rejected("text changed", str(error)) from None
    if strip_tags(tagged) != thought:
        raise Rejected("text changed", "removing the tags does not give back the thinking")
    return tagged


def tag_text(problem: Problem, completion: Completion, teacher: Model | None) -> str:
    """Any output, with its own tags removed and its thinking tagged afresh. A teacher may raise Rejected.

    With no think tags at all, the whole text is the reasoning.
    """
    text = strip_tags(completion.text)
    end = thinking.thinking_end(text, completion.thinking_open) or len(text)
    head = text[:end].removesuffix(thinking.CLOSE).rstrip()
    thought = head.lstrip().removeprefix(thinking.OPEN).lstrip()
    if not thought:
        return text
    # Only the reply's own answer is wanted, so a stand-in does for a missing reference.
    graded = replace(problem, answer=problem.answer or "A")
    answer = judge(graded, replace(completion, text=text)).answer
    tagged = tag_thinking(problem, thought, answer, teacher, need_candidate=False)
    return head.removesuffix(thought) + tagged + text[len(head) :]
