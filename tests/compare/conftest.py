import json
from pathlib import Path

import pytest


@pytest.fixture
def compare(cli):
    def run(before, after, *flags):
        for name, side in (("before", before), ("after", after)):
            Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in side))
        status, out, err = cli("compare", "before.jsonl", "after.jsonl", *flags)
        return status, json.loads(out) if out and "--json" in flags else out, err

    return run
