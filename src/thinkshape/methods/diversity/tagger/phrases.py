"""What the words around a value say about it. Each pattern sees only a short window of the text."""

import re

_MARKUP = r"(?:[\s$€£*:~\"]|\\[()\[\]$])*"
_HEDGES = (
    r"(?:,? (?:indeed|still|just|simply|actually|probably|likely|definitely|really|also|then|either|exactly"
    r"|approximately|about|around|roughly|option|choice))*"
)
_IS = r"(?:is|are|was|(?:should|would|must|could|might|will|may|has to|seems to)(?: \w+)? be)"


def _before(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{words}){_HEDGES}{_MARKUP}\Z", re.IGNORECASE)


OFFERS = _before(
    rf"\banswers?(?: here| to (?:the|this) \w+)?(?: {_IS}| of| as|\**:)|\b(?:is|was) the (?:\w+ )?answer"
    rf"|\bfinal (?:result|value) {_IS}|\bcorrect (?:option|choice) {_IS}"
    r"|\b(?:go|stick) with|(?<!#)####(?= \Z)"
)
YIELDS = _before(
    r"\b(?:is|are|be|was|equals?|equal to|gives?|gives us|gets?|got|yields|makes|leaves)"
    r"|\b(?:(?:resulting|results) in|(?:simplifies|reduces|leads|leading) to|totall?ing|total of)"
    r"|['’]s|\b(?:giving|making|leaving|so|thus|hence|therefore|yes|again),?"
)
SETS_ASIDE = _before(
    r"\b(?:not|isn['’]t|than|times|plus|minus|(?:divided|multiplied) by|step|case|part|equation|mod|modulo)"
)
OFFERED = re.compile(
    rf"{_MARKUP}(?:[a-z]+ )?{_IS}{_HEDGES} (?:the|our|my) "
    r"(?:final |correct |right )?(?:answer|option|choice)\b"
)
# The value is only an operand.
GOES_ON = re.compile(
    r"(?:\\\)|\$)? ?(?:(?:times|plus|minus|divided|multiplied|squared|(?:more|less|fewer) than)\b|x ?\$?\d"
    r"|(?:[a-z]+ ){1,2}[-+*/×÷] ?\$?\d)"
)
STATES_ANSWER = re.compile(rf"\banswer {_IS}\b|^#### ", re.IGNORECASE | re.MULTILINE)
CONCLUDES = re.compile(r"\W*(?:so|thus|therefore|hence|that means|this means|in total)\b", re.IGNORECASE)
SENTENCE_END = re.compile(r"[.?!]\s+|(?<![\[$:\s])[ \t]*\n\s*")
ENDS_SENTENCE = re.compile(r"[^\d=.?!\n]{0,60}(?:[.?!](?!\d)|\n|\Z)")

_ASKS = re.compile(r"\?|\b(?:find|compute|calculate|determine)\b", re.IGNORECASE)
_FILLER = re.compile(
    "the|and|for|are|how|many|much|what|does|did|has|have|will|with|that|this|which|from|all|its|his|her"
    "|they|she|there|your|answer|express|find|compute|calculate|determine"
)


def asked_words(question: str) -> set[str]:
    """The words of the sentence that asks."""
    sentences = re.split(r"(?<=[.?!])\s+", question.strip())
    return _stems(next(filter(_ASKS.search, reversed(sentences)), sentences[-1]))


def is_about(asked: set[str], sentence: str) -> bool:
    return bool(asked) and len(asked & _stems(sentence)) >= min(3, (len(asked) + 1) // 2)


def _stems(text: str) -> set[str]:
    words = re.findall(r"(?<![\\a-z])[a-z]{3,}", text.lower())
    return {word.removesuffix("s")[:5] for word in words if not _FILLER.fullmatch(word)}
