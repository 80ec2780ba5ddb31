"""The option letter that a reply commits to."""

import re

from thinkshape.core.grading import wording
from thinkshape.core.grading.boxes import Span, find_boxes

_MARKUP = re.compile(
    r"\\(?:text\w*|math\w*|boxed|rm|bf|left|right|[ ,;!()\[\]])|[*_`${}\"“”]|(?<!\w)'|'(?!\w)"
)
_AFTER_A_LETTER = r"because|since|as|is|and|or|but|which|with|for|given|based|seems|here|if|so"
# "A" and "I" are words too, and a small letter counts only in brackets or alone.
_LETTER = rf"""(?:(?i:option|choice|letter)s?\ )?
    (?:[(\[]\ ?([A-Za-z])\ ?[)\]] | (?![AI]\ +(?!(?:{_AFTER_A_LETTER})\b)[a-z])([A-Z])(?![A-Za-z\d'’]|-\w)
     | ([a-z])(?=\)|\.?$|\ or\ ))"""
_FIRST = re.compile(
    rf"""[\s:：]*
    (?:(?:I\ (?:think|believe)\ it(?:\ is|['’]s) | either | clearly | definitely | probably
        | (?:most\ )?likely | therefore | thus | indeed | actually | then),?\ )?
    {_LETTER}""",
    re.VERBOSE,
)
_RIVAL = re.compile(
    rf"""(?: \)?(?:[^,.;:A-Z]|\b[A-Z](?=[a-z])){{0,40}}?[\s,(]+or     # B (Paris) or C
           | \ ?(?:,\ and|[,/&、或和]|and)                            # B, C
           | ,\ (?:but|though)\ it\ (?:could|might)(?:\ also)?\ be
           | \ (?=[A-Z]\b\W*(?:[A-Z]\b|$)) )                          # A B C
    \ ?(?:(?:maybe|perhaps|possibly)\ )? {_LETTER}
    (?!\ (?:is|are|was|would|does|fails|has|being|and\ \w\ are)\b)    # not "B, and C is wrong"
    """,
    re.VERBOSE,
)
_PICK = re.compile(
    r"(?<!not )(?<!n't )\b(?:choose|pick|select|go(?:ing)? with|it(?: is|['’]s| must be| should be))\b|选择?",
    re.IGNORECASE,
)
_APPROVED = re.compile(
    rf"(?<![A-Za-z]){_LETTER}\)?\ is\ (?:the\ )?(?:only\ )?(?:correct|right|best|answer)\b", re.VERBOSE
)
_OPTION_LINE = re.compile(r"^[ *(]{0,4}[A-Z][).:]", re.MULTILINE)


def find(reply: str, complete: bool = True) -> str | None:
    """The letter in the last box or statement; rival letters come back as one list."""
    boxes = [box for box in find_boxes(reply) if not wording.denies(reply, box)]
    for statement in wording.statements(reply):
        if boxes and statement.start < boxes[-1].end:
            break
        if letters := leading_letters(statement.text):
            return _unless_withdrawn(letters, reply, statement)
    if boxes:
        if not leading_letters(boxes[-1].text):
            return None
        group = [letter for box in wording.last_group(reply, boxes) for letter in leading_letters(box.text)]
        unboxed = leading_letters(group[-1] + reply[boxes[-1].end :][:30].partition("\n")[0])
        return _unless_withdrawn(group + unboxed, reply, boxes[-1])
    return _listed(_unannounced(reply)) if complete else None


def leading_letters(text: str) -> list[str]:
    """The letter that the text opens with, and any offered beside it."""
    text = " ".join(_MARKUP.sub("", text[: wording.WINDOW]).split())
    letters = []
    found = _FIRST.match(text)
    if "?" in text[:12]:
        return []
    while found:
        letters.append(_letter(found))
        found = _RIVAL.match(text, found.end())
    return letters


def _unannounced(reply: str) -> list[str]:
    closing = wording.last_sentences(reply)
    for sentence in reversed(closing):
        plain = _MARKUP.sub("", sentence)
        if wording.withdraws(plain):
            return []
        if re.search(r"\?|\b(?:[Ii]f|[Ww]hether|[Ee]ither|[Nn]either|[Mm]aybe|[Pp]erhaps)\b", plain):
            continue
        if approved := list(_APPROVED.finditer(plain)):
            rival = re.search(r"\b([A-Z])\)? or $", plain[: approved[0].start()])
            return ([rival[1]] if rival else []) + [_letter(found) for found in approved]
        for pick in reversed(list(_PICK.finditer(plain))):
            if letters := leading_letters(plain[pick.end() :]):
                return letters
    # A reply may open or close on the option itself, but a list of the options chooses none.
    lines = reply.strip().splitlines() or [""]
    for line in (lines[-1], lines[0]):
        plain = _MARKUP.sub("", line[: wording.WINDOW]).strip()
        if re.fullmatch(r"(?i:option )?[(\[]?[A-Za-z][)\]]?\.?", plain):
            return [] if sum(len(other.strip()) == 1 for other in lines) > 1 else leading_letters(plain)
        if _OPTION_LINE.match(plain) and len(_OPTION_LINE.findall(reply)) == 1:
            return leading_letters(plain) + re.findall(r" \(?([B-M])\) ", plain[2:])
    return []


def _unless_withdrawn(letters: list[str], reply: str, answer: Span) -> str | None:
    following = reply[answer.end : answer.end + wording.WINDOW]
    if re.match(r"\W*Or\b", following):
        letters = letters + leading_letters(re.sub(r"^\W*Or(?: maybe| perhaps)?", "", following))
    aside = "".join(re.split(r",? but ", answer.text, maxsplit=1)[1:])
    if wording.withdraws(aside + following) or re.match(r"\W*(?:Actually|Wait|No)\b", following):
        replacement = _unannounced(following)
        if replacement or wording.withdraws(aside + following):
            return _listed(replacement)
    return _listed(letters)


def _letter(found: re.Match[str]) -> str:
    return next(group for group in found.groups() if group).upper()


def _listed(letters: list[str]) -> str | None:
    return ", ".join(dict.fromkeys(letters)) or None
