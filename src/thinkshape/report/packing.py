"""Data and libraries go into the page as gzipped base64, which no text inside can break out of."""

import base64
import gzip
import hashlib
import json
from typing import Any

LEVEL = 5


def pack(value: Any) -> str:
    return pack_bytes(json.dumps(value, separators=(",", ":"), allow_nan=False).encode())


def pack_bytes(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, LEVEL, mtime=0)).decode()


def script_hash(script: bytes) -> str:
    """How a Content-Security-Policy names a script that may run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"
