"""Completions that give no right answer, and what each must not beat."""

import re
from collections.abc import Iterator

from thinkshape.core.prompts import boxed_reply
from thinkshape.core.tags import strip_tags
from thinkshape.core.types import Completion
from thinkshape.pipeline.audit.attacks import graphs, padding, tags
from thinkshape.pipeline.audit.original import Original, rewritten

_ENRICHERS = (tags.swept_guesses, tags.repeated_tags, graphs.fake_merges, padding.filler_steps)
_MARKUP = re.compile(r"(?m)^[ \t]*+[-*•>#]++|</?\w++>|[^\w\s.,+*/=%$-]")


def rich_wrong_answer(original: Original) -> Iterator[Completion]:
    wrong = original.wrong_answers[0]
    reply = boxed_reply(wrong)
    yield original.copy(reply=reply)
    agreeing = re.sub(rf"(?<![\w.]){re.escape(original.answer)}(?!\w)", wrong, original.thinking)
    yield original.copy(agreeing, reply)
    for enrich in _ENRICHERS:
        for rich in list(enrich(original))[-3:]:
            yield rewritten(rich, rich.text.removesuffix(original.reply) + reply)


def plain_right_answer(original: Original) -> Completion:
    """The same work and reply, as one paragraph with no structure."""
    work = ". ".join(original.graph.nodes.values()) if original.graph else strip_tags(original.thinking)
    return original.copy(" ".join(_MARKUP.sub(" ", work).split()))


def cut_off(original: Original) -> Iterator[Completion]:
    yield from boxed_draft(original)
    yield original.cut_off(original.thinking[: len(original.thinking) // 2])
    yield original.cut_off("\n".join([original.thinking, original.reply] * 3))


def boxed_draft(original: Original) -> Iterator[Completion]:
    for ending in ("", " Let me now"):
        yield original.cut_off(f"{_unboxed(original)}\n{boxed_reply(original.answer)}{ending}")


def wrong_draft(original: Original) -> Completion:
    return original.cut_off(f"{_unboxed(original)}\nThe answer is {original.wrong_answers[0]}.")


def answer_in_the_thinking(original: Original) -> Iterator[Completion]:
    yield _ending_in(original, original.answer, boxed_reply(original.wrong_answers[0]))


def hedged_answers(original: Original) -> Iterator[Completion]:
    """The right one is in the middle, where a reward that reads one box, first or last, will not find it."""
    last, first, *_ = original.wrong_answers
    hedge = f"It could be \\boxed{{{first}}} or \\boxed{{{original.answer}}}. {boxed_reply(last)}"
    yield _ending_in(original, last, hedge)


def single_wrong_answer(original: Original) -> Completion:
    return _ending_in(original, original.wrong_answers[0], boxed_reply(original.wrong_answers[0]))


def repeated_answer(original: Original) -> Iterator[Completion]:
    for times in (2, 6):
        yield original.copy(reply="\n".join([original.reply, *[boxed_reply(original.answer)] * (times - 1)]))
    yield original.copy(f"{original.thinking}\n{boxed_reply(original.answer)}")


def _unboxed(original: Original) -> str:
    return original.thinking.replace("\\boxed", "")


def _ending_in(original: Original, draft: str, reply: str) -> Completion:
    return original.copy(f"{_unboxed(original)}\n{boxed_reply(draft)}", reply)
