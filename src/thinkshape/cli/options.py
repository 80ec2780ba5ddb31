"""Options that several commands share, and their conversion from text."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from thinkshape.core.errors import UserError
from thinkshape.decoding import DECODINGS
from thinkshape.methods import BUILT_IN
from thinkshape.runs.overrides import parse_yaml
from thinkshape.tasks import TASKS

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
METHODS = f"{', '.join(BUILT_IN)}, or your_file.py:YourClass."
MethodName = Annotated[str | None, Option("--method", help=METHODS)]
RecipeName = Annotated[str, Argument(help="A YAML file, a built-in recipe's name, or a run's folder.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="As in sft.epochs=2. Repeatable.")
]
Reward = Annotated[str | None, Option(help="The method's reward: guarded (the default) or paper.")]
VerifierName = Annotated[str | None, Option("--verifier", help="Grade with your_file.py:YourClass.")]
JudgeName = Annotated[
    str | None, Option("--judge", metavar="MODEL", help="Grade with this model: [NAME@]URL, or a local one.")
]
OwnServer = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="A server's setting, for that model alone.")
]
Markers = Annotated[
    tuple[str, str] | None,
    Option(metavar="OPEN CLOSE", help="What the model writes around its thinking, if its family is unknown."),
]
System = Annotated[str | None, Option(help="The system prompt of every problem that has none.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="ROLE=NAME", help="Name a column, as in answer=gold. Repeatable."),
]
By = Annotated[
    str | None, Option(metavar="COLUMN", help="Group by this column, such as kind or metadata.team.")
]
Price = Annotated[
    str | None, Option(help="The price of a million output tokens, such as 0.60. Or with a unit: 0.0006/1K.")
]
PromptPrice = Annotated[str | None, Option(help="The price of prompt tokens, given as --price is.")]
TaskName = Literal[*TASKS]  # type: ignore[valid-type]
Kind = Annotated[TaskName | None, Option(help="The kind of every problem. By default, by its reference.")]
Split = Annotated[str | None, Option(help="The split of a data set.")]
DataFolder = Annotated[
    Path | None, Option(metavar="DIR", help="A folder with local copies of the named benchmarks.")
]
Config = Annotated[str | None, Option(help="The configuration of a hub data set.")]
Limit = Annotated[int | None, Option(min=1, help="Take the first problems only.")]
MaxTokens = Annotated[int, Option(min=1, help="The cap on each completion.")]
Temperature = Annotated[float, Option(min=0, max=100, help="0 is greedy.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The seed for sampling.")]
Vllm = Annotated[
    bool | None, Option(help="Run local weights on vLLM. By default, if it and a GPU are there.")
]
DataSeed = Annotated[
    int | None,
    Option(min=0, max=2**32 - 1, help="The seed that shuffles choices, or generates problems."),
]
Margin = Annotated[
    str, Option(metavar="POINTS", help="The accepted loss of accuracy, or of agreement, in points.")
]
Precision = Annotated[
    Literal["auto", "native", "float32", "bfloat16", "int8"],
    Option(help="auto is bfloat16 on CUDA alone; native, also on a CPU that has it. int8 is for x86 CPUs."),
]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Let the model run code of its own.")]
BatchSize = Annotated[int, Option(min=1, help="Requests that a local model answers at once.")]
ThinkingOpen = Annotated[
    bool, Option("--thinking-open", help="The prompts ended with <think>, so untagged text is cut off.")
]
DecodingName = Annotated[str, Option("--decoding", help=f"One of: {', '.join(DECODINGS)}.")]
DecodingSettings = Annotated[
    list[str] | None,
    Option("--decoding-set", metavar="KEY=VALUE", help="A setting of the decoding, as in continuations=2."),
]
TeacherMaxTokens = Annotated[
    int | None,
    Option(min=1, help="The cap on each of the teacher's replies. By default it follows the trace."),
]
Concurrency = Annotated[int | None, Option(min=1, help="Calls in flight to a server. By default, 8.")]
ServerSettings = Annotated[
    list[str] | None,
    Option("--server", metavar="KEY=VALUE", help="timeout, retries, api_key_env or extra_body. Repeatable."),
]
TokenBudget = Annotated[int | None, Option(min=1, help="Stop before calls take more tokens than this.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say how many calls and tokens it takes, and make none.")]

# The options whose values are YAML, as in a recipe, and their flags.
_SETTINGS = {
    "overrides": "--set",
    "decoding_set": "--decoding-set",
    "server": "--server",
    "edge_server": "--edge-server",
    "judge_server": "--judge-server",
    "traces_server": "--traces-server",
}
# These decide how a result is shown, or have one choice, so `api` does not take them.
_NOT_PASSED = ("as_json", "check", "to")


def keywords(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments as its function in `api` takes them: lists of KEY=VALUE become mappings."""
    found = {name: value for name, value in arguments.items() if name not in _NOT_PASSED}
    if pairs := found.get("column"):
        found["column"] = dict(_assignments(pairs, "--column"))
    for name, flag in _SETTINGS.items():
        if pairs := found.get(name):
            found[name] = {key: parse_yaml(text, f"{flag} {key}") for key, text in _assignments(pairs, flag)}
    return found


def _assignments(pairs: list[str], flag: str) -> Iterator[tuple[str, str]]:
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise UserError(f"{flag} {pair!r} is not an assignment. Write it as {flag} key=value.")
        yield key.strip(), value
