"""A dry run goes on without the named data sets and the built-in recipes' models that cannot be had here.

Stand-ins only decide which stages the variants share. Any other name is never stood in for, since it may
be a slip.
"""

import re
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import cast

from thinkshape.backends.engine import Engine
from thinkshape.core.errors import Unavailable
from thinkshape.core.settings import Server
from thinkshape.core.types import Problem, Verifier
from thinkshape.data.benchmarks import is_named
from thinkshape.pipeline.engines import Engines
from thinkshape.pipeline.plan.shared import Shared
from thinkshape.runs.loading import builtin_recipes
from thinkshape.runs.recipe import Recipe, Source

STAND_IN_PROBLEMS = 10_000


@dataclass
class WithStandIns(Shared):
    """Both mappings hold, by name, why it could not be had."""

    absent_models: dict[str, str] = field(default_factory=dict)
    absent_data: dict[str, str] = field(default_factory=dict)

    def engines(self, recipe: Recipe) -> Engines:
        return _EnginesWithStandIns(**vars(super().engines(recipe)), absent=self.absent_models)

    def load(self, source: Source, split: str, verifier: Verifier | None) -> list[Problem]:
        if source.source not in self.absent_data:
            try:
                return super().load(source, split, verifier)
            except Unavailable as error:
                if not is_named(source.source):
                    raise
                self.absent_data[source.source] = str(error)
        count = source.limit or (1 if split == "test" else STAND_IN_PROBLEMS)
        name = f"{source.source} {source.split or split}"
        return [Problem(f"{name} {number}", "0", str(number), trace="0") for number in range(count)]


@dataclass(frozen=True)
class _EnginesWithStandIns(Engines):
    absent: dict[str, str] = field(default_factory=dict)

    def open(self, name: str, batch_size: int, server: Server | None = None) -> Engine:
        if name not in self.absent:
            try:
                return super().open(name, batch_size, server)
            except Unavailable as error:
                if not _is_built_in(name):
                    raise
                self.absent[name] = str(error)
        return cast(Engine, SimpleNamespace(model=SimpleNamespace(fingerprint=name), width=batch_size))


def _is_built_in(name: str) -> bool:
    naming = re.compile(rf"^(model|teacher): {re.escape(name)}(?!\S)", re.MULTILINE)
    return any(map(naming.search, builtin_recipes().values()))
