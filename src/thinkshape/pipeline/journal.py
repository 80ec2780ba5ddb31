"""Interrupted evaluations whose batches were saved by problem number, and not as calls."""

import json
from contextlib import suppress
from pathlib import Path

from thinkshape.backends.caller import Caller
from thinkshape.core.types import Completion
from thinkshape.pipeline.evaluate import Evaluation


def adopt_journal(journal: Path, evaluation: Evaluation, caller: Caller) -> None:
    """Move its completions to the saved calls, so that they are not generated again."""
    if not journal.is_file():
        return
    for line in journal.read_bytes().splitlines():
        batch = {}
        with suppress(ValueError):  # An interruption tore this batch.
            batch = json.loads(line)
        for index, fields in batch.items():
            caller.remember(evaluation.request(int(index)), Completion(**fields))
    journal.unlink()
