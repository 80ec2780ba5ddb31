"""A recipe's source of problems, loaded and named."""

from pathlib import Path

from thinkshape.core.errors import UserError
from thinkshape.core.fingerprint import fingerprint
from thinkshape.core.grading import check_reference
from thinkshape.core.types import Problem, Verifier
from thinkshape.data.benchmarks import NamedSet, named_set
from thinkshape.data.problems import GENERATED, load_problems
from thinkshape.pipeline.naming import short_name
from thinkshape.runs.recipe import Source


def load_source(source: Source, generated_split: str, verifier: Verifier | None) -> list[Problem]:
    """`generated_split` is what the problems are for, and the default split of any source with a name."""
    options = source.model_dump(exclude={"source", "name", "sample"})
    if source.source == GENERATED:
        options["split"] = source.split or generated_split
    elif not source.split and (named := named_set(source.source, source.folder)):
        options["split"] = _split_for(named, generated_split)
    if source.sample and source.source != GENERATED and not named_set(source.source, source.folder):
        options["seed"] = None  # It is the draw's alone.
    problems = load_problems(source.source, **options)
    if source.sample:
        problems = _drawn(problems, source.sample, source)
    if verifier is None:
        try:
            for problem in problems:
                check_reference(problem)
        except UserError as error:
            raise UserError(f"{source.source}: {error}") from None
    return problems


def _drawn(problems: list[Problem], count: int, source: Source) -> list[Problem]:
    """By a hash of the question, so that every copy of a data set gives the same ones, in its own order."""
    if count > len(problems):
        raise UserError(
            f"`sample` is {count:,}, but {source.source} has {len(problems):,} problems. Lower it."
        )
    places = sorted(
        range(len(problems)), key=lambda at: fingerprint([source.seed or 0, problems[at].question])
    )
    return [problems[place] for place in sorted(places[:count])]


def _split_for(named: NamedSet, purpose: str) -> str:
    if purpose == "validation" and len(named.splits) > 1:
        raise UserError(
            f"{named.name} has no split for validation. Give `data.validation` a `split`, such as "
            "train[:200], or hold out a share of the training problems, such as 0.05."
        )
    return purpose if purpose in named.splits else named.default_split


def benchmark_name(source: Source) -> str:
    if named := named_set(source.source, source.folder):
        return source.name or named.name
    path = Path(source.source)
    return source.name or (short_name(path) if path.is_file() else path.name)
