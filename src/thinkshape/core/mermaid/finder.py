"""Where the flowchart is in a model's thinking."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class FoundGraph:
    source: str
    prose: str
    has_header: bool


def find_graph(thinking: str) -> FoundGraph | None:
    header = re.search(r"^(?:graph|flowchart) (?:TD|TB|LR)", thinking, re.MULTILINE)
    if not header:
        return None
    source, _, after = thinking[header.start() :].partition("```")
    before = thinking[: header.start()].replace("```mermaid", "")
    return FoundGraph(source.strip(), (before + after).strip(), has_header=True)
