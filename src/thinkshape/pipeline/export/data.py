"""The bundle's Parquet files, from the very stages that a local run would train on."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace
from typing import Any, cast

import pyarrow
from pyarrow import parquet

from thinkshape.adapters.verl import rollout_row
from thinkshape.backends.engine import Engine
from thinkshape.core.errors import UserError
from thinkshape.core.settings import Grpo, Sft
from thinkshape.core.types import Problem
from thinkshape.pipeline.annotate import describe_yield, rejected_path
from thinkshape.pipeline.filter import describe_band, keep_band, kept_problems
from thinkshape.pipeline.grpo import FILTER_CURE, check_enough
from thinkshape.pipeline.plan.data_stages import ROWS, annotate_stage, filter_stage
from thinkshape.pipeline.plan.setup import Setup
from thinkshape.pipeline.plan.shared import Shared
from thinkshape.pipeline.sft import conversations
from thinkshape.progress import note
from thinkshape.runs.recipe import Recipe
from thinkshape.runs.store import Stage, Store, Summary

Rows = list[dict[str, Any]]
_FEWER_GPUS = "It must fill every GPU, so lower it or --gpus, or add problems."


def filter_needs_sft(recipe: Recipe) -> bool:
    return bool(recipe.sft and recipe.grpo and recipe.filter and not recipe.filter.column)


class _WithoutTheModel(Shared):
    """The model is the cluster's to load, unless a filter samples it here."""

    def base(self, recipe: Recipe) -> Engine:
        if recipe.grpo and recipe.filter and not (recipe.filter.column or recipe.sft):
            return super().base(recipe)
        return cast(Engine, SimpleNamespace())


def set_up(recipe: Recipe, whole: Recipe, store: Store) -> Setup:
    """`recipe` is one variant of `whole`."""
    return Setup(recipe, _WithoutTheModel(whole, store))


def write_data(setup: Setup, bundle: Path) -> dict[str, int]:
    sft, grpo, tables = setup.recipe.sft, setup.recipe.grpo, {}
    if grpo:  # First, since it may refuse, and annotation may cost money.
        for name, problems, prompt in (
            ("grpo", _rollout_problems(setup, grpo), setup.training_prompt),
            ("validation", setup.problems.validation, setup.evaluation_prompt),
        ):
            if problems:
                tables[name] = [rollout_row(each, prompt, name, index) for index, each in enumerate(problems)]
    if sft:
        tables = {"sft": _examples(setup, sft, bundle)} | tables
    for name, rows in tables.items():
        parquet.write_table(pyarrow.Table.from_pylist(_encodable(rows)), bundle / f"{name}.parquet")
    return {name: len(rows) for name, rows in tables.items()}


def _examples(setup: Setup, settings: Sft, bundle: Path) -> Rows:
    prompt = setup.evaluation_prompt
    share = setup.evaluation_prompt_share(settings)
    with _result(annotate_stage(setup), setup.store) as (folder, summary):
        note(f"annotate: {describe_yield(summary)}")
        rows = [
            {"id": name, "messages": turns} for name, turns in conversations(folder / ROWS, prompt, share)
        ]
        if (rejected := rejected_path(folder / ROWS)).exists():
            shutil.copyfile(rejected, bundle / "sft.rejected.jsonl")
    if len(rows) < settings.batch_size:
        raise UserError(
            f"`sft.batch_size` is {settings.batch_size} on these GPUs, but there are only {len(rows)} "
            f"examples, and verl trains on full batches only. {_FEWER_GPUS}"
        )
    return rows


def _rollout_problems(setup: Setup, settings: Grpo) -> list[Problem]:
    recipe, problems = setup.recipe, setup.problems.rollouts
    check_enough(len(problems), settings, _FEWER_GPUS)
    if not (band := recipe.filter):
        return problems
    if filter_needs_sft(recipe):
        # With every problem inside the band only `filter.limit` acts, so the run is no longer than planned.
        rates = [band.min] * len(problems)
        stage = Stage("limit", "limit", {}, lambda path: keep_band(problems, rates, band, recipe.seed, path))
    else:
        stage = filter_stage(setup, band, settings)
    with _result(stage, setup.store) as (folder, summary):
        if stage.kind == "filter":
            note(f"filter: {describe_band(summary)}")
        kept = kept_problems(problems, folder)
    check_enough(len(kept), settings, FILTER_CURE)
    return kept


@contextmanager
def _result(stage: Stage, store: Store) -> Iterator[tuple[Path, Summary]]:
    """The run's own if it has finished the stage. Otherwise the run gains only the calls to models."""
    if (summary := store.summary(stage)) is not None:
        yield store.folder(stage), summary
        return
    with store.locked() if stage.estimate else nullcontext():
        folder = Path(mkdtemp(prefix="thinkshape-"))  # It outlives a failure, whose message points into it.
        summary = stage.work(folder)
    try:
        yield folder, summary
    finally:
        shutil.rmtree(folder)


def _encodable(value: Any) -> Any:
    """JSON allows half an emoji, and Parquet does not. It becomes what a local run's tokenizer is given."""
    if isinstance(value, dict):
        return {key: _encodable(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_encodable(inner) for inner in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
