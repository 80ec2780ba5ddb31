"""Labels that keep the solution's own sentences, for a model that loses track with a few words."""

import re
from collections.abc import Iterator, Sequence

from thinkshape.methods.graph.steps import Step
from thinkshape.methods.graph.teacher.context import MAX_CONTEXT, nearby
from thinkshape.methods.graph.teacher.solution import Sentence
from thinkshape.methods.graph.teacher.wiring import Node

# In this order, they leave plain text of Markdown and of simple LaTeX.
_MARKUP = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        (r"\{,\}|,\\!", ","),
        (r"\\(?:text\w{0,2}|mathrm|boxed)\{([^{}]{0,80})\}", r"\1"),
        (r"(?<![\w)/^])(?<![\d/] )\\[dt]?frac\{([\w.]{1,80})\}\{([\w.]{1,80})\}(?![\w^])", r"\1/\2"),
        (r"\\(?:times|cdot)(?![a-z])", "*"),
        (r"\\div(?![a-z])", "/"),
        (r"\$\$|(?<![\\\d])\$([^$]{1,80})\$(?! ?\.?\d)", r" \1 "),
        (r"\\([$%])", r"\1"),
        (r"\$ (?=\.?\d)", "$"),
        (r"(?<![\w)])\*\*(?=\S)|(?<=\S)\*\*(?![\w(])", " "),
        (r"\\[][(),; ]|\\(?:left|right|q?quad)(?![a-z])|\"", " "),
        (r"^\s*(?:#{1,6} |[-*] )?\s*(?:Step \d{1,2}:|\d{1,2}\.(?!\d))?", ""),
        (r"\s+", " "),
        (r" (?=[.,:](?!\d))|^ ?[,;] ?", ""),
    ]
]
_LATEX = re.compile(r"[\\{}]")


def sentence_labels(nodes: Sequence[Node], sentences: Sequence[Sentence]) -> Iterator[str]:
    """A node takes its sentence and those since the last node, if its arithmetic still reads the same."""
    texts, told = [sentence.text for sentence in sentences], 0
    pieces: Iterator[str] = iter(())
    for node in nodes:
        narration = ""
        if (piece := next(pieces, None)) is None and node.sentence in texts[told:]:
            place = texts.index(node.sentence, told)
            narration, pieces, told = _narration(texts[told:place]), _pieces(sentences[place]), place + 1
            piece = next(pieces)
        longer = (f"{narration} {piece}".strip(), piece) if piece else ()
        yield next((label for label in longer if _reads_as(label, node.step)), node.step.label)


def _narration(texts: Sequence[str]) -> str:
    """The nearest sentences that fit, and are plain."""
    kept = ""
    for text in reversed(texts):
        if len(kept) + len(text) > MAX_CONTEXT or _LATEX.search(_plain(text)):
            break
        kept = f"{_plain(text)} {kept}".strip()
    return kept


def _pieces(sentence: Sentence) -> Iterator[str]:
    """One for each equation. It is empty where only a calculator note has the equation."""
    text, start = sentence.text, 0
    if not sentence.calculations:
        yield _plain(text) if len(text) <= MAX_CONTEXT else ""
    for found in sentence.calculations:
        rest = text[found.end :] if found is sentence.calculations[-1] else ""
        before, after = nearby(text[start : found.start], rest)
        yield _plain(f"{before} {found.text} {after}") if found.start < found.end else ""
        start = found.end


def _plain(text: str) -> str:
    for pattern, plain in _MARKUP:
        text = pattern.sub(plain, text)
    return text.strip()


def _reads_as(label: str, step: Step) -> bool:
    read = Step.read(label)
    same_work = [found.text for found in read.calculations] == [found.text for found in step.calculations]
    return same_work and step.outputs == read.outputs and not read.is_false and not _LATEX.search(label)
