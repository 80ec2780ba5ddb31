"""The value that a sentence gives, where there is no box."""

import re

from thinkshape.core.grading.units import KNOWN_WORD

_MATH = r"\$\$.+?\$\$|\\\(.+?\\\)|\\\[.+?\\\]|(?<!\\)\$(?!\d[\d,.]*,? [a-z]{2})(?:\\.|[^$\\])+\$(?!\d)"
_PIECE = rf"""{_MATH}
    | \\(?:text|mathrm|begin|end)\w*\{{[^{{}}]*\}} | \\[a-zA-Z]+ | \\.
    | (?<![a-z])(?:sqrt|pi|sin|cos|tan|log|ln)\b | (?<=\d)(?:st|nd|rd|th|[abcxyz]{{2,3}})\b
    | (?<![a-zA-Z'’])(?![aAI]\ [a-z]{{2}})[a-zA-Z](?![a-zA-Z'’])    # a variable, not "a" or "I"
    | [\d\ .,+\-−–*/^=<>≤≥×÷·()\[\]{{}}|%$€£¥°π√∞±∪²³½¼¾_] | :(?=\d) | !(?=[ )/])"""
_UNIT = rf"(?<![,.]\ )(?<=[\d\ ])(?:{KNOWN_WORD})\b(?:[ /](?:{KNOWN_WORD}|per|[hs])\b|\^\d|[²³])*"
_RUN = re.compile(rf"(?:{_PIECE})++(?:{_UNIT})?", re.VERBOSE)
_JOINER = re.compile(r"[a-z]*\W*(?:or(?: maybe| perhaps| possibly)?|maybe|possibly)\W*|\W*and\W*")
_OPENING = re.compile(r"\W*(?:(?:either|exactly|just|simply|indeed|actually|therefore|then|thus)\W+)?")
_COPULA = re.compile(r"\b(?:is|are|was|be|equals|gets?|gives)(?: either)?\W*$")
_DENIAL = re.compile(
    r"\b(?:not|cannot|never)\b|n['’]t\b|\?|\b(?:between|at (?:least|most)|(?:more|less) than) \W*\d"
)
_MUSING = re.compile(
    r"\b(?:try|suppose|assume|let|maybe|perhaps|guess|might|next|step \d|by \w+ing)\b|^first\b", re.IGNORECASE
)
_NO_ANSWER = re.compile(
    r"unclear|unknown|correct|right|wrong|follows|below|above|box|answer|[<\[]", re.IGNORECASE
)


def leading_value(sentence: str) -> str | None:
    """The value that the sentence opens with, as in "42 apples" or "3 or 4"."""
    sentence = _without_bold(sentence)
    values = _values(sentence)
    if values and _OPENING.fullmatch(sentence[: values[0][0]]) and "?" not in sentence:
        return values[0][1]
    return None


def stated_value(sentence: str) -> str | None:
    """The answer in a sentence that was announced as one. It may be a few words."""
    if value := leading_value(sentence):
        return value
    if _MUSING.search(sentence):
        return None
    if value := _main_value(sentence):
        return value
    words = re.split(r", (?!or\b)| because | since | as | \(", _without_bold(sentence))[0].strip()
    plain = 0 < len(words.split()) <= 4 and not _DENIAL.search(words) and not _NO_ANSWER.search(words)
    return words if plain and re.search(r"\w", words) else None


def concluding_value(sentence: str) -> str | None:
    """The answer in the last sentence of a reply that announces none."""
    if _MUSING.search(sentence):
        return None
    bare = _without_bold(sentence)
    finished = re.search(r"[.!。]$|\\[\])]$|[$*]$|(?:=|\bis|\bare) *\S+(?: \w+)?$", sentence)
    return _main_value(sentence) if finished or _RUN.fullmatch(bare) else None


def _main_value(sentence: str) -> str | None:
    for bold in reversed(re.findall(r"\*\*(.+?)\*\*", sentence)):
        sentence = sentence if re.search(r"\bor\b|\bnot\b", sentence) or not _values(bold) else bold
    sentence = _without_bold(sentence)
    values = _values(sentence)
    if not values or _DENIAL.search(sentence):
        return None
    predicates = [text for start, text in values if "=" in text or _COPULA.search(sentence[:start])]
    return predicates[-1] if predicates else values[-1][1]


def _values(sentence: str) -> list[tuple[int, str]]:
    """Each stretch of mathematics and where it starts. Stretches joined by "or" or "and" count as one."""
    values: list[tuple[int, str]] = []
    end = 0
    for run in _RUN.finditer(sentence):
        text = _trim(run[0])
        if not re.search(r"[\dπ∞½¼¾]|\\[a-zA-Z]", text) and not re.search(_MATH, run[0]):
            continue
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
