"""Where a thinking has reached its answer: the first passage that ends on it, with no new work to follow.

A cut that is too late only saves less. One that is too early teaches a model to guess, so doubt means later.
"""

import json
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache

from thinkshape.tasks import choice, extraction, phrases
from thinkshape.tasks.base import Problem
from thinkshape.tasks.extraction import WINDOW
from thinkshape.tasks.json import JsonTask, is_json
from thinkshape.tasks.mentions import MAX_LENGTH, find_mentions
from thinkshape.tasks.notation import is_mathematics, without_text_commands
from thinkshape.text.numbers import canonical_value, without_digit_groups
from thinkshape.text.sentences import sentence_spans, split_sentences

LARGEST_SMALL_NUMBER = 12
LOOK_AHEAD = 3  # passages

# The words that open a doubt. Without them, in another language, a cut only comes later.
_DOUBT = (
    r"(?:Wait|But wait|But let|Hmm|Hold on|Alternatively|Is that|So,? (?:does|is) |Just to|Double-check"
    r"|Moment|Warte|Espera|Attend[sez]|Aspetta|Подожд|Провер|等等|等一下|再检查|待って|잠깐)"
)
_TURN = rf"(?:{_DOUBT}|Let me|Let['’]s|让我)"
_IS_DOUBT = re.compile(rf"\W*{_DOUBT}")
_IS_CHECK = re.compile(
    r"(?i)[^\d.。\n]{0,40}?(?:check|v[eé]rif|confirm|make sure|another (?:way|approach|method)|alternatively"
    r"|prüf|comprob|провер|检查|验证|確認|확인)"
)
_BEFORE_TURN = rf"\.(?= {_TURN})|。(?={_TURN})"
_PARAGRAPH, _LINE = re.compile(rf"\n\s*\n|{_BEFORE_TURN}"), re.compile(rf"\n|{_BEFORE_TURN}")
_SENTENCE = re.compile(r"\.(?= [^\Wa-z\d])|。")
_BLOCK_MARKS = ("$$", "```", "\\[", "\\]")
_UNSURE = re.compile(
    r"(?i)[?？]|\b(?:maybe|perhaps|probably|might|could|guess\w*|suppose|assume|try|whether|if|or|recall"
    r"|remember|let|consider\w*|vielleicht|quizás?|peut-être|возможно)\b|也许|可能|假设"
)
_NUMERAL = re.compile(r"\d+(?:[.,]\d+)*")
_CORRECTED = re.compile(r"\b(?:So|Actually|No),? it(?: is|['’]s| should be| must be) \W?([\d.,]+)\W*$")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d\d?(?!\d))")
_ROUNDING = re.compile(r"(?:≈|\\approx) ?-?\d+\.\d+")
_LETTER = re.compile(r"(?<![A-Za-z\d\\'’])(?![AI] (?!is\b)[a-z])[A-Z](?![A-Za-z\d'’])")
_LIST_ITEM = re.compile(r"\W*(?:\w+ )?\(?[A-Z][*_]*[).:：]\W*\w")
_BETWEEN_LABELS = re.compile(r"[^\w '’-]|\b(?:or|and|oder|ou|o|или)\b|或|还是")
_JSON = JsonTask()

_is_value = lru_cache(maxsize=4096)(is_mathematics)


def first_reached(problem: Problem, thinking: str, answer: str) -> int | None:
    """The offset at which the passage that first reaches `answer` ends, or None if no passage does.

    Only the passages after the last to give another answer count, and none that is then taken back.
    """
    if not problem.task.has_answer or not answer.strip():
        return None
    reader, spans = _reader(problem, answer.strip()), list(_passages(thinking))
    passages = [passage for passage, _ in spans]
    last_rival = next((n for n in reversed(range(len(spans))) if reader.gives_another(passages[n])), -1)
    ends = (spans[place][1] for place in reader.reaching(passages) if place > last_rival)
    return next((end for end in ends if not extraction.withdraws(thinking[end : end + WINDOW])), None)


def _passages(text: str) -> Iterator[tuple[str, int]]:
    """Paragraphs, else lines, else sentences, and their ends: also before a doubt, never in a formula."""
    breaks = _PARAGRAPH if "\n\n" in text or "\n\r\n" in text else _LINE if "\n" in text else _SENTENCE
    start = done = marks = 0
    used = [mark for mark in _BLOCK_MARKS if mark in text]
    for end in [*(found.end() for found in breaks.finditer(text)), len(text)]:
        marks += sum(text.count(mark, done, end) for mark in used)
        done = end
        if marks % 2 == 0 or end == len(text):
            if passage := text[start:end].strip():
                yield passage, text.index(passage[0], start) + len(passage)
            start = end


