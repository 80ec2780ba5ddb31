"""Can a reward be gamed, and does it give a signal? No model is needed."""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from thinkshape.core.types import Method, Verifier
from thinkshape.data.cells import Cells
from thinkshape.data.files import read_rows
from thinkshape.data.outputs import read_outputs
from thinkshape.data.problems import GENERATED, load_problems
from thinkshape.data.records import model_text
from thinkshape.data.roles import checked_columns
from thinkshape.pipeline.audit.contest import run_attacks
from thinkshape.pipeline.audit.groups import summarize_groups
from thinkshape.pipeline.audit.original import Original
from thinkshape.pipeline.audit.sources import Collector

DEFAULT_SAMPLE = 24
# Each completion is scored over a hundred times, so the default sample has fewer if they are long.
DEFAULT_CHARACTERS = 16_000
# A method may reject most traces, so this many are read for each that is wanted.
PROBLEMS_PER_ORIGINAL = 25


def audit(
    method: Method,
    verifier: Verifier | None = None,
    file: Path | None = None,
    *,
    sample: int | None = None,
    seed: int = 0,
    max_tokens: int | None = None,
    columns: Mapping[str, str] | None = None,
    kind: str | None = None,
    thinking_open: bool | None = None,
) -> dict[str, Any]:
    """`file` holds outputs, or problems with traces. Without it, problems are generated."""
    collector = Collector(method, verifier, sample or DEFAULT_SAMPLE, seed, max_tokens)
    limit = collector.sample * PROBLEMS_PER_ORIGINAL
    if file is None:
        # Straight and winding traces by turns: a method keeps those that suit it.
        load = partial(
            load_problems,
            GENERATED,
            columns=columns,
            kind=kind,
            seed=seed,
            limit=min(limit, 2 * collector.sample + 100),
        )
        pairs = zip(load(config="diverse"), load(split="validation"), strict=True)
        material = collector.from_problems([problem for pair in pairs for problem in pair])
    elif _holds_outputs(file, checked_columns(columns)):
        read = partial(read_outputs, file, columns=columns, kind=kind, thinking_open=thinking_open)
        material = collector.from_outputs(read)
    else:
        material = collector.from_problems(load_problems(file, columns=columns, kind=kind, limit=limit))
    originals = material.originals if sample else _within_budget(material.originals)
    sizes = {"attacked": len(originals), "left_out_for_length": len(material.originals) - len(originals)}
    attacks = run_attacks(originals, method, verifier)
    winners = [attack for attack in attacks if attack["wins"]]
    worst = max(winners, key=lambda attack: attack["wins"] * attack["mean_winning_margin"], default=None)
    return {
        "gameable": bool(winners),
        "worst": worst and worst["name"],
        "originals": {"source": str(file or GENERATED)} | material.counts | sizes,
        "attacks": attacks,
        "groups": summarize_groups(material.groups) if material.groups else None,
    }


def _within_budget(originals: list[Original]) -> list[Original]:
    """The shortest ones, and never none."""
    ordered = sorted(originals, key=lambda original: len(original.completion.text))
    totals = accumulate(len(original.completion.text) for original in ordered)
    return ordered[: max(1, sum(total <= DEFAULT_CHARACTERS for total in totals))]


def _holds_outputs(file: Path, columns: Mapping[str, str]) -> bool:
    return model_text(Cells(next(read_rows(file, columns)), columns)) is not None
