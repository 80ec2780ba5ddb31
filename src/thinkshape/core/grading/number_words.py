"""Numbers that are spelled out in English."""

import re
from fractions import Fraction

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "half third fourth fifth sixth seventh eighth ninth tenth"
_VALUES = {name: n for n, name in enumerate(_SMALL.split())} | {
    name: 10 * n for n, name in enumerate(_TENS.split(), 2)
}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_PARTS = {name: n for n, name in enumerate(_ORDINALS.split(), 2)} | {"quarter": 4}

_DIGIT = "|".join(_SMALL.split()[1:10])
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS.split())})(?:[ -](?:{_DIGIT}))?|{'|'.join(_SMALL.split())})\b"
_BELOW_1000 = rf"{_BELOW_100}(?: hundred(?:(?: and)? {_BELOW_100})?)?"
_SCALE = "|".join(_SCALES)
NUMBER = re.compile(
    rf"(?<![\w-])(?P<minus>(?:minus|negative) )?"
    rf"(?P<whole>{_BELOW_1000}(?: (?:{_SCALE})(?:,?(?: and)? {_BELOW_1000})?){{0,3}})"
    rf"(?:(?P<half> and a half)|[ -](?P<part>{'|'.join(_PARTS)})s?)?+(?![\w-])",
    re.IGNORECASE,
)


def value(number: re.Match[str]) -> Fraction:
    """The value of a match of NUMBER."""
    total = group = 0
    for word in re.findall(r"\w+", number["whole"].casefold()):
        if word in _SCALES:
            total, group = total + group * _SCALES[word], 0
        else:
            group = group * 100 if word == "hundred" else group + _VALUES.get(word, 0)
    size = Fraction(total + group, _PARTS.get((number["part"] or "").casefold(), 1))
    return (size + Fraction(bool(number["half"]), 2)) * (-1 if number["minus"] else 1)


def in_digits(sentence: str) -> str:
    """The sentence with its only number in digits. A lone "one" is more often a pronoun."""
    sentence = re.sub(r"^(\D*?)\b(?:minus|negative) (?=\d)", r"\1-", sentence)
    numbers = list(NUMBER.finditer(sentence))
    if len(numbers) != 1 or numbers[0][0].lower() == "one" or re.search(r"\d", sentence):
        return sentence
    return NUMBER.sub(str(value(numbers[0])), sentence)
