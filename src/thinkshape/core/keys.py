"""Keys belong in the environment, but options, `engine` and `extra_body` take whatever they are given."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "(hidden)"

_SECRET_NAME = re.compile(
    r"(?:(?:api|access|private|secret)[\W_]?key|secret|password|passwd|authorization|credential|cookie|"
    r"(?:hub|hf|api|auth|access|bearer)[\W_]?token)s?$",
    re.IGNORECASE,
)
# `answer_key` and `stop_token` are no secrets, so under such names the value decides.
_DOUBTFUL_NAME = re.compile(r"(?:key|token|auth)s?$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)[\w.+/=:-]{16,}", re.ASCII)
_SECRET_VALUE = re.compile(
    r"^(?:(?:sk-|hf_)[\w-]{16}|Bearer \S+$)|://[^/\s:]*:[^/\s]*@|://\S*[?&][\w-]*(?:key|token|secret)=", re.I
)


def is_variable_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Z][A-Z\d]*(?:_[A-Z\d]+)+|[A-Z]+", text))


def is_key(name: str, value: str) -> bool:
    """`name` is dotted, and all that stands under a secret's name is secret."""
    if name.endswith("api_key_env"):
        return not (is_variable_name(value) or (value.isidentifier() and not _RANDOM.fullmatch(value)))
    parts = [part for part in name.split(".") if not part.isdigit()]
    return bool(
        (value and any(map(_SECRET_NAME.search, parts)))
        or (parts and _DOUBTFUL_NAME.search(parts[-1]) and _RANDOM.fullmatch(value))
        or _SECRET_VALUE.search(value)
    )


def without_keys(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {key: without_keys(item, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_keys(item, name) for item in value]
    return HIDDEN if isinstance(value, str) and is_key(name, value) else value


def texts_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text, with its dotted name."""
    if isinstance(value, str):
        yield name.removeprefix("."), value
    elif isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from texts_in(item, f"{name}.{key}")
