"""From a run, or from files of outputs, to the subject of a report."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from thinkshape.analysis.compare import compare, reading_of_each
from thinkshape.analysis.outcomes import Reading
from thinkshape.analysis.pairing import pair_up
from thinkshape.analysis.verdicts import judge_run, run_verdict, saved_results
from thinkshape.core.errors import UserError
from thinkshape.core.tags import count_openings
from thinkshape.data.groups import Grouping
from thinkshape.data.outputs import model_of, read_saved_outputs, short_name
from thinkshape.decoding.base import Decoding
from thinkshape.methods import tag_metrics
from thinkshape.progress import progress_bar
from thinkshape.reporting.subject import Subject
from thinkshape.reporting.training import model_name
from thinkshape.runs.manifest import read_run
from thinkshape.runs.records import Output, Tally, problem_key
from thinkshape.runs.results import MAIN_VARIANT, ResultRow, Results, RowVerdict
from thinkshape.tasks import Problem, check_reference, has_reference

MOST_MODELS = 100


def run_subject(folder: Path, hard_cap: bool, by: str | None) -> Subject:
    run = read_run(folder)
    rows, terms = run.result_rows(), (run.margin, hard_cap or run.hard_cap)
    notices, stages = [] if run.recipe else ["The run has no readable recipe.yaml."], run.stages
    results = saved_results(folder, rows, *terms)
    # A report calls no model and loads no code, and without its judge a run would get another verdict.
    bare = [row.benchmark for row in rows if row.totals.ungraded]
    if not results and run.recipe.get("verifier") and len(bare) > len(set(bare)):
        if hard_cap and not run.hard_cap:
            raise UserError(
                f"The verdicts of {folder} need its judge, which `report` does not call. Repeat `thinkshape "
                "run` with --set evaluate.hard_cap=true instead. It reuses the outputs and the judge's calls."
            )
        results = Results(rows)
        notices.append("This run's verdicts need its judge. Repeat `thinkshape run` to get them.")
    results = results or judge_run(folder, rows, *terms)
    if (done := sum(stage.summary is not None for stage in stages)) < len(stages):
        notices.append(f"This run is unfinished: {done} of {len(stages)} stages are done.")
    notices += dict.fromkeys(stage.outdated for stage in stages if stage.outdated)
    return Subject(folder.resolve().name, folder, results, _facts(run.recipe), notices, run, Grouping(by))


def files_subject(
    file: Path, before: Path | None, reading: Reading, margin: float, hard_cap: bool, scratch: Path
) -> Subject:
    """The outputs are graded, and saved in `scratch` as a run would have them."""
    rows: list[ResultRow] = []
    if before is None:
        with _saving(file, reading, scratch, rows) as save:
            for output, _ in reading.outputs(file, in_full=True):
                save(output)
        return Subject(file.name, scratch, Results(rows))
    names, sides = [short_name(before), short_name(file)], []
    names = names if names[0] != names[1] else ["before", "after"]
    for path, own, name in zip((before, file), reading_of_each(before, file, reading), names, strict=True):
        with _saving(path, own, scratch, rows, name) as save:
            sides.append(replace(own.side(path, save, in_full=True), name=name))
    (old, new), (old_side, new_side) = rows, sides
    found = run_verdict(
        compare(old_side, new_side, margin, hard_cap=hard_cap, judge=reading.verifier), old, new
    )
    aliases = {problem_key(late.problem): problem_key(early.problem) for early, late in pair_up(*sides).pairs}
    results = Results([old, replace(new, verdict=replace(RowVerdict.of(found), verdict_level=None))], [found])
    return Subject(file.name, scratch, results, [f"against {before.name}"], aliases=aliases)


def _facts(recipe: Mapping[str, Any]) -> list[str]:
    facts, method = [model_name(recipe["model"])] if recipe else [], recipe.get("method")
    if not method:
        return facts
    method = method if isinstance(method, dict) else {"name": method}
    facts.append(f"{method['name'].rpartition(':')[2]} method")
    return [*facts, f"{method['reward']} reward"] if "reward" in method else facts


@contextmanager
def _saving(
    file: Path, reading: Reading, folder: Path, rows: list[ResultRow], name: str | None = None
) -> Iterator[Callable[[Output], None]]:
    """Saves graded outputs, and then adds to `rows` one for each model, or one with this `name`."""

    def whose(problem: Problem) -> str:
        return name or model_of(problem) or short_name(file)

    def save(output: Output) -> None:
        if has_tags and output.has_text and "candidates" not in output.metrics:
            counts = tag_metrics(output.problem, output.completion.text, reading.verifier)
            output = replace(output, metrics={**output.metrics, **counts})
        tallies[model := whose(output.problem)].add(output)
        with (folder / files[model]).open("a", encoding="ascii") as lines:
            lines.write(json.dumps(output.to_json() | {"trace": None, "meta": {}}) + "\n")
        bar.update()

    # Reading is cheap beside grading. A first pass finds a bad row at once.
    total, has_tags, files, tallies = 0, False, dict[str, str](), defaultdict[str, Tally](Tally)
    for problem, completion, result, _ in read_saved_outputs(file, **reading.options):
        total, has_tags = total + 1, has_tags or count_openings(completion.text) > 0
        files.setdefault(whose(problem), f"{len(rows) + len(files)}.jsonl")
        if len(files) > MOST_MODELS:
            raise UserError(f"The model column of {file} has over {MOST_MODELS} names. Split the file.")
        if reading.verifier is None and has_reference(problem) and "given" not in result:
            check_reference(problem)
    with progress_bar("grade", total, "output") as bar:
        yield save
    rows += [
        ResultRow(MAIN_VARIANT, each, "", Decoding.name, tallies[each].totals(), files[each])
        for each in files
    ]
