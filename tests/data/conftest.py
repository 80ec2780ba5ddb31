import json
import socket

import datasets
import huggingface_hub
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


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a network call"))
    monkeypatch.delenv("THINKSHAPE_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
