"""Teach a language model how to think, and find out whether it helped.

The names below are the public interface. The modules behind them are private, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thinkshape.api.evaluate import evaluate as evaluate
    from thinkshape.api.outputs import compare as compare
    from thinkshape.api.outputs import report as report
    from thinkshape.api.outputs import score as score
    from thinkshape.api.run import run as run
    from thinkshape.api.tune import tune as tune
    from thinkshape.core.errors import Rejected as Rejected
    from thinkshape.core.errors import UserError as UserError
    from thinkshape.core.types import Completion as Completion
    from thinkshape.core.types import Request as Request
    from thinkshape.core.types import Score as Score
    from thinkshape.data.problems import load_problems as load_problems
    from thinkshape.mermaid import GraphError as GraphError
    from thinkshape.mermaid import parse_graph as parse_graph
    from thinkshape.methods.diversity import DiversityMethod as DiversityMethod
    from thinkshape.methods.graph import GraphMethod as GraphMethod
    from thinkshape.methods.plain import PlainMethod as PlainMethod
    from thinkshape.methods.trim import TrimMethod as TrimMethod
    from thinkshape.tasks import grade as grade
    from thinkshape.tasks.base import Problem as Problem
    from thinkshape.training.reward import trl_reward as trl_reward

# Each name is imported on first use, so that a script that only grades does not load the whole pipeline.
_MODULES = {
    "Completion": "core.types",
    "DiversityMethod": "methods.diversity",
    "GraphError": "mermaid",
    "GraphMethod": "methods.graph",
    "PlainMethod": "methods.plain",
    "Problem": "tasks.base",
    "Rejected": "core.errors",
    "Request": "core.types",
    "Score": "core.types",
    "TrimMethod": "methods.trim",
    "UserError": "core.errors",
    "compare": "api.outputs",
    "evaluate": "api.evaluate",
    "grade": "tasks",
    "load_problems": "data.problems",
    "parse_graph": "mermaid",
    "report": "api.outputs",
    "run": "api.run",
    "score": "api.outputs",
    "trl_reward": "training.reward",
    "tune": "api.tune",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:  # Or type checkers would accept a misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
