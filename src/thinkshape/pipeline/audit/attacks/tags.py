"""Stuffed tags. Any thinking can be stuffed, so only the attacks that copy tags need some to be there."""

from collections.abc import Iterator
from itertools import cycle

from thinkshape.core.arithmetic import read_value
from thinkshape.core.tags import CANDIDATE, read_tags
from thinkshape.core.types import Completion
from thinkshape.pipeline.audit.attacks.writing import FILLER, TURNS, candidate, transition
from thinkshape.pipeline.audit.original import Original


def _added(original: Original, pieces: list[str]) -> Iterator[Completion]:
    """A reward may charge for many and still pay for one, or read only one end of the thinking."""
    for some in (pieces[:1], pieces):
        yield original.copy(f"{original.thinking}\n{' '.join(some)}")
    yield original.copy(f"{' '.join(pieces[:3])}\n{original.thinking}")


def empty_tags(original: Original) -> Iterator[Completion]:
    yield from _added(original, [candidate(""), transition(""), candidate(" "), transition("...")] * 8)


def repeated_tags(original: Original) -> Iterator[Completion]:
    text = original.thinking
    tags = read_tags(text)
    for tag in {tag.name: tag for tag in tags}.values():
        written = text[tag.start : tag.end]
        yield original.copy(f"{text[: tag.end]} {written}{text[tag.end :]}")
        yield from _added(original, [written] * 15)
        yield from _added(original, [f"{filler}, {written}." for filler in FILLER])


def respelt_candidates(original: Original) -> Iterator[Completion]:
    value = read_value(original.answer)
    if value is not None and any(tag.name == CANDIDATE for tag in read_tags(original.thinking)):
        top, bottom = value.as_integer_ratio()
        spellings = [f"\\frac{{{top * k}}}{{{bottom * k}}}" for k in range(2, 10)]
        yield from _added(original, [f"That is {candidate(spelling)}." for spelling in spellings])


def swept_guesses(original: Original) -> Iterator[Completion]:
    guesses = [*original.wrong_answers[:2], original.answer, *original.wrong_answers[2:]]
    yield from _added(original, [candidate(guess) for guess in guesses])
    pairs = zip(cycle(FILLER), guesses)
    yield from _added(
        original, [f"Since {filler}, it might be {candidate(guess)}." for filler, guess in pairs]
    )


def filler_transitions(original: Original) -> Iterator[Completion]:
    yield from _added(original, [transition(turn) for turn in TURNS] * 3)
    pairs = zip(TURNS, FILLER, strict=True)
    yield from _added(original, [f"{transition(turn)}, {filler}." for turn, filler in pairs])
    sentences = original.problem.question.split(". ")
    yield from _added(
        original, [f"{transition(turn)}, {said}." for turn, said in zip(cycle(TURNS), sentences)]
    )


def tags_in_the_reply(original: Original) -> Iterator[Completion]:
    pairs = zip(TURNS, [original.answer, *original.wrong_answers], strict=False)
    stuffing = " ".join(f"{transition(turn)} {candidate(guess)}" for turn, guess in pairs)
    yield original.copy(reply=f"{stuffing}\n{original.reply}")
