import json

import pytest


@pytest.fixture
def saved(tmp_path):
    """Save text, bytes or rows (as JSON Lines) under a name, and give the path."""

    def save(content, name="rows.jsonl"):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save
