"""Whether a passage of thinking closes on a known answer, or on another. Each kind of answer has a class."""

import json
import re
from abc import ABC, abstractmethod
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from thinkshape.tasks import choice, extraction, phrases
from thinkshape.tasks.base import Problem
from thinkshape.tasks.extraction import WINDOW
from thinkshape.tasks.json import JsonTask, is_json
from thinkshape.tasks.mentions import MAX_LENGTH, Mention, find_mentions
from thinkshape.tasks.notation import is_mathematics, without_text_commands
from thinkshape.text.numbers import canonical_value, without_digit_groups
from thinkshape.text.sentences import sentence_spans, split_sentences

LARGEST_SMALL_NUMBER = 12

UNSURE = re.compile(
    r"(?i)[?？]|\b(?:maybe|perhaps|probably|might|could|guess\w*|suppose|assume|try|whether|if|or|recall"
    r"|remember|let|consider\w*|think|believe|instinct|hunch|intuiti\w+|glance"
    r"|vielleicht|glaube|quizás?|creo|peut-être|crois|возможно|думаю)\b|也许|可能|假设|觉得|猜"
)
_NUMERAL = re.compile(r"\d+(?:[.,]\d+)*")
_CORRECTED = re.compile(r"\b(?:So|Actually|No),? it(?: is|['’]s| should be| must be) \W?([\d.,]+)\W*$")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d\d?(?!\d))")
_ROUNDING = re.compile(r"(?:≈|\\approx) ?-?\d+\.\d+")
_LETTER = re.compile(r"(?<![A-Za-z\d\\'’])(?![AI] (?!is\b)[a-z])[A-Z](?![A-Za-z\d'’])")
_LIST_ITEM = re.compile(r"\W*(?:\w+ )?\(?[A-Z][*_]*[).:：]\W*\w")
_REASON = re.compile(r"\w \w.*,|\w{3}，|because")  # A clause, unlike "Okay, ".
_BETWEEN_LABELS = re.compile(r"[^\w '’-]|\b(?:or|and|oder|ou|o|или)\b|或|还是")
_JSON = JsonTask()

_is_value = lru_cache(maxsize=4096)(is_mathematics)


class Claim(NamedTuple):
    """The words that give the answer. A reason is a calculation, or for a label any thought before it."""

    words: str
    has_reason: bool
    is_announced: bool


class Sought(ABC):
    """An answer to look for. A common one, such as an option or a small number, turns up for many reasons."""

    is_common = True

    def __init__(self, answer: str, prompt: str) -> None:
        self.answer, self.prompt = answer, prompt
        self.givens = set(numerals_in(prompt))
        self.numerals = {*numerals_in(answer), *numerals_in(answer.replace(",", ", "))}

    @abstractmethod
    def claim(self, passage: str, is_first: bool) -> Claim | None:
        """If the passage closes on this answer. The passages are given in order."""

    @abstractmethod
    def has_rival(self, passage: str) -> bool:
        """Whether the passage gives another answer."""

    def first_mention(self, text: str) -> int | None:
        """Where it ends, if a mention alone can show that the answer was found."""
        return None


def sought_answer(problem: Problem, answer: str) -> Sought | None:
    if not problem.task.has_answer or not (answer := answer.strip()):
        return None
    prompt = "\n".join(str(turn.get("content") or "") for turn in problem.messages)
    if isinstance(problem.task, JsonTask) or (answer.startswith("{") and is_json(answer)):
        return _Object(answer, prompt)
    words = without_text_commands(answer[:MAX_LENGTH])
    if problem.task.has_options or re.fullmatch(r"\(?[A-J]\)?", words):
        return _Letter(words.strip("().").upper(), prompt)
    return _Value(answer[:MAX_LENGTH], prompt) if _is_value(words) else _Name(words, prompt)


class _Value(Sought):
    """A number or a formula. A passage closes on its last value."""

    def __init__(self, answer: str, prompt: str) -> None:
        super().__init__(answer, prompt)
        self.key = _key(answer)
        self.is_common = not isinstance(self.key, str) and (
            self.numerals <= self.givens
            if self.key.denominator > 1
            else abs(self.key) <= LARGEST_SMALL_NUMBER or str(abs(self.key)) in self.givens
        )

    def claim(self, passage: str, is_first: bool) -> Claim | None:
        if self.numerals and self.numerals.isdisjoint(numerals_in(passage)[-2:]):
            return None
        tail = passage[-WINDOW:]
        tail = _DECIMAL_COMMA.sub(".", tail) if "." in self.answer else _ROUNDING.sub("", tail)
        if not (ours := self._mentions(tail)) or _NUMERAL.search(tail, end := ours[-1].end):
            return None
        is_result = any(self._is_result(tail, found) for found in ours)
        return Claim(_last_sentence(tail[:end]) + tail[end:], is_result, bool(_announced(passage)))

    def has_rival(self, passage: str) -> bool:
        announced = map(numerals_in, _announced(passage) + _CORRECTED.findall(passage[-60:]))
        return any(numerals and self.numerals.isdisjoint(numerals) for numerals in announced)

    def first_mention(self, text: str) -> int | None:
        for line in re.finditer(".+", text):
            # Most lines lack its digits, which are far quicker to look for.
            if self.numerals and self.numerals.isdisjoint(numerals_in(line[0])):
                continue
            for found in self._mentions(line[0]):
                if not self.is_common or self._is_result(line[0], found):
                    return line.start() + found.end
        return None

    def _mentions(self, text: str) -> list[Mention]:
        return [found for found in find_mentions(text) if _key(text[found.start : found.end]) == self.key]

    def _is_result(self, text: str, found: Mention) -> bool:
        """Of an equation, or of a sentence in any language such as "10 minus 7 is 3"."""
        if found.lead < found.start:
            return True
        numerals = numerals_in(sentence := _last_sentence(text[max(found.end - WINDOW, 0) : found.end]))
        return len(numerals) > 2 and "=" not in sentence and not self.givens.issuperset(numerals)


