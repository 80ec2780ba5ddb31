"""The value that a sentence gives, where there is no box."""

import re
from fractions import Fraction

from thinkshape.core.grading import number_words, wording
from thinkshape.core.grading.numerals import read_number
from thinkshape.core.grading.units import KNOWN_WORD

_MATH = r"\$\$.+?\$\$|\\\(.+?\\\)|\\\[.+?\\\]|(?<!\\)\$(?!\d[\d,.]*,? [a-z]{2})(?:\\.|[^$\\])+\$(?!\d)"
_PIECE = rf"""{_MATH}
    | \\(?:text|mathrm|begin|end)\w*\{{[^{{}}]*\}} | \\[a-zA-Z]+ | \\.
    | (?<![a-z])(?:sqrt|pi|sin|cos|tan|log|ln)\b | (?<=\d)(?:st|nd|rd|th|[abcxyz]{{2,3}})\b
    | (?<![a-zA-Z'’])(?![aAI]\ [a-z]{{2}})[a-zA-Z](?![a-zA-Z'’])    # a variable, not "a" or "I"
    | [\d\ .,+\-−–*/^=<>≤≥×÷·()\[\]{{}}|%$€£¥°π√∞±∪²³½¼¾_] | :(?=\d) | !(?=[ )/])"""
_UNIT = rf"(?<![,.]\ )(?<=[\d\ ])(?:{KNOWN_WORD})\b(?:[ /](?:{KNOWN_WORD}|per|[hs])\b|\^\d|[²³])*"
_RUN = re.compile(rf"(?:{_PIECE})++(?:{_UNIT})?", re.VERBOSE)
_JOINER = re.compile(
    r"[a-z]*\W*\b(?:or(?: maybe| perhaps| possibly)?|maybe|possibly|(?:but|though) it (?:could|might) be)\W*"
    r"|\W*(?:and|to|out of|(?:more|less) than)\W*"
)
# These change the value before them, so they stay with it.
_QUALIFIER = re.compile(r" ?(?:or (?:more|less|fewer)|squared|cubed|factorial)\b")
_OPENING = re.compile(r"\W*(?:(?:either|exactly|just|simply|indeed|actually|therefore|then|thus)\W+)?")
_COPULA = re.compile(r"\b(?:is|are|was|be|equals|gets?|gives)(?: either)?\W*$")
_DENIAL = re.compile(
    r"\b(?:not|cannot|never|doubt)\b|n['’]t\b|\?|\b(?:between|at (?:least|most)|(?:more|less) than) \W*\d"
)
_MUSING = re.compile(
    r"\b(?:try|suppose|assume|let|maybe|perhaps|guess|might|next|step \d|by \w+ing)\b|^first\b", re.IGNORECASE
)
_ASIDE = re.compile(r"\b(?:since|because|when|if|after|given)\b(?:(?!, ).)*", re.IGNORECASE)
_NUMERAL = re.compile(r"\d+(?:,\d{3})*(?:[./]\d+)?")
_NO_ANSWER = re.compile(
    r"unclear|unknown|correct|right|wrong|follows|below|above|box|answer|[<\[]", re.IGNORECASE
)


def leading_value(sentence: str) -> str | None:
    """The value that the sentence opens with, as in "42 apples" or "3 or 4"."""
    sentence = number_words.in_digits(_without_bold(sentence))
    values = _values(sentence)
    if values and _OPENING.fullmatch(sentence[: values[0][0]]) and "?" not in sentence:
        return values[0][1]
    return None


def stated_value(sentence: str, question: str) -> str | None:
    """The answer in a sentence that was announced as one. It may be a few words."""
    if value := leading_value(sentence):
        return value
    if _MUSING.search(sentence):
        return None
    if value := _main_value(sentence, question):
        return value
    words = re.split(r", (?!or\b)| because | since | as | \(", _without_bold(sentence))[0].strip()
    plain = 0 < len(words.split()) <= 4 and not _DENIAL.search(words) and not _NO_ANSWER.search(words)
    return words if plain and re.search(r"\w", words) else None


def concluding_value(sentence: str, question: str) -> str | None:
    """The answer in the last sentence of a reply that announces none."""
    if _MUSING.search(sentence):
        return None
    sentence = number_words.in_digits(sentence)
    bare = _without_bold(sentence)
    finished = re.search(r"[.!。]$|\\[\])]$|[$*]$|(?:=|\bis|\bare) *\S+(?: \w+)?$", sentence)
    return _main_value(wording.affirmed(sentence), question) if finished or _RUN.fullmatch(bare) else None


def _main_value(sentence: str, question: str) -> str | None:
    """The one value that the sentence asserts. A guess among several could reward a wrong answer."""
    bold = [text for text in re.findall(r"\*\*(.+?)\*\*", sentence) if _values(text)]
    if bold and not re.search(r"\bor\b|\bnot\b", sentence):
        sentence = bold[0] if len(bold) == 1 else sentence
    sentence = _without_bold(sentence)
    if _DENIAL.search(sentence):
        return None
    conclusion = re.split(r"[,;] (?:and )?(?:so|thus|hence|therefore)\b", sentence)[-1]
    clause = next((text for text in (_ASIDE.sub("", conclusion), conclusion) if _values(text)), sentence)
    values = _values(clause)
    asserted = [text for start, text in values if "=" in text or _COPULA.search(clause[:start])]
    if asserted and "=" in asserted[-1]:
        return asserted[-1]
    offered = [text for _, text in values]
    given = _numbers(question) if len(offered) > 1 else set()
    new = [text for text in offered if not (_numbers(text) and _numbers(text) <= given)] or offered
    candidates = set(asserted).intersection(new) if asserted else set(new)
    return candidates.pop() if len(candidates) == 1 else None


def _numbers(text: str) -> set[Fraction | None]:
    spelled = {number_words.value(number) for number in number_words.NUMBER.finditer(text)}
    return {read_number(numeral[: wording.WINDOW]) for numeral in _NUMERAL.findall(text)} | spelled


def _values(sentence: str) -> list[tuple[int, str]]:
    """Each stretch of mathematics and where it starts. Stretches joined by "or" or "and" count as one."""
    values: list[tuple[int, str]] = []
    end = 0
    for run in _RUN.finditer(sentence):
        text = _trim(run[0])
        if not re.search(r"[\dπ∞½¼¾]|\\[a-zA-Z]", text) and not re.search(_MATH, run[0]):
            continue
        if qualifier := _QUALIFIER.match(sentence, run.end()):
            text = f"{text} {qualifier[0].strip()}"
        gap = sentence[end : run.start()]
        # In "12 and 3 is the remainder" the second number starts a clause of its own.
        new_clause = "and" in gap and re.match(r" ?(?:is|are|was|were|of)\b", sentence[run.end() :])
        if values and _JOINER.fullmatch(gap) and not new_clause:
            values[-1] = (values[-1][0], f"{values[-1][1]}, {text}")
        else:
            values.append((run.start(), text))
        end = run.end()
    return values


def _trim(run: str) -> str:
    run = re.sub(r"(?<=[\d$%]) \(.*", "", run) if not re.search(_MATH, run) else run
    run = re.sub(r"\\[()\[\]]|(?<!\\)\$(?!\d)", "", re.sub(_MATH, lambda math: math[0].strip("$"), run))
    return re.sub(r"^(?:[\s,)*_=]|[.\-–] )+|[\s,.(*_\-–]+$", "", run)


def _without_bold(sentence: str) -> str:
    return re.sub(r"(?<!\d)\*\*|\*\*(?!\d)|__|`|<<[^<>]*>>", "", sentence).strip()
