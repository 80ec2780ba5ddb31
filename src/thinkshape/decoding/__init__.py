"""Ways to get one completion from any model. A new one is a file with a Decoding, and a line in _CLASSES."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from thinkshape.core.errors import UserError, did_you_mean
from thinkshape.core.settings import checked
from thinkshape.decoding.base import Decoding

# As "file:class", in the order in which users see them.
_CLASSES = [
    "base:Decoding",
    "interventions:InitialTruncation",
    "interventions:RepetitionElimination",
    "controls:NoThinking",
    "controls:TerseDraft",
    "thinking_budget:ThinkingBudget",
    "controls:Concise",
    "loop_stop:LoopStop",
    "early_exit:EarlyExit",
    "draft_first:DraftFirst",
    "vote:MajorityVote",
    "tree_of_thoughts:TreeOfThoughts",
    "graph_of_thoughts:GraphOfThoughts",
    "diagram_of_thought:DiagramOfThought",
]
DECODINGS: dict[str, type[Decoding]] = {
    decoding.name: decoding for decoding in (resolve_name(f"{__name__}.{path}") for path in _CLASSES)
}
_ALIASES = {"tot": "tree-of-thoughts", "got": "graph-of-thoughts", "dot": "diagram-of-thought"}


def make_decoding(name: str, options: Mapping[str, Any]) -> Decoding:
    name = _ALIASES.get(name.lower(), name)
    if name not in DECODINGS:
        raise UserError(f"There is no decoding {name!r}.{did_you_mean(name, DECODINGS)}")
    return checked(DECODINGS[name], options, f"the decoding {name}")
