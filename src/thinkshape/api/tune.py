"""`tune`: the cheapest way to run a model that is shown to keep its accuracy."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from thinkshape.analysis.compare import locate_outputs
from thinkshape.analysis.outcomes import Reading
from thinkshape.analysis.tables import candidate_cells, group_cells, side_cells
from thinkshape.api import (
    Settings,
    StrPath,
    check_output,
    chosen_verifier,
    output_layout,
    problem_source,
    server_settings,
    views,
)
from thinkshape.api.evaluate import DEFAULTS, open_model
from thinkshape.api.results import DryRun, Result, Usage
from thinkshape.core.errors import UserError
from thinkshape.core.fingerprint import fingerprint
from thinkshape.core.settings import Generation, Server, checked
from thinkshape.core.statistics import DEFAULT_MARGIN_POINTS, fewest_within
from thinkshape.data.files import data_stem
from thinkshape.data.named_sets import named_set
from thinkshape.data.overlap import overlapping
from thinkshape.decoding.base import Decoding
from thinkshape.decoding.policy import Policy
from thinkshape.models.budget import Budget
from thinkshape.models.caller import Caller, Estimate
from thinkshape.models.engines import Engines, ServedEngine
from thinkshape.models.saved_calls import SavedCalls
from thinkshape.models.served.address import is_served
from thinkshape.models.served.protocol import LLAMA_CPP, VLLM
from thinkshape.progress import note
from thinkshape.reporting import REPORT
from thinkshape.reporting.tuning import write_tuning
from thinkshape.runs.recipe import margin_share
from thinkshape.runs.results import Comparison
from thinkshape.runs.sources import load_source
from thinkshape.runs.verifiers import judge_usage
from thinkshape.stages.evaluate import Evaluation, other_engines
from thinkshape.storage import expand_home, write_json, write_text
from thinkshape.tasks import Problem
from thinkshape.tasks.prompts import with_system
from thinkshape.tuning import search
from thinkshape.tuning.candidates import candidates
from thinkshape.tuning.files import FileTrials
from thinkshape.tuning.findings import Findings, policy_of
from thinkshape.tuning.trials import ModelTrials

TUNE_FOLDER = Path("runs/tune")
POLICY, CALLS, RECORD = "policy.yaml", "calls.jsonl", "tune.json"
BASELINE, TUNED = "baseline.jsonl", "tuned.jsonl"
CANNOT_CONTINUE = "The server cannot continue a reply from a prefix."


@dataclass(frozen=True, kw_only=True)
class TuneResult(Result, Findings, Comparison):
    """It stands for its `policy` wherever a path is taken. `usage` is what the search itself paid."""

    policy: Path
    report: Path
    usage: Usage

    def __fspath__(self) -> str:
        return str(self.policy)

    def _record(self) -> dict[str, Any]:
        found = Comparison(**{each.name: getattr(self, each.name) for each in fields(Comparison)}).to_json()
        own = {each.name: getattr(self, each.name) for each in fields(Findings)}
        files = {"policy": str(self.policy), "report": str(self.report)}
        return found | own | files | {"usage": self.usage}

    def _blocks(self) -> Iterator[views.Block]:
        found, is_grouped = self.to_json(), len(self.groups) > 1
        for name, group in self.groups.items():
            rows = [row for row in self.candidates if row["group"] == name]
            yield views.Heading(f"\n{f'{name}: ' * is_grouped}{group['choosing']:,} problem(s) to choose on")
            if alive := [row for row in rows if not row["dropped"]]:
                yield views.Table(candidate_cells(alive), text_columns=1)
            for why in dict.fromkeys(filter(None, (row["dropped"] for row in rows))):
                yield f"Dropped: {', '.join(row['name'] for row in rows if row['dropped'] == why)}. {why}"
            if is_grouped or not group["tested"]:
                yield group["sentence"]
        if any(group["tested"] for group in self.groups.values()):
            yield views.Heading("\nOn the held-out problems")
            yield views.Table(group_cells(self.groups), text_columns=4)
            yield ""
            yield views.Table(side_cells(found), text_columns=1)
        yield from views.verdict(found, with_flips=False)
        yield ""
        yield from views.usage(self.usage, "the search")
        yield f"Wrote {self.policy} and {self.report}."
        for name, how in self.server_settings.items():
            yield f"With no proxy{f', for {name}' * is_grouped}: {how}"
        yield views.Heading(f"\n{self.recommendation}")


def tune(
    model: StrPath,
    on: StrPath | Sequence[StrPath],
    *,
    out: StrPath | None = None,
    by: str | None = None,
    margin: str | float = DEFAULT_MARGIN_POINTS,
    hard_cap: bool = False,
    candidate: str | Sequence[str] | None = None,
    draft_model: str | None = None,
    test_on: StrPath | None = None,
    test_split: str | None = None,
    verifier: str | None = None,
    judge: str | None = None,
    judge_server: Settings | None = None,
    column: Settings | None = None,
    kind: str | None = None,
    system: str | None = None,
    markers: tuple[str, str] | None = None,
    thinking_open: bool = False,
    split: str | None = None,
    config: str | None = None,
    data_folder: StrPath | None = None,
    data_seed: int | None = None,
    limit: int | None = None,
    max_tokens: int = DEFAULTS.max_tokens,
    temperature: float = DEFAULTS.temperature,
    samples: int = DEFAULTS.samples,
    batch_size: int = DEFAULTS.batch_size,
    seed: int = 0,
    precision: str = "auto",
    trust_remote_code: bool = False,
    vllm: bool | None = None,
    concurrency: int | None = None,
    server: Settings | None = None,
    token_budget: int | None = None,
    dry_run: bool = False,
) -> TuneResult | DryRun:
    """Chooses a decoding for each group, tests it on other problems, and writes the policy and a report.

    Where `model` is a file of outputs, it is the baseline, and `on` has the files to choose among.
    """
    model, share = fspath(model), margin_share(margin)
    sources = [fspath(on)] if isinstance(on, str | PathLike) else [fspath(each) for each in on]
    named = [candidate] if isinstance(candidate, str) else list(candidate or ())
    folder = expand_home(out) if out else TUNE_FOLDER / fingerprint([model, sources, by])[:10]
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--out {folder} is a file. Give a folder, for the policy and the report.")
    checker, budget = chosen_verifier(verifier, judge, judge_server, dry_run), Budget(token_budget)
    sampling = {"max_tokens": max_tokens, "temperature": temperature, "samples": samples}
    settings = checked(Generation, sampling | {"batch_size": batch_size}, "the options")
    trials: FileTrials | ModelTrials
    title, held_from, conditions, warnings = model, None, "", []

    if not is_served(model) and (expand_home(model).is_file() or data_stem(model)):
        of_models = (draft_model, test_on, test_split, system, split, config, data_folder, data_seed, limit)
        if settings != DEFAULTS or any(each is not None for each in of_models):
            raise UserError(
                f"{model} is a file of outputs, so nothing is generated. Leave out the options that choose "
                "problems or say how to generate, such as --test-on, --limit and --max-tokens."
            )
        reading = Reading(None, checker, output_layout(column, kind, thinking_open, markers))
        trials = FileTrials(expand_home(model), [*map(locate_outputs, sources)], named, reading, by)
        warnings = trials.warnings
    else:
        if len(sources) != 1:
            raise UserError("Give --on one source of problems. A second, to test on, goes in --test-on.")

        def load(name: str, purpose: str, **part: Any) -> list[Problem]:
            for file in (BASELINE, TUNED, CALLS):
                check_output(folder / file, name)
            if name == first:
                part |= {"config": config, "seed": data_seed}
            place = data_folder if name in benchmarks or not benchmarks else None
            source = problem_source(name, place, None, kind=kind, columns=column or {}, **part)
            problems = load_source(source, purpose, checker, needs_answer=False, markers=markers, by=by)
            return with_system(problems, system)

        first, second = sources[0], fspath(test_on or sources[0])
        benchmarks = {name for name in (first, second) if named_set(name, data_folder)}
        held = load(second, "test", split=test_split) if test_on or test_split else []
        problems = load(first, "train" if held else "test", split=split, limit=limit)
        problems = _apart(problems, held) if held else problems
        ways = candidates(named, max_tokens, draft_model)
        own_server = _with_own_sampling(server_settings(server, concurrency))
        engines = Engines(precision, trust_remote_code, own_server, markers=markers).on_every_gpu(vllm)
        engine, prompt = open_model(model, engines, problems + held, settings, None, checker)
        if not benchmarks:  # The proxy does not ask for a boxed answer.
            prompt = replace(prompt, answer_format=prompt.answer_format or "")
        conditions = f"at temperature {temperature:g} with a cap of {max_tokens:,}, "
        if isinstance(engine, ServedEngine) and not dry_run:
            title = engine.model.name  # A page is passed around, and an address may be private.
        continuing = {
            each.name: each.decoding.name for each in ways if each.decoding and each.decoding.continues
        }
        if continuing and not (dry_run or engine.model.can_continue()):
            warnings = [f"Left out: {', '.join(sorted({*continuing.values()}))}. {CANNOT_CONTINUE}"]
            if not (ways := [each for each in ways if each.name not in continuing]):
                raise UserError(f"{CANNOT_CONTINUE} Name a --candidate that needs none, such as no-thinking.")
        together = Policy(None, {each.name: each.decoding for each in ways if each.decoding})
        others = other_engines(together, model, engines, batch_size)
        baseline = Evaluation(problems + held, prompt, settings, Decoding(), seed, None, checker)
        trials = ModelTrials(baseline, ways, Caller(engine, SavedCalls(folder / CALLS), budget, others))
        held_from = trials.place_of(len(problems)) if held else None

    groups = search.split(trials.problems, seed, by, held_from)
    if (most := max(len(each.held_out) for each in groups.values())) < (needed := fewest_within(share) or 0):
        note(
            f"Warning: at this margin, a group needs {needed:,} held-out problems to pass with no change in "
            f"its answers, and none has more than {most:,}. Give more problems, or a wider --margin."
        )
    if dry_run:
        cost = trials.estimate([*groups.values()]) if isinstance(trials, ModelTrials) else Estimate()
        names: dict[str, Any] = {"model": model, "benchmark": sources[0], "decoding": Policy.name}
        return DryRun(**names, **asdict(cost), n=len(trials.problems))
    finder = search.Search(trials, groups, share, hard_cap, checker)
    finder.run()
    found = finder.overall()
    if isinstance(trials, ModelTrials):
        trials.save(finder.tested, folder / BASELINE, folder / TUNED)
    policy = policy_of(groups, by).text()
    result = TuneResult(
        **vars(replace(found, warnings=warnings + found.warnings)),
        **vars(Findings.of(finder, conditions)),
        policy=folder / POLICY,
        report=folder / REPORT,
        usage=budget.usage(),
        judge_usage=judge_usage(checker),
    )
    write_text(result.policy, policy)
    write_json(folder / RECORD, result.to_json())
    write_tuning(result.to_json(), title, policy, result.report)
    return result


def _apart(problems: list[Problem], held: Sequence[Problem]) -> list[Problem]:
    """The test keeps all its problems, as a run's benchmark does."""
    twins = overlapping(problems, held)
    if len(twins) == len(problems):
        raise UserError("Every problem of --on is among those to test on. Give --test-on other problems.")
    if twins:
        note(f"{len(twins):,} problem(s) of --on are among those to test on, and are left out of the choice.")
    return [problem for place, problem in enumerate(problems) if place not in twins]


def _with_own_sampling(server: Server) -> Server:
    """The proxy leaves a server's top_p and penalties on, and those may already prevent its loops."""
    left_on = {name: None for each in (LLAMA_CPP, VLLM) for name in each.plain_sampling | each.no_penalties}
    return server.model_copy(update={"extra_body": left_on | server.extra_body})
