"""The attention maps that a run saved, by problem."""

from typing import Any

from thinkshape.pipeline.attention import MAPS
from thinkshape.report.saved import read_object
from thinkshape.report.subject import Subject
from thinkshape.runs.recipe import BASE

MOST_BYTES = 5_000_000


def attention_section(subject: Subject) -> dict[str, Any] | None:
    problems: dict[tuple[str, str], dict[str, dict[str, Any]]] = {}
    for place, stage in enumerate(subject.stages_called("attention")):
        for drawn in read_object(stage.folder / MAPS).get("maps", []):
            maps, name = problems.setdefault((drawn["benchmark"], drawn["id"]), {}), drawn["model"]
            if name == BASE and name in maps and maps[name]["cells"] == drawn["cells"]:
                continue
            name += f" of {stage.variants[0]}" if place else ""
            maps[name] = drawn | {"model": name}
    kept, size = [], 0
    for maps in problems.values():
        size += sum(len(drawn["cells"]) + len(drawn["question"]) for drawn in maps.values())
        if size <= MOST_BYTES:
            kept.append([*maps.values()])
    return {"problems": kept, "left_out": len(problems) - len(kept)} if problems else None