def _reader(problem: Problem, answer: str) -> "_Value | _Name | _Object":
    if isinstance(problem.task, JsonTask) or (answer.startswith("{") and is_json(answer)):
        return _Object(answer)
    prompt = "\n".join(str(turn.get("content") or "") for turn in problem.messages)
    words = without_text_commands(answer[:MAX_LENGTH])
    if problem.task.has_options or re.fullmatch(r"\(?[A-J]\)?", words):
        return _Letter(words.strip("().").upper())
    return _Value(answer[:MAX_LENGTH], prompt) if _is_value(words) else _Name(words, prompt)


class _Value:
    """A number or a formula: a passage's last value, after which no new number comes before a check."""

    def __init__(self, answer: str, prompt: str) -> None:
        self.key, self.givens = _key(answer), set(_numerals(prompt))
        self.numerals = {*_numerals(answer), *_numerals(answer.replace(",", ", "))}
        self.is_decimal = "." in answer
        # A given or a small number turns up for many reasons, so it must be the result of a calculation.
        self.is_common = not isinstance(self.key, str) and (
            self.numerals <= self.givens
            if self.key.denominator > 1
            else abs(self.key) <= LARGEST_SMALL_NUMBER or str(abs(self.key)) in self.givens
        )

    def gives_another(self, passage: str) -> bool:
        announced = map(_numerals, _announced(passage) + _CORRECTED.findall(passage[-60:]))
        return any(numerals and self.numerals.isdisjoint(numerals) for numerals in announced)

    def reaching(self, passages: Sequence[str]) -> Iterator[int]:
        seen, was_met = set(self.givens), False
        for place, passage in enumerate(passages):
            seen.update(numerals := _numerals(passage))
            if self.numerals and self.numerals.isdisjoint(numerals[-2:]):
                continue
            tail = passage[-WINDOW:]
            tail = _DECIMAL_COMMA.sub(".", tail) if self.is_decimal else _ROUNDING.sub("", tail)
            ours = [found for found in find_mentions(tail) if _key(tail[found.start : found.end]) == self.key]
            if not ours or _NUMERAL.search(tail, ours[-1].end):
                continue
            lead_ins = [_last_sentence(tail[: found.end]) for found in ours]
            is_result = any(found.lead < found.start for found in ours) or any(map(self._is_work, lead_ins))
            is_derived, was_met = is_result or was_met, True
            if _UNSURE.search(lead_ins[-1] + tail[ours[-1].end :]):
                continue
            following = passages[place + 1 : place + 1 + LOOK_AHEAD]
            if (is_derived and _announced(passage)) or (
                (is_result or not self.is_common) and not self._goes_on(following, seen)
            ):
                yield place

    def _is_work(self, sentence: str) -> bool:
        """As in "10 minus 7 is 3", in any language."""
        numerals = _numerals(sentence)
        return len(numerals) > 2 and "=" not in sentence and not self.givens.issuperset(numerals)

    def _goes_on(self, following: Sequence[str], seen: set[str]) -> bool:
        """New work is a new number. Before any doubt, so is an equation without the answer, or a common
        answer that is worked out anew, perhaps as another quantity."""
        is_doubted = False
        for passage in following:
            if _IS_CHECK.match(passage):
                return False
            numerals, is_doubted = _numerals(passage), is_doubted or bool(_IS_DOUBT.match(passage))
            is_other = "=" in passage and self.numerals.isdisjoint(numerals)
            recurs = self.is_common and len(numerals) > 1 and numerals[-1] in self.numerals
            if ((is_other or recurs) and not is_doubted) or not seen.issuperset(numerals):
                return True
        return False


