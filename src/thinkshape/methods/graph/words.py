"""The words that tie one text to another."""

import re

STEM_LENGTH = 6

# Grammar, and words about solving that would fit any problem.
_EMPTY = """
about above add after again all already also altogether among analyse analysis analyze and another answer
any apply are because been before begin being best between both but calculate calculation can carefully
check choice choose clearly combine compare compute conclude conclusion confirm consider continue correct
could data decide determine did does done each either end evaluate every fact final finally find finish
first following for from get give given got had has have hence her here him his how idea identify indeed
information into its just know last let look make many mean might more most much must need next node not
note now number obtain one only option other our out over pick plan problem proceed question read really
reason reasoning recall restate result review right same say second see select she should show since
solution solve some start state step still such sum take than that the their them then there therefore these
they thing think third this those thus too total true two understand use using value verify very was way
were what when where whether which while who why will with work would yes you your
"""
_WORD = re.compile(r"[^\W\d_]+")
_UNSPACED_SCRIPT = re.compile("[\u3040-\u30ff\u3400-\u9fff]")


def _stem(word: str) -> str:
    for suffix in ("ing", "ies", "ed", "es", "s", "e", "y"):
        if word.endswith(suffix) and len(word) - len(suffix) >= 3:
            return word.removesuffix(suffix)[:STEM_LENGTH]
    return word[:STEM_LENGTH]


_EMPTY_STEMS = frozenset(map(_stem, _EMPTY.split()))


def content_words(text: str) -> frozenset[str]:
    """Stems, so that "plants" meets "plant"; pairs of characters in scripts that have no spaces."""
    stems: set[str] = set()
    for word in _WORD.findall(text.lower()):
        if _UNSPACED_SCRIPT.search(word):
            stems.update(word[start : start + 2] for start in range(len(word) - 1))
        elif len(word) >= 3:
            stems.add(_stem(word))
    return frozenset(stems - _EMPTY_STEMS)
