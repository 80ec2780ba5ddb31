"""What a reader of the verdict should know about one side. Each sentence takes `count` and `side`."""

from collections.abc import Iterator, Mapping
from typing import Any

from thinkshape.data.outputs import SavedOutput

UNGRADED = "{count:,} output(s) in {side} have no reference answer, and are left out."
OVERRULED = (
    "{count:,} output(s) in {side} are graded otherwise than the file says. "
    "To keep the file's verdicts, pass --column answer=."
)
TIMED_OUT = "{count:,} answer check(s) in {side} ran out of time, and count as wrong."
THINKING_UNCOUNTED = (
    "{count:,} output(s) in {side} have more thinking tokens than tokens, so the ratio may leave out the "
    "thinking. Name a column that counts both with --column tokens=NAME."
)
SEVERAL_MODELS = (
    "The outputs of {count:,} models in {side} count as samples of one. Give each model a file of its own."
)
ONE_QUESTION = "All outputs in {side} have one question, so their {count:,} ids count as the problems."
BY_PLACE = (
    "The {count:,} output(s) in {side} have no id, nor a question of their own, so each counts as a problem "
    "and is paired by its place. If they have one, name it with --column id=NAME."
)


def doubts_about(output: SavedOutput, result: Mapping[str, Any]) -> Iterator[str]:
    completion = output.completion
    if result["correct"] is None:
        yield UNGRADED
    elif output.result["correct"] not in (None, result["correct"]):
        yield OVERRULED
    if result.get("timed_out") is True:
        yield TIMED_OUT
    if completion.tokens and (completion.thinking_tokens or 0) > completion.tokens:
        yield THINKING_UNCOUNTED