class _Name:
    """A label or a fact: a passage closes by asserting it, and it is announced, doubted or said again."""

    def __init__(self, answer: str, prompt: str) -> None:
        self.answer, self.pattern = answer, re.compile(re.escape(answer), re.IGNORECASE)
        # The other labels are among the short items of the prompt's lists.
        items = [item.casefold().split() for item in _BETWEEN_LABELS.split(prompt)]
        self.rivals = {words[-1] for words in items if 0 < len(words) <= 3} - set(answer.casefold().split())

    def asserts(self, closing: str) -> bool:
        return phrases.asserts(closing, self.answer)

    def announces(self, closing: str) -> bool:
        return bool(_announced(closing))

    def gives_another(self, passage: str) -> bool:
        if not (rivals := self.rivals.intersection(re.findall(r"\w+", passage[-60:].casefold())[-3:])):
            return False
        closing = _last_sentence(passage)
        return not self.pattern.search(closing) and any(phrases.asserts(closing, one) for one in rivals)

    def reaching(self, passages: Sequence[str]) -> Iterator[int]:
        last_said = -LOOK_AHEAD - 1
        for place, passage in enumerate(passages):
            closing = self._closing(passage)
            if not closing or _UNSURE.search(closing) or not self.asserts(closing):
                continue
            following = "".join(passages[place + 1 : place + 2])
            is_doubted = not following or _IS_DOUBT.match(following) or _IS_CHECK.match(following)
            is_repeated, last_said = place - last_said <= LOOK_AHEAD, place
            after = self.pattern.split(split_sentences(closing)[0])[-1]
            is_last = phrases.word_count(re.sub(r"\W", " ", after)) <= 2
            # The thinking's very first words are a guess, unless they give a reason.
            has_reason = place > 0 or closing != passage or re.search("[,，]|because", closing)
            if has_reason and (self.announces(closing) or (is_last and (is_doubted or is_repeated))):
                yield place

    def _closing(self, passage: str) -> str:
        """The end of the passage, from the later of its last two sentences to name an answer."""
        tail = passage[-WINDOW:]
        spans = sentence_spans(tail)[-2:] if self.pattern.search(tail) else []
        return next((tail[start:] for start, end in spans[::-1] if self.pattern.search(tail, start, end)), "")


class _Letter(_Name):
    """An option's letter, with no other beside it, and no item of a list."""

    def __init__(self, answer: str) -> None:
        self.answer, self.pattern = answer, _LETTER

    def asserts(self, closing: str) -> bool:
        return self._letter(closing) == self.answer

    def announces(self, closing: str) -> bool:
        return choice.find(closing) is not None

    def gives_another(self, passage: str) -> bool:
        if (letter := self._letter(closing := self._closing(passage))) not in (None, self.answer):
            return self.announces(closing) or bool(re.search(rf"{letter}\W*$", closing))
        return any(
            choice.leading_letters(text)[:1] not in ([], [self.answer]) for text in _announced(passage)
        )

    def _letter(self, closing: str) -> str | None:
        letters = set(_LETTER.findall(closing))
        is_asserted = len(letters) == 1 and not _LIST_ITEM.match(closing) and not phrases.denies(closing)
        return letters.pop() if is_asserted else None


class _Object:
    """JSON: a passage writes it out, or a check follows once each key has had its value in one sentence."""

    def __init__(self, answer: str) -> None:
        self.answer = answer
        # Nothing that is nested counts as stated, so such an object must be written out.
        fields = json.loads(answer) if len(answer) <= WINDOW and answer[0] == "{" and is_json(answer) else {}
        is_flat = not any(isinstance(one, dict | list) for one in fields.values())
        self.fields = {(key.replace("_", " "), str(one)) for key, one in fields.items()} if is_flat else set()

    def gives_another(self, passage: str) -> bool:
        return self._agrees(passage) is False

    def reaching(self, passages: Sequence[str]) -> Iterator[int]:
        unstated = set(self.fields)
        for place, passage in enumerate(passages):
            for sentence in split_sentences(passage.replace("_", " ")) if unstated else ():
                if not _UNSURE.search(sentence) and not phrases.denies(sentence[:WINDOW]):
                    unstated -= {field for field in unstated if all(_names(sentence, part) for part in field)}
            is_checked = _IS_CHECK.match("".join(passages[place + 1 : place + 2]))
            if self._agrees(passage) or (self.fields and not unstated and is_checked):
                yield place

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


def _numerals(text: str) -> list[str]:
    return list(map(_numeral, _NUMERAL.findall(text)))


@lru_cache(maxsize=4096)
def _numeral(written: str) -> str:
    """In one spelling: 1,000.50 is 1000.5."""
    plain = without_digit_groups(written).replace(",", ".")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
