"""Keys belong in the environment, but options, `engine` and `extra_body` take whatever they are given."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "(hidden)"

_SECRET_NAME = re.compile(
    r"(?:(?:api|access|private|secret)[\W_]?key|secret|password|passwd|authorization|credential|cookie|"
    r"(?:hub|hf|api|auth|access|bearer)[\W_]?token|^auth|^token|^key)s?$",
    re.IGNORECASE,
)
# `answer_key` and `stop_token` are no secrets, so under such names the value decides.
_DOUBTFUL_NAME = re.compile(r"(?:key|token|auth)s?$", re.IGNORECASE)
_UNBROKEN = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[A-Za-z\d]{16,}")
_SECRET_VALUE = re.compile(
    r"^(?:hf_[A-Za-z\d]{30,}|sk-(?=.*\d)[\w-]{20,}|Bearer \S+)$"
    r"|://[^/\s]+@|://\S*[?&][\w-]*(?i:key|token|secret)="
)


def is_variable_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Z][A-Z\d]*(?:_[A-Z\d]+)+|[A-Z]+", text))


def is_key(name: str, value: object) -> bool:
    """`name` is dotted, and all that stands under a secret's name is secret."""
    parts = name.split(".")
    may_be_one = (isinstance(value, str) and value != "") or (isinstance(value, int) and value > 999)
    if may_be_one and any(map(_SECRET_NAME.search, parts)):
        return "columns" not in parts
    if not isinstance(value, str):
        return False
    is_random = any(re.search(r"\d", run) for run in _UNBROKEN.findall(value))
    if parts[-1] == "api_key_env":
        return is_random or not value.isidentifier()
    return bool((is_random and _DOUBTFUL_NAME.search(parts[-1])) or _SECRET_VALUE.search(value))


def without_keys(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {key: without_keys(item, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_keys(item, name) for item in value]
    return HIDDEN if is_key(name, value) else value


def texts_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text, with its dotted name. A list's items have the list's name, as under `--set`."""
    if isinstance(value, str):
        yield name.removeprefix("."), value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from texts_in(item, f"{name}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, name)
