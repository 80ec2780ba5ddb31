"""Test data that lives outside the tests."""

import gzip
import json
import os
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"
PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


def require(present, reason):
    """Skip where something is absent, but never in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def public_file(name):
    require((PUBLIC_DATA / name).exists(), f"needs the public data file ../shared/data/{name}")
    return PUBLIC_DATA / name


def read_jsonl(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def cases(name):
    return read_jsonl(CASES / f"{name}.jsonl")
