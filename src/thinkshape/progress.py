"""Progress bars and notes, on stderr."""

import sys
from typing import Never

from tqdm import tqdm

LOG_FILE_INTERVAL_SECONDS = 20


def progress_bar(label: str, total: int | None, unit: str, done: int = 0) -> "tqdm[Never]":
    """A bar with the time left. It redraws seldom when stderr is a file."""
    interval = 0.2 if sys.stderr.isatty() else LOG_FILE_INTERVAL_SECONDS
    return tqdm(
        desc=label, total=total, unit=unit, initial=done, mininterval=interval, maxinterval=60, smoothing=0
    )


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
