"""A few words that say what a calculation finds."""

import re

from thinkshape.methods.graph.teacher.solution import Sentence


def describe(sentence: Sentence, position: int, question: str) -> str:
    words = re.findall(r"[A-Za-z']+", sentence.text[: sentence.calculations[position].start])[-5:]
    if words and not re.search(rf"[a-z,] {words[0]}\b", question):
        words[0] = words[0].lower()
    return " ".join(words) or "result"
