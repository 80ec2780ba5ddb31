"""Curves over the steps of training, with a line for each variant."""

import math
from collections import defaultdict
from statistics import fmean
from typing import Any

from thinkshape.report.saved import numbers, records
from thinkshape.report.subject import SavedStage, Subject

MOST_POINTS = 400
TERM = "terms/"
# The stage, the logged name and the title.
_MEASURES = (
    ("grpo", "kl", "GRPO: KL from the starting model"),
    ("grpo", "completions/mean_length", "GRPO: tokens per completion"),
    ("sft", "loss", "SFT: loss"),
)

Curve = list[tuple[float, float]]


def training_section(subject: Subject) -> dict[str, Any] | None:
    stages = subject.stages_called("sft") + subject.stages_called("grpo")
    logs = [(stage, _curves(stage, "metrics.jsonl")) for stage in stages]
    variants = list(subject.manifest.get("variants", {}))

    def line(stage: SavedStage, curve: Curve) -> dict[str, Any]:
        return {"name": stage.variants[0], "style": variants.index(stage.variants[0])} | _thin(curve)

    def chart(label: str, name: str, title: str) -> dict[str, Any]:
        lines = [line(stage, log[name]) for stage, log in logs if stage.label == label and name in log]
        return {"title": title, "lines": lines}

    rewarded = [log for _, log in logs if "reward" in log]
    terms = list(dict.fromkeys(name for log in rewarded for name in log if name.startswith(TERM)))
    charts: list[dict[str, Any]]
    if len(rewarded) == 1:
        lines = [
            {"name": name.removeprefix(TERM) if place else "total", "style": place} | _thin(rewarded[0][name])
            for place, name in enumerate(["reward", *terms])
        ]
        charts = [{"title": "GRPO: reward", "lines": lines}]
    else:
        charts = [chart("grpo", "reward", "GRPO: reward")]
        charts += [chart("grpo", name, f"GRPO: {name.removeprefix(TERM)} term") for name in terms]
    charts += [chart(*measure) for measure in _MEASURES]
    for label in ("sft", "grpo"):
        checks = [(stage, _curves(stage, "validation.jsonl")) for stage in subject.stages_called(label)]
        lines = [line(stage, log["accuracy"]) for stage, log in checks if "accuracy" in log]
        charts.append({"title": f"{label.upper()}: validation accuracy", "lines": lines, "is_share": True})
    charts = [each for each in charts if each["lines"]]
    # One step makes no curve, so its values are given as numbers.
    single = [each for each in charts if all(len(line["x"]) == 1 for line in each["lines"])]
    notes = [note for stage in stages for note in _notes(subject.stage_name(stage), stage)]
    if any(len(curve) > MOST_POINTS for _, log in logs for curve in log.values()):
        notes.append(f"A curve of over {MOST_POINTS} steps is drawn from the means of neighbouring steps.")
    curves = [each for each in charts if each not in single]
    return {"charts": curves, "single": single, "notes": notes} if charts else None


def _curves(stage: SavedStage, file: str) -> dict[str, Curve]:
    curves: dict[str, Curve] = defaultdict(list)
    for entry in map(numbers, records(stage.folder / file)):
        for name, value in entry.items() if "step" in entry else ():
            curves[name].append((entry["step"], value))
    return dict(curves)


def _thin(curve: Curve) -> dict[str, list[float]]:
    size = math.ceil(len(curve) / MOST_POINTS)
    runs = [curve[start : start + size] for start in range(0, len(curve), size)]
    return {
        "x": [run[-1][0] for run in runs],
        # Rounding also takes away the noise in a KL of zero.
        "y": [float(f"{round(fmean(value for _, value in run), 8) + 0:.4g}") for run in runs],
    }


def _notes(name: str, stage: SavedStage) -> list[str]:
    summary, notes = stage.summary or {}, []
    if summary.get("stopped_early"):
        notes.append(f"{name} stopped early, with {summary['stopped_early']}")
    if "kept_step" in summary:
        notes.append(f"{name} kept step {summary['kept_step']:,} of {summary['steps']:,}.")
    if dropped := len(summary.get("dropped_overlong", ())):
        notes.append(f"{name} left out {dropped:,} over-long example(s).")
    return notes
