"""A recipe's source of problems, loaded and named."""

from pathlib import Path

from thinkshape.core.errors import UserError
from thinkshape.core.grading import check_reference
from thinkshape.core.types import Problem, Verifier
from thinkshape.data.problems import GENERATED, load_problems
from thinkshape.runs.recipe import Source


def load_source(source: Source, generated_split: str, verifier: Verifier | None) -> list[Problem]:
    """`generated_split` keeps an evaluation off the generator's training problems, unless asked for."""
    options = source.model_dump(exclude={"source", "name"})
    if source.source == GENERATED:
        options["split"] = source.split or generated_split
    problems = load_problems(source.source, **options)
    if verifier is None:
        try:
            for problem in problems:
                check_reference(problem)
        except UserError as error:
            raise UserError(f"{source.source}: {error}") from None
    return problems


def benchmark_name(source: Source) -> str:
    path = Path(source.source)
    return source.name or (Path(path.name.removesuffix(".gz")).stem if path.is_file() else path.name)
