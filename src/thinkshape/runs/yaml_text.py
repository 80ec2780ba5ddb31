"""YAML 1.2, in which `1e-6` is a number, `no` is a word, and a repeated key is an error."""

from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from thinkshape.core.errors import UserError


def parse_yaml(text: str, label: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{label}{line} is not valid YAML: {error.problem}. Correct it.") from None
    except (YAMLError, ValueError) as error:
        raise UserError(f"{label} is not valid YAML: {error}. Correct it.") from None


def dump_yaml(values: Any) -> str:
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style = False
    writer.representer.sort_base_mapping_type_on_output = False
    text = StringIO()
    writer.dump(values, text)
    return text.getvalue()
