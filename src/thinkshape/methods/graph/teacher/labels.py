"""A few words from a sentence that say what its calculation finds."""

import re

from thinkshape.methods.graph.teacher.phrases import (
    COMMON_WORDS,
    LINKS,
    MAX_WORDS,
    PRONOUNS,
    essential,
    shorten,
    tidy,
    words_of,
)
from thinkshape.methods.graph.words import content_words

MAX_LEAD_IN_WORDS = 8

_CLAUSE_BREAK = re.compile(
    r"[;:]|,(?!\d| [A-Z]\w+,? and\b| and [A-Z])|\band(?= (?:he|she|they|it|there)\b)"
    r"|\b(?i:so|then|thus|therefore|hence|because|since|meaning|(?:that|this|which) means"
    r"|which is|that['’]s)\b"
)
_END_OF_PHRASE = re.compile(
    r"[;:(!?=]|[.,](?!\d)|\b(?:so|then|because|since|but|which|while|if)\b|\band \S*\d"
)
_INSTRUCTION = re.compile(
    r"\W*(?:\w+,? ){0,3}(?:find|calculate|determine|figure|add|subtract|multiply|divide|deduct|convert)\b",
    re.I,
)
_GOAL = re.compile(
    r".*\b(?:find|finding|calculate|calculating|determine|compute|get|figure|express|add up|convert)\b"
    r"(?: out)?(?: how (?:many|much))?(.{3,}?)(?: by \w+ing\b.*)?",
    re.I,
)
_DEFINITION = re.compile(
    r"(.*?\b(?:the|his|her|their|its|total|\w+['’]s) .*?) "
    r"(?:is|are|was|were|be|equals?|amount(?:s|ed)|comes?|becomes?)(?: equal)?(?: to| now)?\W*",
    re.I,
)
_IN_TOTAL = re.compile(
    r"\b(?:(?:for )?a total of|in total|in all|all together|altogether|total(?=\W*$))\b", re.I
)
_SETTINGS = frozenset({"on", "for", "in", "from", "at", "after", "during", "before"})


def describe(before: str, after: str, question: str) -> str:
    """`before` and `after` are the text on either side of the calculation, or of the number it finds."""
    words = _goal(before, after) or _lead_in(before) or _definition(before) or _account(before, after)
    return tidy(words, question) if words else ""


def _goal(before: str, after: str) -> list[str]:
    """From "Then add them to find the total cost:". An order with no goal leaves only what is counted."""
    if not _INSTRUCTION.match(before):
        return []
    order = re.split(r":|(?<!\d),|,(?!\d)|\bwhich\b", before)
    goal = next(filter(None, map(_GOAL.fullmatch, reversed(order))), None)
    return shorten(essential(words_of(goal[1]))) if goal else _account("", after)


def _lead_in(before: str) -> list[str]:
    """From "Apples in the boxes:"."""
    lead, colon, rest = before.rpartition(":")
    if not colon or len(words_of(rest)) > 1:
        return []
    words = words_of(lead)
    if len(words) <= MAX_LEAD_IN_WORDS and not _DEFINITION.fullmatch(lead):
        return words
    return _definition(lead) or _account(lead, "")


def _definition(before: str) -> list[str]:
    """From "So the cost of the trip is"."""
    match = _DEFINITION.fullmatch(_CLAUSE_BREAK.split(before.rstrip(": $"))[-1])
    words = words_of(match[1]) if match else []
    return [] if "there" in words else shorten(essential(words))


def _account(before: str, after: str) -> list[str]:
    """From "On Friday, Ann sold ... clips" comes "clips Ann sold on Friday"."""
    ending = _END_OF_PHRASE.split(after, maxsplit=1)[0]
    *earlier, clause = (essential(words_of(_IN_TOTAL.sub("", part))) for part in _CLAUSE_BREAK.split(before))
    earlier = [words for words in earlier if words]
    counted, rest = _split_at_link(essential(words_of(_IN_TOTAL.sub("", ending))))
    if not rest and earlier and earlier[-1][0].lower() in _SETTINGS and len(earlier[-1]) <= 4:
        rest = [earlier[-1][0].lower(), *earlier[-1][1:]]
    if not (clause or counted) and earlier:  # "so that's" says nothing, and the clause before it does.
        clause = [word for word in earlier[-1] if not word[0].isdigit()]
    action = _action(clause, counted)
    total = ["total"] * bool(_IN_TOTAL.search(before + ending) and "total" not in counted + action)
    if (
        counted
        and len(content_words(" ".join(counted + rest))) >= 2
        and len(counted + action + rest) > MAX_WORDS
    ):
        # Where all will not fit, a name tells two steps apart better than a verb.
        names = [word for word in action if word.istitle() and content_words(word) and not rest]
        action = action if names else []
    return shorten([*total, *counted, *action, *rest])


def _split_at_link(words: list[str]) -> tuple[list[str], list[str]]:
    """What is counted ("cups of flour"), and the rest ("for bread")."""
    if words[:1] == ["of"]:
        return [], words
    end = next(
        (at for at, word in enumerate(words) if word in LINKS and word not in ("of", "per")), len(words)
    )
    return words[:end], words[end:]


def _action(clause: list[str], counted: list[str]) -> list[str]:
    """Who does what, such as "Ann sold"."""
    if counted and any(word[0].isdigit() or word in counted for word in clause):
        return []  # The clause retells the givens.
    if not clause or clause[0].lower() == "we":
        return []
    words = shorten(clause, 4 if counted else MAX_WORDS)
    if words and words[-1].lower() in PRONOUNS:
        words = words[:-1]
    return [words[0].lower(), *words[1:]] if words and words[0].lower() in COMMON_WORDS else words