class _Name(Sought):
    """A label or a fact. A passage closes on what one of its last two sentences asserts."""

    def __init__(self, answer: str, prompt: str) -> None:
        super().__init__(answer, prompt)
        # The other labels are among the short items of the prompt's lists.
        items = [item.casefold().split() for item in _BETWEEN_LABELS.split(prompt)]
        self.rivals = {words[-1] for words in items if 0 < len(words) <= 3} - set(answer.casefold().split())
        self.pattern = re.compile(rf"(?<![a-z]){re.escape(answer)}(?![a-z])", re.IGNORECASE)

    def claim(self, passage: str, is_first: bool) -> Claim | None:
        if not (closing := self._closing(passage)) or not self._asserts(closing):
            return None
        after = self.pattern.split(split_sentences(closing)[0])[-1]
        is_announced = self._announces(closing)
        if not is_announced and phrases.word_count(re.sub(r"\W", " ", after)) > 2:
            return None  # The sentence is about the label, and does not choose it.
        has_reason = not is_first or closing != passage or _REASON.search(closing)
        return Claim(closing, bool(has_reason), is_announced)

    def has_rival(self, passage: str) -> bool:
        if not (rivals := self.rivals.intersection(re.findall(r"\w+", passage[-60:].casefold())[-3:])):
            return False
        closing = _last_sentence(passage)
        return not self.pattern.search(closing) and any(phrases.asserts(closing, one) for one in rivals)

    def first_mention(self, text: str) -> int | None:
        found = None if self.pattern.search(self.prompt) else self.pattern.search(text)
        return found.end() if found else None

    def _asserts(self, closing: str) -> bool:
        return phrases.asserts(closing, self.answer)

    def _announces(self, closing: str) -> bool:
        return bool(_announced(closing))

    def _closing(self, passage: str) -> str:
        """The end of the passage, from the later of its last two sentences to name an answer."""
        tail = passage[-WINDOW:]
        spans = sentence_spans(tail)[-2:] if self.pattern.search(tail) else []
        return next((tail[start:] for start, end in spans[::-1] if self.pattern.search(tail, start, end)), "")


class _Letter(_Name):
    """An option's letter, with no other beside it, and no item of a list."""

    def __init__(self, answer: str, prompt: str) -> None:
        super().__init__(answer, prompt)
        self.pattern = _LETTER

    def has_rival(self, passage: str) -> bool:
        if (letter := self._letter(closing := self._closing(passage))) not in (None, self.answer):
            return self._announces(closing) or bool(re.search(rf"{letter}\W*$", closing))
        return any(
            choice.leading_letters(text)[:1] not in ([], [self.answer]) for text in _announced(passage)
        )

    def first_mention(self, text: str) -> None:
        return None

    def _asserts(self, closing: str) -> bool:
        return self._letter(closing) == self.answer

    def _announces(self, closing: str) -> bool:
        return choice.find(closing) is not None

    def _letter(self, closing: str) -> str | None:
        letters = set(_LETTER.findall(closing))
        is_asserted = len(letters) == 1 and not _LIST_ITEM.match(closing) and not phrases.denies(closing)
        return letters.pop() if is_asserted else None


class _Object(Sought):
    """JSON. A passage writes it out, or gives the last key that had not yet had its value in one sentence."""

    def __init__(self, answer: str, prompt: str) -> None:
        super().__init__(answer, prompt)
        fields = json.loads(answer) if len(answer) <= WINDOW and answer[0] == "{" and is_json(answer) else {}
        self.unstated = {(key.replace("_", " "), str(value)) for key, value in fields.items()}

    def claim(self, passage: str, is_first: bool) -> Claim | None:
        if self._agrees(passage):
            return Claim("", has_reason=True, is_announced=True)
        if not self.unstated:
            return None
        for sentence in split_sentences(passage.replace("_", " ")):
            if not UNSURE.search(sentence) and not phrases.denies(sentence[:WINDOW]):
                self.unstated -= {field for field in self.unstated if all(_names(sentence, x) for x in field)}
        return None if self.unstated else Claim("", has_reason=True, is_announced=False)

    def has_rival(self, passage: str) -> bool:
        return self._agrees(passage) is False

    def _agrees(self, passage: str) -> bool | None:
        written = _JSON.read_answer(passage, reference=self.answer)
        return None if written is None else _JSON.agree(written, self.answer)


def _names(sentence: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z\d]){re.escape(words)}(?![a-z\d])", sentence, re.IGNORECASE))


def _last_sentence(text: str) -> str:
    return "".join(split_sentences(text[-WINDOW:])[-1:])


def _announced(passage: str) -> list[str]:
    """What the passage boxes, or says that the answer is."""
    if not ("nswer" in passage or "boxed" in passage or "答案" in passage):
        return []
    spans = [*extraction.find_boxes(passage), *extraction.statements(passage)]
    return [span.text for span in spans if span.text and "?" not in span.text]


@lru_cache(maxsize=4096)
def _key(value: str) -> Fraction | str:
    """A letter that touches a number is a variable, and no unit: 30t is not 30."""
    return (
        "".join(value.split()) if re.fullmatch(r"\d+[a-zA-Z]\W?\d?[²³]?", value) else canonical_value(value)
    )


def numerals_in(text: str) -> list[str]:
    return list(map(_numeral, _NUMERAL.findall(text)))


@lru_cache(maxsize=4096)
def _numeral(written: str) -> str:
    """In one spelling: 1,000.50 is 1000.5."""
    plain = without_digit_groups(written).replace(",", ".")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
