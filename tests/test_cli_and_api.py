"""A command passes its arguments to `api` by name, which no type checker sees."""

import inspect
import sys

import pytest

from thinkshape.cli import options
from thinkshape.cli.main import app

COMMANDS = {command.name: command.callback for command in app.registered_commands if command.name != "init"}


def defaults(function):
    return {name: each.default for name, each in inspect.signature(function).parameters.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_and_its_function_have_the_same_options_and_defaults(name):
    command = COMMANDS[name]
    passed = options.keywords(defaults(command))
    passed.pop("more", None)  # Further files, which join `on`.
    if margin := passed.get("margin"):  # It is typed as text, which may end with a percent sign.
        passed["margin"] = float(margin)
    assert passed == defaults(getattr(sys.modules[command.__module__].api, command.__name__))
