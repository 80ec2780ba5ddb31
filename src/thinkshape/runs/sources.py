"""Which problems a run trains, validates and tests on. No problem is in two of the three."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.core.fingerprint import fingerprint
from thinkshape.data.benchmarks import NamedSet, is_named
from thinkshape.data.named_sets import named_set
from thinkshape.data.outputs import short_name
from thinkshape.data.overlap import overlapping, wording
from thinkshape.data.problems import GENERATED, NoAnswer, load_problems
from thinkshape.progress import note
from thinkshape.runs.recipe import Recipe, Source, ValidationData
from thinkshape.tasks import can_grade, check_reference, has_reference
from thinkshape.tasks.base import Problem, Verifier
from thinkshape.tasks.prompts import transcript

MOST_NAMED = 10


@dataclass
class Selection:
    """`parts` has the problems of `train`, `grpo` and `validation`, under the recipe's own keys."""

    parts: dict[str, list[Problem]] = field(default_factory=dict)
    benchmarks: dict[str, list[Problem]] = field(default_factory=dict)
    removed: list[dict[str, str]] = field(default_factory=list)

    @property
    def train(self) -> list[Problem]:
        return self.parts.get("train", [])

    @property
    def rollouts(self) -> list[Problem]:
        return self.parts.get("grpo", self.train)

    @property
    def validation(self) -> list[Problem]:
        return self.parts.get("validation", [])

    def summary(self) -> dict[str, Any]:
        return {
            key: {"problems": len(problems), "removed": sum(row["from"] == key for row in self.removed)}
            for key, problems in self.parts.items()
        }


def select(
    recipe: Recipe, needed: set[str], load_source: Callable[[Source, str], list[Problem]]
) -> Selection:
    data, selection = recipe.data, Selection()

    def load(source: Source, split: str) -> list[Problem]:
        if data.folder and not source.folder and is_named(source.source):
            source = source.model_copy(update={"folder": data.folder})
        return load_source(source, split)

    for key, sources in (("train", data.train), ("grpo", data.grpo)):
        if sources and key in needed:
            selection.parts[key] = _joined([(source, load(source, "train")) for source in sources])
    training, validation = list(selection.parts), data.validation if selection.parts else None
    if validation and validation.source:
        source = Source(**validation.model_dump(exclude={"hold_out"}))
        selection.parts["validation"] = load(source, "validation")
    for source in data.test if "test" in needed else []:
        if (name := benchmark_name(source)) in selection.benchmarks:
            raise UserError(f"Two sources in `data.test` are called {name!r}. Give each a `name`.")
        selection.benchmarks[name] = load(source, "test")
        _separate(selection, list(selection.parts), name, selection.benchmarks[name], data.overlap)
    if validation and validation.source:
        _separate(selection, training, "the validation set", selection.validation, data.overlap)
    elif validation:
        _hold_out(selection, validation, recipe.seed)
    if data.general and "general" in needed:
        selection.parts["general"] = _joined([(each, load(each, "general")) for each in data.general])
        for name, others in (selection.benchmarks | {"the validation set": selection.validation}).items():
            _separate(selection, ["general"], name, others, data.overlap)
    return selection


def needed_parts(recipe: Recipe) -> set[str]:
    needs = {
        "train": recipe.sft or (recipe.grpo and not recipe.data.grpo),
        "grpo": recipe.grpo,
        "general": recipe.sft,
        "test": recipe.evaluate,
    }
    return {key for key, is_needed in needs.items() if is_needed}


