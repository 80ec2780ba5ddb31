"""DiScO's five metrics, and the fit of accuracy on the counts."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from thinkshape.core.statistics import MIN_POINTS, linear_fit
from thinkshape.pipeline.records import DIVERSITY_METRICS
from thinkshape.report.saved import numbers, records
from thinkshape.report.subject import Benchmark, Subject, counted
from thinkshape.runs.results import Result

FITTED = ("transitions", "candidates", "unique")


def diversity_section(subject: Subject) -> list[dict[str, Any] | None] | None:
    """An entry for each benchmark."""
    entries = [_on_benchmark(subject, benchmark) for benchmark in subject.benchmarks]
    return entries if any(entries) else None


def _on_benchmark(subject: Subject, benchmark: Benchmark) -> dict[str, Any] | None:
    rows = [row for row in benchmark.rows if "candidates" in row.get("metrics", {})]
    if not rows:
        return None
    table = [
        {"name": row["name"], "accuracy": row["accuracy"]}
        | {name: row["metrics"].get(name) for name in DIVERSITY_METRICS}
        for row in rows
    ]
    graded = list({row["outputs"]: row for row in rows if row["accuracy"] is not None}.values())
    if len(graded) >= MIN_POINTS:
        about = f"Each point is one of {len(graded):,} evaluations, as in the paper."
        return _entry(table, about, [_across(graded, name) for name in FITTED])
    if not graded:
        return {"table": table, "about": "", "fits": []}
    about = (
        f"The paper's fit takes at least {MIN_POINTS} evaluations with tags. "
        f"This one is over the outputs of {graded[-1]['name']}: a point is all those with one count."
    )
    outputs = [
        (numbers(record.get("metrics")), float(record["correct"]))
        for record in records(subject.folder / graded[-1]["outputs"])
        if record.get("correct") is not None
    ]
    return _entry(table, about, [_within(outputs, name) for name in FITTED])


def _entry(table: list[dict[str, Any]], about: str, fits: list[dict[str, Any]]) -> dict[str, Any]:
    varied = [fit for fit in fits if len(set(fit["x"])) > 1]
    if same := [fit["metric"] for fit in fits if fit not in varied]:
        about = f"{about * bool(varied)} Counts that do not vary have no fit: {', '.join(same)}."
    return {"table": table, "about": about, "fits": varied}


def _across(rows: list[Result], metric: str) -> dict[str, Any]:
    xs, ys = [row["metrics"][metric] for row in rows], [row["accuracy"] for row in rows]
    return {
        "metric": metric,
        "x": xs,
        "y": ys,
        "names": [row["name"] for row in rows],
        "fit": linear_fit(xs, ys),
    }


def _within(outputs: list[tuple[dict[str, float], float]], metric: str) -> dict[str, Any]:
    pairs = [(metrics[metric], right) for metrics, right in outputs if metric in metrics]
    groups: dict[float, list[float]] = defaultdict(list)
    for count, right in pairs:
        groups[count].append(right)
    return {
        "metric": metric,
        "x": list(groups),
        "y": [fmean(group) for group in groups.values()],
        "sizes": [len(group) for group in groups.values()],
        "names": [counted(len(group), "output") for group in groups.values()],
        "fit": linear_fit([count for count, _ in pairs], [right for _, right in pairs]),
    }
