import json
from pathlib import Path

import pytest


@pytest.fixture
def own():
    """The name of a class in rewards.py, as a user would give it."""
    return lambda name: f"{Path(__file__).with_name('rewards.py')}:{name}"


@pytest.fixture
def audit(cli):
    """The result as JSON, with its attacks by name."""

    def run(method, *arguments, sample=4):
        status, out, err = cli("audit", "--method", method, "--sample", sample, "--json", *arguments)
        assert status == 0, err
        result = json.loads(out)
        return result | {"attacks": {attack["name"]: attack for attack in result["attacks"]}}

    return run


@pytest.fixture
def write(tmp_path):
    def write_rows(rows):
        path = tmp_path / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write_rows
