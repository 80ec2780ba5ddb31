"""One problem with its outputs, as the browser lists it and as it shows it."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from thinkshape.core import thinking
from thinkshape.core.types import Completion
from thinkshape.decoding.base import Decoding
from thinkshape.pipeline.compare.causes import cause_of
from thinkshape.report.saved import Record, numbers
from thinkshape.report.traces.cuts import cut_place, with_cut
from thinkshape.report.traces.pieces import Typesetter
from thinkshape.runs.results import Result

PREVIEW = 120
_COMPLETION_FIELDS = [each.name for each in fields(Completion) if each.name != "text"]

Outputs = list[Record | None]


def listed(outputs: Outputs) -> dict[str, Any]:
    """`states` are "right", "ungraded" or the cause of a wrong output."""
    first = next(filter(None, outputs))
    words = " ".join(first["question"][: 2 * PREVIEW].split())
    return {
        "id": _preview(first["id"]),
        "preview": _preview(words),
        "states": [record and _state(record) for record in outputs],
        "tokens": [record and thinking.token_count(_completion(record)) for record in outputs],
    }


def shown(outputs: Outputs, rows: Sequence[Result], typesetter: Typesetter) -> dict[str, Any]:
    first, paired = next(filter(None, outputs)), list(zip(rows, outputs, strict=True))
    # Variants share evaluations, so the base model's may be listed under another variant.
    uncut = {row["model"]: record for row, record in reversed(paired) if row["decoding"] == Decoding.name}
    uncut |= {
        (row["variant"], row["model"]): record for row, record in paired if row["decoding"] == Decoding.name
    }

    def output(row: Result, record: Record) -> dict[str, Any]:
        original = uncut.get((row["variant"], row["model"]), uncut.get(row["model"]))
        return _output(record, cut_place(row["decoding"], record, original), typesetter)

    return {
        "question": typesetter.text(first["question"]),
        "answer": typesetter.answer(first["answer"]),
        "outputs": [record and output(row, record) for row, record in paired],
    }


def _preview(text: str) -> str:
    return text[:PREVIEW] + "…" * (len(text) > PREVIEW)


def _state(record: Record) -> str:
    if record["correct"] is not False:
        return "right" if record["correct"] else "ungraded"
    if record["completion"] is None:
        return cause_of(_completion(record), has_answer=True, metrics={})
    has_answer = record.get("kind") == "ifeval" or record.get("given") not in (None, "")
    completion = _completion(record)
    has_reply = bool(thinking.split(completion.text, completion.thinking_open).reply)
    return cause_of(completion, has_answer and has_reply, numbers(record.get("metrics")))


def _output(record: Record, cut: int | None, typesetter: Typesetter) -> dict[str, Any]:
    completion = _completion(record)
    facts = {
        "given": typesetter.answer(record.get("given") or ""),
        "terms": {name: round(value, 4) for name, value in numbers(record.get("terms")).items()},
        "estimated": completion.tokens is None,
        "capped": completion.finish_reason == "length",
        "discarded": completion.discarded_tokens,
        "unsaved": record["completion"] is None,
        "followed": record.get("strict"),
    }
    parts = typesetter.completion(completion, record.get("given"))
    parts = parts if cut is None else with_cut(parts, cut)
    return {"parts": parts} | {name: value for name, value in facts.items() if value}


def _completion(record: Record) -> Completion:
    known = {key: record[key] for key in _COMPLETION_FIELDS if key in record}
    return Completion(record["completion"] or "", **known)
