"""What the model was trained on: what the teacher and the filter kept, and why not the rest."""

from collections import Counter, defaultdict
from itertools import islice
from typing import Any

from thinkshape.core.types import Completion
from thinkshape.pipeline.annotate import rejected_path
from thinkshape.pipeline.filter import PASS_RATES, describe_band
from thinkshape.pipeline.plan.data_stages import ROWS
from thinkshape.report.saved import Record, records
from thinkshape.report.subject import SavedStage, Subject
from thinkshape.report.traces.pieces import Typesetter

EXAMPLES = 3
MOST_CHARACTERS = 20_000


def data_section(subject: Subject) -> dict[str, Any] | None:
    typesetter = Typesetter(MOST_CHARACTERS)
    teachers = [
        _teacher(stage, typesetter) | {"variants": _whose(subject, stage)}
        for stage in subject.stages_called("annotate")
        if (stage.folder / ROWS).is_file()
    ]
    filters = [
        {"variants": _whose(subject, stage), "text": describe_band(dict(stage.summary))} | _pass_rates(stage)
        for stage in subject.stages_called("filter")
        if stage.summary
    ]
    if not (teachers or filters):
        return None
    return {
        "parts": subject.manifest.get("data", {}),
        "teachers": teachers,
        "filters": filters,
        "math": typesetter.math,
        "has_graphs": typesetter.has_graphs,
    }


def _whose(subject: Subject, stage: SavedStage) -> str:
    return ", ".join(stage.variants) if len(subject.stages_called(stage.label)) > 1 else ""


def _teacher(stage: SavedStage, typesetter: Typesetter) -> dict[str, Any]:
    """Counted from the files where the stage did not finish, as when it kept nothing."""
    rows = stage.folder / ROWS
    reasons: Counter[str] = Counter()
    rejected: dict[str, list[Record]] = defaultdict(list)
    for row in records(rejected_path(rows)):
        reasons[row["reason"]] += 1
        if reasons[row["reason"]] <= EXAMPLES:
            rejected[row["reason"]].append(_example(row, row.get("trace") or "", typesetter))
    kept = stage.summary["kept"] if stage.summary else sum(1 for _ in records(rows))
    examples = [
        _example(row, row["messages"][-1]["content"], typesetter) for row in islice(records(rows), EXAMPLES)
    ]
    groups = [{"reason": None, "count": kept, "examples": examples}] if kept else []
    groups += [
        {"reason": why, "count": count, "examples": rejected[why]} for why, count in reasons.most_common()
    ]
    return {"read": kept + reasons.total(), "kept": kept, "groups": groups}


def _example(row: Record, text: str, typesetter: Typesetter) -> Record:
    return {
        "id": row["id"],
        "question": typesetter.text(row["question"]),
        "detail": typesetter.text(row.get("detail") or ""),
        "parts": typesetter.completion(
            Completion(text), None if row.get("kind") == "ifeval" else row["answer"]
        ),
    }


def _pass_rates(stage: SavedStage) -> dict[str, Any]:
    rates: dict[str, Counter[float]] = {"kept": Counter(), "dropped": Counter()}
    for row in records(stage.folder / PASS_RATES):
        rates["kept" if row["kept"] else "dropped"][float(f"{row['pass_rate']:.3g}")] += 1
    return {name: sorted(counts.items()) for name, counts in rates.items()}
