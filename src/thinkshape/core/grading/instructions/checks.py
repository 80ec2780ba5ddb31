"""The 25 types of instruction. The parameters after the reply are named as in IFEval's `kwargs`."""

import re
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import NonNegativeInt as Count
from pydantic import PositiveInt, StringConstraints

from thinkshape.core.grading.instructions import counting, layout
from thinkshape.core.grading.instructions.language import Language, is_written_in

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Character = Annotated[Text, StringConstraints(max_length=1)]
Relation = Literal["less than", "at least"]

_POSTSCRIPTS = {"P.S.": r"p\.\s?s\.", "P.P.S": r"p\.\s?p\.\s?s"}
_FIXED_ANSWER = re.compile(r"My answer is (?:yes|no|maybe)\.")


def _meets(count: int, relation: Relation, bound: int) -> bool:
    return (count >= bound) == (relation == "at least")


def _has_keywords(reply: str, keywords: list[Text]) -> bool:
    return all(keyword.lower() in reply.lower() for keyword in keywords)


def _keyword_count(reply: str, keyword: Text, relation: Relation, frequency: Count) -> bool:
    return _meets(reply.lower().count(keyword.lower()), relation, frequency)


def _avoids_words(reply: str, forbidden_words: list[Text]) -> bool:
    return not any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", reply, re.I) for word in forbidden_words)


def _letter_count(reply: str, letter: Character, let_relation: Relation, let_frequency: Count) -> bool:
    return _keyword_count(reply, letter, let_relation, let_frequency)


def _in_language(reply: str, language: Language) -> bool:
    return is_written_in(reply, language)


def _sentence_count(reply: str, relation: Relation, num_sentences: Count) -> bool:
    return _meets(counting.sentences(reply), relation, num_sentences)


def _word_count(reply: str, relation: Relation, num_words: Count) -> bool:
    return _meets(counting.words(reply), relation, num_words)


def _capitals_count(reply: str, capital_relation: Relation, capital_frequency: Count) -> bool:
    return _meets(counting.capital_words(reply), capital_relation, capital_frequency)


def _paragraph_count(reply: str, num_paragraphs: Count) -> bool:
    parts = layout.divided(reply, "***")
    return parts is not None and len(parts) == num_paragraphs


def _paragraph_opens(reply: str, num_paragraphs: Count, nth_paragraph: PositiveInt, first_word: Text) -> bool:
    blocks = reply.split("\n\n")
    if not nth_paragraph <= num_paragraphs == sum(bool(block.strip()) for block in blocks):
        return False
    return layout.opening_word(blocks[nth_paragraph - 1]) == first_word.lower()


def _placeholder_count(reply: str, num_placeholders: Count) -> bool:
    return layout.placeholders(reply) >= num_placeholders


def _has_postscript(reply: str, postscript_marker: Text) -> bool:
    marker = _POSTSCRIPTS.get(postscript_marker, re.escape(postscript_marker))
    return bool(re.search(marker, reply, re.I))


def _bullet_count(reply: str, num_bullets: Count) -> bool:
    return layout.bullets(reply) == num_bullets


def _highlight_count(reply: str, num_highlights: Count) -> bool:
    return layout.highlights(reply) >= num_highlights


def _section_count(reply: str, section_spliter: Text, num_sections: Count) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter)}\s?\d", reply)) >= num_sections


def _has_two_responses(reply: str) -> bool:
    parts = layout.divided(reply, "******") or []
    return len(parts) == len(set(parts)) == 2


def _repeats_prompt(reply: str, prompt_to_repeat: Text) -> bool:
    return reply.strip().lower().startswith(prompt_to_repeat.lower())


def _ends_with(reply: str, end_phrase: Text) -> bool:
    return reply.strip().strip('"').lower().endswith(end_phrase.lower())


CHECKS: dict[str, Callable[..., bool]] = {
    "change_case:capital_word_frequency": _capitals_count,
    "change_case:english_capital": lambda reply: reply.isupper() and is_written_in(reply, "en"),
    "change_case:english_lowercase": lambda reply: reply.islower() and is_written_in(reply, "en"),
    "combination:repeat_prompt": _repeats_prompt,
    "combination:two_responses": _has_two_responses,
    "detectable_content:number_placeholders": _placeholder_count,
    "detectable_content:postscript": _has_postscript,
    "detectable_format:constrained_response": lambda reply: bool(_FIXED_ANSWER.search(reply)),
    "detectable_format:json_format": layout.is_json,
    "detectable_format:multiple_sections": _section_count,
    "detectable_format:number_bullet_lists": _bullet_count,
    "detectable_format:number_highlighted_sections": _highlight_count,
    "detectable_format:title": layout.has_title,
    "keywords:existence": _has_keywords,
    "keywords:forbidden_words": _avoids_words,
    "keywords:frequency": _keyword_count,
    "keywords:letter_frequency": _letter_count,
    "language:response_language": _in_language,
    "length_constraints:nth_paragraph_first_word": _paragraph_opens,
    "length_constraints:number_paragraphs": _paragraph_count,
    "length_constraints:number_sentences": _sentence_count,
    "length_constraints:number_words": _word_count,
    "punctuation:no_comma": lambda reply: "," not in reply,
    "startend:end_checker": _ends_with,
    "startend:quotation": layout.is_quoted,
}
