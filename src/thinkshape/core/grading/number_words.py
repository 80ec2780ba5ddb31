"""Numbers that are spelled out in English."""

import re
from fractions import Fraction

from thinkshape.core.number_names import CARDINALS, DENOMINATORS, SCALES, SMALL, TENS

_DIGIT = "|".join(SMALL[1:10])
_BELOW_100 = rf"(?:(?:{'|'.join(TENS)})(?:[ -](?:{_DIGIT}))?|{'|'.join(SMALL)})\b"
_BELOW_1000 = rf"{_BELOW_100}(?: hundred(?:(?: and)? {_BELOW_100})?)?"
_SCALE = "|".join(SCALES)
NUMBER = re.compile(
    rf"(?<![\w-])(?P<minus>(?:minus|negative) )?"
    rf"(?P<whole>{_BELOW_1000}(?: (?:{_SCALE})(?:,?(?: and)? {_BELOW_1000})?){{0,3}})"
    rf"(?:(?P<half> and a half)|[ -](?P<part>{'|'.join(DENOMINATORS)})s?)?+(?![\w-])",
    re.IGNORECASE,
)


def value(number: re.Match[str]) -> Fraction:
    """The value of a match of NUMBER."""
    total = group = 0
    for word in re.findall(r"\w+", number["whole"].casefold()):
        if word in SCALES:
            total, group = total + group * SCALES[word], 0
        else:
            group = group * 100 if word == "hundred" else group + CARDINALS.get(word, 0)
    size = Fraction(total + group, DENOMINATORS.get((number["part"] or "").casefold(), 1))
    return (size + Fraction(bool(number["half"]), 2)) * (-1 if number["minus"] else 1)


def in_digits(sentence: str) -> str:
    """The sentence with its only number in digits. A lone "one" is more often a pronoun."""
    sentence = re.sub(r"^(\D*?)\b(?:minus|negative) (?=\d)", r"\1-", sentence)
    numbers = list(NUMBER.finditer(sentence))
    if len(numbers) != 1 or numbers[0][0].lower() == "one" or re.search(r"\d", sentence):
        return sentence
    return NUMBER.sub(str(value(numbers[0])), sentence)