def load_source(
    source: Source,
    generated_split: str,
    verifier: Verifier | None,
    *,
    needs_answer: bool = True,
    markers: Sequence[str] | None = None,
    by: str | None = None,
    may_be_bare: bool = False,
    graded: bool = True,
) -> list[Problem]:
    """`generated_split` is what the problems are for, and the default split of any source with a name.

    `may_be_bare` lets rows have no reference, where samples will agree on one. Rows that are not `graded` are
    only learnt from, so their references are not checked.
    """
    options = source.model_dump(exclude={"source", "name", "sample"})
    options.update(markers=markers, by=by)
    named = named_set(source.source, source.folder)
    if source.source == GENERATED:
        options["split"] = source.split or generated_split
    elif named:
        options["split"] = source.split or _split_for(named, generated_split)
    elif source.sample:
        options["seed"] = None  # It is the draw's alone.
    try:
        problems = load_problems(source.source, needs_answer=needs_answer, **options)
    except NoAnswer:
        if not (may_be_bare or can_grade(Problem("", ""), verifier)):  # A user's own verifier may need none.
            raise
        problems, needs_answer = load_problems(source.source, needs_answer=False, **options), False
    if source.sample:
        problems = _drawn(problems, source.sample, source)
    if not graded:
        return problems
    try:
        for problem in problems:
            if verifier is None and (needs_answer or has_reference(problem)):
                check_reference(problem)
    except UserError as error:
        raise UserError(f"{source.source}: {error}") from None
    if bare := [problem for problem in problems if not can_grade(problem, verifier)]:
        said = f"{len(bare):,} of {len(problems):,} problems have no reference answer to grade by."
        if unused := ", ".join(map(repr, list(bare[0].meta)[:MOST_NAMED])):
            said += f" If a column ({unused}) has it, name it: --column answer=NAME, or a recipe's `columns`."
        if any(problem.trace for problem in bare):
            said += " A saved reply is one only if you name it, as in --column answer=messages.-1.content."
        note(f"{source.source}: {said}")
    return problems


def benchmark_name(source: Source) -> str:
    if named := named_set(source.source, source.folder):
        return source.name or named.name
    path = Path(source.source)
    return source.name or (short_name(path) if path.is_file() else path.name)


def _drawn(problems: list[Problem], count: int, source: Source) -> list[Problem]:
    """By a hash of the question, so that every copy of a data set gives the same ones, in its own order."""
    if count > len(problems):
        raise UserError(
            f"`sample` is {count:,}, but {source.source} has {len(problems):,} problems. Lower it, "
            f"as to {math.ceil(len(problems) / 5):,} if the rest are to be trained on."
        )
    places = sorted(
        range(len(problems)), key=lambda at: fingerprint([source.seed or 0, transcript(problems[at])])
    )
    return [problems[place] for place in sorted(places[:count])]


def _split_for(named: NamedSet, purpose: str) -> str:
    if purpose == "validation" and len(named.splits) > 1:
        raise UserError(
            f"{named.name} has no split for validation. Give `data.validation` a `split`, such as "
            "train[:200], or hold out a share of the training problems, such as 0.05."
        )
    return purpose if purpose in named.splits else named.default_split


def _joined(loaded: list[tuple[Source, list[Problem]]]) -> list[Problem]:
    """Several sources may use the same ids."""
    if len(loaded) == 1:
        return loaded[0][1]
    return [
        replace(problem, id=f"{benchmark_name(source)}-{problem.id}")
        for source, problems in loaded
        for problem in problems
    ]


def _separate(selection: Selection, keys: list[str], name: str, others: list[Problem], overlap: str) -> None:
    for key in keys:
        problems = selection.parts[key]
        if not (twins := overlapping(problems, others)):
            continue
        finding = f"{len(twins):,} of the {len(problems):,} problems of `data.{key}` are also in {name}"
        if overlap == "keep":
            note(f"Warning: {finding}.")
            continue
        if len(twins) == len(problems):
            raise UserError(
                f"{finding}, so none is left. Give {name} a smaller `sample`, use other problems, or set "
                "`data.overlap: keep`."
            )
        left = len(problems) - len(twins)
        advice = f" That leaves only {left:,}: for more, give {name} a smaller `sample`." * (
            left < len(twins)
        )
        note(f"{finding}, and are removed.{advice}")
        selection.removed += [
            {"from": key, "id": problems[place].id, "also_in": name, "as": others[twin].id}
            for place, twin in sorted(twins.items())
        ]
        selection.parts[key] = [problem for place, problem in enumerate(problems) if place not in twins]


def _hold_out(selection: Selection, wanted: ValidationData, seed: int) -> None:
    """By a hash of the wording, so that the order of the rows does not matter and repeats stay together."""
    distinct = {wording(problem): problem for part in selection.parts.values() for problem in part}
    amount = wanted.hold_out or 0
    count = int(amount) if amount >= 1 else math.ceil(round(amount * len(distinct), 6))
    held = sorted(distinct, key=lambda words: fingerprint([seed, words]))[:count]
    taken = set(held)
    for key, problems in selection.parts.items():
        selection.parts[key] = [problem for problem in problems if wording(problem) not in taken]
        if not selection.parts[key]:
            raise UserError(
                f"`data.validation` holds out all {len(problems):,} problems of `data.{key}`. Lower it."
            )
    selection.parts["validation"] = [distinct[words] for words in held]
