"""YAML 1.2, in which `1e-6` is a number, `no` is a word, and a repeated key is an error."""

import re
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from thinkshape.core.errors import UserError
from thinkshape.core.nesting import TOO_DEEP, is_too_deep

# Text copied from a web page has no-break spaces, which YAML would read as part of a key.
_BEFORE_VALUE = re.compile(r"^[ \xa0-]*+(?:[\w.-]++:[ \xa0]++(?=[^\s#]))?", re.MULTILINE)
# By words of the parser's complaint.
_CURES = {
    r"'\t'": "Indent with spaces, not tabs.",
    "'`'": "Remove the code fence, or put the value in quotes.",
    "escape": "Put text with backslashes, such as a Windows path, in single quotes.",
    "expected ':'": "Write each setting as `key: value`, with a space after the colon.",
    "mapping values": "Check the indentation, and the space after each colon up to this line.",
    "another document": "Remove the `---`.",
}


def parse_yaml(text: str, label: str) -> Any:
    text = _BEFORE_VALUE.sub(lambda start: start[0].replace("\xa0", " "), text)
    try:
        values = YAML(typ="safe", pure=True).load(text)
        if is_too_deep(values):
            raise RecursionError
    except RecursionError:
        raise UserError(f"{label} is {TOO_DEEP}. Flatten it.") from None
    except MarkedYAMLError as error:
        problem = str(error.problem).removeprefix("but ")
        # A missing colon is noticed only on a later line.
        mark = error.context_mark if "expected ':'" in problem else error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        cure = next((cure for words, cure in _CURES.items() if words in problem), "Correct it.")
        raise UserError(f"{label}{line} is not valid YAML: {problem}. {cure}") from None
    except (YAMLError, ValueError, TypeError, LookupError) as error:  # Odd keys and tags raise the last two.
        raise UserError(f"{label} is not valid YAML: {error}. Correct it.") from None
    return values


def dump_yaml(values: Any) -> str:
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style = False
    writer.representer.sort_base_mapping_type_on_output = False
    text = StringIO()
    writer.dump(values, text)
    return text.getvalue()
