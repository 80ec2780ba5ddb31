"""A row as a reader found it, the limits on its size, and the usual names of its columns."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TextIO

from thinkshape.core.errors import TOO_DEEP, UserError, is_too_deep

MAX_ROW_CHARACTERS = 20_000_000

# Groups, divided by |, are tried in order. Columns of one group have an equal claim, so they must agree.
# A dot reaches into an object.
_USUAL_NAMES = {
    "question": "question problem prompt | query",
    "answer": "answer ground_truth "
    "| final_answer expected_answer correct_answer answer_key reward_model.ground_truth",
    "trace": "trace solution",
    "completion": "completion response output | raw_response generated_text",
    "thinking": "thinking reasoning reasoning_content",
    "messages": "messages conversations conversation",
    "system": "system system_prompt | meta.system",
    "history": "history",
    "tool_turns": "tool_turns",
    "tools": "tools",
    "choices": "choices options",
    "id": "id | unique_id | problem_id | question_id | uuid",
    "kind": "kind",
    "usage": "usage | usage_metadata",
    "tokens": "tokens completion_tokens response_tokens output_tokens | eval_count generated_token_count",
    "thinking_tokens": "thinking_tokens reasoning_tokens",
    "prompt_tokens": "prompt_tokens input_tokens",
    "discarded_tokens": "discarded_tokens",
    "calls": "calls",
    "max_tokens": "max_tokens",
    "finish_reason": "finish_reason | done_reason finish_details meta_info.finish_reason "
    "details.finish_reason | stop_reason",
    "truncated": "truncated | is_truncated | was_truncated | cut_off | hit_max_tokens",
    "finished": "finished | is_finished | done",
    "thinking_open": "thinking_open",
    "error": "error | error_message | error_msg | error_str | exception",
    "status": "status | status_code | http_status",
    "correct": "correct | is_correct",
}
USUAL_NAMES = {role: [group.split() for group in names.split("|")] for role, names in _USUAL_NAMES.items()}
# Titles and wrappers have these words too, so they do not show where the rows begin.
_COMMON_WORDS = (
    *("truncated", "finished", "error", "status", "correct"),
    *("system", "history", "tools", "usage", "calls"),
)


@dataclass(frozen=True)
class Row:
    """`place` names the file and the line or row, for messages. Only CSV and TSV have a `delimiter`.

    In a known layout, `roles` has each role's {path: value}, and `used` the columns that play no other role.
    `share` is this sample's part of the tokens that its call was billed for.
    A row that `is_from_arrow` has, in each object, the keys of the other rows too, as nulls.
    """

    place: str
    cells: dict[str, Any]
    delimiter: str = ""
    roles: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    used: frozenset[str] = frozenset()
    share: float = 1.0
    is_from_arrow: bool = False

    @property
    def names(self) -> set[str]:
        return set(map(normal_name, self.cells))


class Numeral(float):
    """A number that remembers how it was written, so that the answer 0.50 does not become 0.5."""

    text: str

    def __new__(cls, text: str) -> "Numeral":
        number = super().__new__(cls, text)
        number.text = text
        return number


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {key!r} has two different values")
        found[key] = value
    return found


# Not strict, because a tab typed inside a string has only one meaning.
DECODER = json.JSONDecoder(parse_float=Numeral, object_pairs_hook=_without_conflicts, strict=False)


def too_long(place: str) -> UserError:
    return UserError(
        f"{place}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Shorten or remove it, or look for a missing line break or closing quote."
    )


def bounded_lines(text: TextIO, name: str) -> Iterator[tuple[int, str]]:
    """Numbered lines. One past the limit is refused before the rest of it is read."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise too_long(f"{name}, line {number}")
        yield number, line


def numbered_rows(items: Iterable[Any], name: str, is_from_arrow: bool = False) -> Iterator[Row]:
    """Rows from a source that has no lines."""
    for number, item in enumerate(items, 1):
        place = f"{name}, row {number}"
        if characters(item) > MAX_ROW_CHARACTERS:
            raise too_long(place)
        yield object_row(item, place, is_from_arrow)


def is_logged_pair(item: Any) -> bool:
    """OpenAI's script for parallel requests writes [request, response], and perhaps metadata."""
    if not (isinstance(item, list) and len(item) in (2, 3) and isinstance(item[0], dict)):
        return False
    is_answer = isinstance(item[1], list) or (isinstance(item[1], dict) and "usage" in item[1])
    return is_answer and "model" in item[0] and "usage" not in item[0]


def object_row(item: Any, place: str, is_from_arrow: bool = False) -> Row:
    if is_logged_pair(item):
        item = dict(zip(("request", "response", "metadata"), item, strict=False))
        if isinstance(item["response"], list):  # The error of each attempt.
            item |= {"response": None, "error": item["response"]}
    if not isinstance(item, dict):
        raise UserError(f'{place}: a row must be an object, such as {{"question": "...", "answer": "..."}}.')
    if is_too_deep(item):
        raise UserError(f"{place}: the row is {TOO_DEEP}. Flatten or remove it.")
    return Row(place, item, is_from_arrow=is_from_arrow)


def characters(item: Any) -> int:
    total, pending = 0, [item]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)
        else:
            total += len(value) if isinstance(value, str | bytes) else 1
    return total


@lru_cache(maxsize=1024)
def normal_name(name: str) -> str:
    """The same for `ground_truth`, ` Ground Truth` and `groundTruth`."""
    return re.sub(r"[\s_\-‐‑–\ufeff\u200b]+", "", name).casefold()


def checked_columns(columns: Mapping[str, str] | None, with_verdict: bool = False) -> dict[str, str]:
    """A saved verdict has a role only where it is used."""
    roles = [role for role in USUAL_NAMES if with_verdict or role != "correct"]
    if not isinstance(columns or {}, Mapping):
        raise UserError(f'The columns are {columns!r}. Give a mapping, such as {{"answer": "gold"}}.')
    for role, name in (columns or {}).items():
        if role not in roles:
            raise UserError(f"Unknown role {role!r} in columns. Use one of: {', '.join(roles)}.")
        if not isinstance(name, str):
            raise UserError(f"In columns, {role} must be a column's name in quotes, not {name!r}.")
    return dict(columns or {})


def known_names(columns: Mapping[str, str]) -> frozenset[str]:
    """Every name that has a role, in normal form. Readers find the header or the list of rows by them."""
    usual = " ".join(names for role, names in _USUAL_NAMES.items() if role not in _COMMON_WORDS)
    return frozenset(
        normal_name(name) for name in [*usual.replace("|", "").split(), *columns.values()] if name
    )
