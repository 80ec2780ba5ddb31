"""The words that begin a change of approach: a doubt, a correction, a check or another route."""

import re

_LEAD_IN = r"(?:(?:but|hmm+|oh|no|so|or|now|okay|however|and)[,.]? ){0,2}"
_INTEND = (
    r"(?:let me|let['’]s|let us|(?:maybe |perhaps )?(?:I|we) (?:should|could|can))(?: just| also| quickly)?"
)
_ROUTE = (
    r"(?:another|an alternative|a (?:different|second|better|simpler|smarter)) "
    r"(?:way|approach|method|idea|route|thought)"
)
_DOUBT = (
    r"wait(?: a (?:second|minute|moment))?(?! for| until| times?\b)"
    r"|hold on|hang on|oops|on second thought|actually(?=,)|scratch that"
)
_ERROR = (
    r"(?:maybe |perhaps )?I (?:(?:must|may|might) have )?"
    r"(?:made (?:a mistake|an error)|mis(?:read|counted|calculated))"
    r"|(?:that|this) (?:can['’]t be right|doesn['’]t (?:work|seem right)|is wrong)"
)
_CHECK = (
    rf"{_INTEND} (?:double[- ]check|cross[- ]\w+|verify|confirm|make sure|start over|go back|backtrack"
    r"|re-?(?:check|think|consider|calculate|compute|examine|read|do|visit)"
    r"|check(?= (?:again|that|this|it|if|my|each|with|by|using)\b|[.:,])"
    r"|(?:\w+ ){1,4}(?:again|differently|once more))"
    r"|(?:just )?to (?:double[- ]check|verify|be (?:sure|safe|thorough))|just to (?:make sure|confirm)"
)
_SWITCH = (
    rf"alternatively|instead(?=,)|(?:{_INTEND} (?:\w+ ){{1,4}}"
    rf"|(?:maybe|perhaps) there(?:['’]s| is) |is there )?{_ROUTE}"
)
_SENTENCE_START = r"(?:(?<=\n)|(?<=[.?!:\]$)…] )|(?<=[.?!]  ))"
_CUE = re.compile(
    rf"\b(?:{_SENTENCE_START}{_LEAD_IN}(?:{_SWITCH}|{_DOUBT}|{_ERROR}|{_CHECK})"
    r"|(?<=\s)(?:but wait|(?-i:Wait|Alternatively))(?=,))\b",
    re.IGNORECASE,
)
# In "Wait, no. Let me check again.", nothing is done between the cues, so they begin one change.
_NO_WORK = re.compile(r"[^\d=\n]{0,40}")


def find_transitions(thinking: str) -> list[tuple[int, int]]:
    places = []
    last_end = None
    for cue in _CUE.finditer(thinking):
        if last_end is None or not _NO_WORK.fullmatch(thinking, last_end, cue.start()):
            places.append(cue.span())
        last_end = cue.end()
    return places
