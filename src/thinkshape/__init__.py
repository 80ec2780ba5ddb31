"""Teach a language model how to think, and find out whether it helped.

The names below are the public interface. The modules behind them are private, and may change.
"""

from thinkshape.adapters.trl import trl_reward
from thinkshape.core.errors import Rejected, UserError
from thinkshape.core.grading import grade
from thinkshape.core.mermaid import GraphError, parse_graph
from thinkshape.core.types import Completion, Problem, Request, Score
from thinkshape.data.problems import load_problems
from thinkshape.methods.diversity import DiversityMethod
from thinkshape.methods.graph import GraphMethod
from thinkshape.methods.plain import PlainMethod
from thinkshape.pipeline.run import run

__all__ = [
    "Completion",
    "DiversityMethod",
    "GraphError",
    "GraphMethod",
    "PlainMethod",
    "Problem",
    "Rejected",
    "Request",
    "Score",
    "UserError",
    "grade",
    "load_problems",
    "parse_graph",
    "run",
    "trl_reward",
]
