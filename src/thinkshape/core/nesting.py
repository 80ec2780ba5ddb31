"""The limit on lists and objects inside one another, which keeps all that walks them within the stack."""

from typing import Any

MAX_NESTING = 100
TOO_DEEP = f"nested too deeply, past the limit of {MAX_NESTING} levels"


def is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(MAX_NESTING):
        # By identity, because YAML's aliases can hold one list many times over.
        inner = {
            id(item): item
            for outer in level
            for item in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(item, (dict, list))
        }
        if not (level := list(inner.values())):
            return False
    return True
