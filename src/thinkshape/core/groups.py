"""The name of a group, which is the same in a file, a policy and a request."""

import re

NO_GROUP = "(none)"
# A table with gaps saves the number 3 as 3.0.
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0")


def group_name(value: object) -> str:
    """In lower case and with single spaces, so that `Billing ` and `billing` are one group."""
    name = "" if value is None else " ".join(str(value).lower().split())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(name)) else name or NO_GROUP
