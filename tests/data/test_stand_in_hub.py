"""The real `datasets` code, against a hub on loopback."""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow
import pyarrow.parquet
import pytest

COMMIT = "c" * 40
ROWS_A_SHARD = 300
# The hub's address is read at import, so the cases run in a process of their own.
SCRIPT = """
import json, sys, datasets, urllib.request, thinkshape as ts
datasets.config.USE_PARQUET_EXPORT = False  # That is another host.
found = {}
for name, (source, options) in json.loads(sys.argv[1]).items():
    urllib.request.urlopen(f"{datasets.config.HF_ENDPOINT}/case/{name}")
    try:
        found[name] = [[each.id, each.question, each.trace] for each in ts.load_problems(source, **options)]
    except ts.UserError as error:
        found[name] = str(error)
print(json.dumps(found))
"""
CASES = {
    "limit": ("openr1-math", {"limit": 3}),
    "named slice": ("openr1-math", {"split": "train[2:4]"}),
    "slice": ("owner/sums", {"split": "train[299:301]"}),
    "lone split": ("owner/sums", {"limit": 2}),
    "wrong split": ("owner/sums", {"split": "dev", "limit": 2}),
    "absent": ("owner/absent", {"limit": 2}),
    "broken": ("owner/broken", {"limit": 2 * ROWS_A_SHARD}),
    "whole": ("owner/sums", {"split": "train"}),
    "cached": ("owner/sums", {"split": "train[299:301]"}),
}


def shards(row):
    files = {}
    for shard in range(3):
        rows = [row(number) for number in range(shard * ROWS_A_SHARD, (shard + 1) * ROWS_A_SHARD)]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), written := io.BytesIO())
        files[f"data/train-{shard:05}-of-00003.parquet"] = written.getvalue()
    return files | {"README.md": b"---\nconfigs:\n- config_name: default\n  data_files: data/train-*\n---\n"}


def openr1(number):
    return {
        "uuid": "NaN" if number % 2 == 0 else f"u{number}",
        "problem": f"What is {number} + 0?",
        "answer": str(number),
        "generations": [f"<think>Add.</think>\\boxed{{{number}}}"],
        "correctness_math_verify": [True],
    }


SUMS = shards(lambda number: {"question": f"{number} + 1?", "answer": str(number + 1)})
SETS = {
    "open-r1/OpenR1-Math-220k": shards(openr1),
    "owner/sums": SUMS,
    "owner/broken": SUMS | {"data/train-00001-of-00003.parquet": b"not Parquet" * 9},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path = unquote(url.path)
        if path.startswith("/case/"):
            self.server.case = self.server.fetched.setdefault(path.removeprefix("/case/"), set())
            return self._send(200, b"")
        found = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/[^/]+/?(.*))?", path)
        if not found or (files := SETS.get(found[1])) is None:
            return self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        action, name = found[2], found[3]
        if action == "resolve":
            return self._file(name, files.get(name))
        entries = [
            {"type": "file", "path": key, "size": len(files[key]), "oid": _hash(files[key])} for key in files
        ]
        entries.append({"type": "directory", "path": "data", "oid": COMMIT})
        if action == "tree":
            is_deep = "recursive=true" in url.query.lower()
            inside = (each for each in entries if each["path"].startswith(name) and each["path"] != name)
            answer = [each for each in inside if is_deep or each["path"].rpartition("/")[0] == name]
        elif action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            answer = [each for each in entries if each["path"] in asked]
        else:
            answer = {"id": found[1], "sha": COMMIT, "siblings": [{"rfilename": key} for key in files]}
        return self._send(200, json.dumps(answer).encode())

    do_HEAD = do_POST = do_GET

    def _file(self, name, content):
        if content is None:
            return self._send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{_hash(content)}"'}
        if self.command == "GET" and (shard := re.search(r"train-(\d+)", name)):
            self.server.case.add(int(shard[1]))
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self._send(206, content[int(wanted[1]) : int(wanted[2] or len(content)) + 1], headers)
        return self._send(200, content, headers)

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def _hash(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """For each case, its problems or its error, and the shards that were fetched for it."""
    home, cases = (
        tmp_path_factory.mktemp("hub"),
        {name.replace(" ", "-"): case for name, case in CASES.items()},
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.fetched = {}
        Thread(target=hub.serve_forever, daemon=True).start()
        ours = ("HF_", "THINKSHAPE_", "HTTP", "ALL_PROXY")
        variables = {name: value for name, value in os.environ.items() if not name.upper().startswith(ours)}
        variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(home)}
        variables |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-c", SCRIPT, json.dumps(cases)]
        done = subprocess.run(command, env=variables, cwd=home, capture_output=True, text=True, timeout=300)
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    return {
        name.replace("-", " "): (found, hub.fetched[name]) for name, found in json.loads(done.stdout).items()
    }


def test_a_limit_fetches_one_shard_and_a_repeated_uuid_is_told_apart(loaded):
    problems, fetched = loaded["limit"]
    assert [each[0] for each in problems] == ["NaN", "u1", "NaN-3"] and fetched == {0}
    assert problems[2][1:] == ["What is 2 + 0?", "<think>Add.</think>\\boxed{2}"]


@pytest.mark.parametrize(
    ("case", "questions", "shards"),
    [
        ("named slice", ["What is 2 + 0?", "What is 3 + 0?"], {0}),
        ("slice", ["299 + 1?", "300 + 1?"], {0, 1}),
        ("lone split", ["0 + 1?", "1 + 1?"], {0}),
    ],
)
def test_only_the_shards_that_hold_the_rows_are_fetched(loaded, case, questions, shards):
    problems, fetched = loaded[case]
    assert ([each[1] for each in problems], fetched) == (questions, shards)


def test_a_whole_set_is_cached_and_then_gives_the_rows_that_were_streamed(loaded):
    assert (len(loaded["whole"][0]), loaded["whole"][1]) == (3 * ROWS_A_SHARD, {0, 1, 2})
    assert loaded["cached"] == (loaded["slice"][0], set())


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("wrong split", "train.*Set split"),
        ("absent", "Check the spelling"),
        ("broken", "Cannot load the data set"),
    ],
)
def test_a_fault_is_explained_and_never_shortens_the_rows(loaded, case, said):
    assert re.search(said, loaded[case][0])
