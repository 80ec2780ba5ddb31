"""Sentences, numbers and equations in text, read exactly, in linear time and without running any of it."""

from thinkshape.text.equations import Calculation, read_calculations
from thinkshape.text.numbers import canonical_value, implied_numbers, read_value, written_numbers
from thinkshape.text.refutation import false_equations
from thinkshape.text.sentences import content_words, sentence_spans, split_sentences

__all__ = [
    "Calculation",
    "canonical_value",
    "content_words",
    "false_equations",
    "implied_numbers",
    "read_calculations",
    "read_value",
    "sentence_spans",
    "split_sentences",
    "written_numbers",
]
