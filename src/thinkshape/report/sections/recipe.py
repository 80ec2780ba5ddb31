"""What reproduces a run, less what its owner would not want to mail."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from thinkshape.report.subject import Subject
from thinkshape.runs.yaml_text import dump_yaml

HIDDEN = "(hidden)"
_SECRET_NAME = re.compile(
    r"(?:^|[\W_])(?:(?:api|access|private)?[\W_]?key|secret|password|auth(?:orization)?|credentials?|cookie|"
    r"(?:(?:hub|hf|api|auth|access|bearer)[\W_]?|(?<![\w]))token)s?$",
    re.I,
)
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z\d]*(?:_[A-Z\d]+)+|[A-Z]+")
_IN_ADDRESS = re.compile(r"(?<=://)[^/\s]*@|(?<=\?)\S*=\S*")


def recipe_section(subject: Subject) -> dict[str, Any] | None:
    if not subject.manifest:
        return None
    versions = subject.manifest.get("versions", {})
    return {
        "text": dump_yaml(without_secrets(subject.recipe)) if subject.recipe else "",
        "versions": {name: number for name, number in versions.items() if number},
        "stages": [
            {
                "name": subject.stage_name(stage),
                "is_done": stage.summary is not None,
                "time": _duration(stage.seconds),
            }
            for stage in subject.stages
        ],
    }


def model_name(written: str) -> str:
    """A hub id as it is, and a folder by its last name."""
    return PurePath(written).name if PurePath(written).is_absolute() else str(without_secrets(written))


def without_secrets(value: Any, name: str = "") -> Any:
    """Keys belong in the environment, but `engine` and `extra_body` pass on whatever they are given."""
    if isinstance(value, Mapping):
        inherited = name if _SECRET_NAME.search(name) else ""
        return {key: without_secrets(item, inherited or str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item, name) for item in value]
    if not isinstance(value, str):
        return value
    if _SECRET_NAME.search(name) or (name.endswith("api_key_env") and not _VARIABLE_NAME.fullmatch(value)):
        return HIDDEN
    if "://" in value:
        return _IN_ADDRESS.sub("", value)
    home = str(Path.home())
    return "~" + value.removeprefix(home) if len(home) > 1 and PurePath(value).is_relative_to(home) else value


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
