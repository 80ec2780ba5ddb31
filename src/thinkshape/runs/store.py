"""The run folder. A stage's folder is named by a hash of what decides its output, and `done.json` is written
last; resuming, caching and sharing stages all follow from that."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any

from filelock import FileLock, Timeout

from thinkshape.backends.estimate import Estimate
from thinkshape.core.errors import UserError
from thinkshape.core.fingerprint import fingerprint
from thinkshape.core.keys import without_keys
from thinkshape.storage import whole_file

FORMAT = 1
Summary = dict[str, Any]
Needs = dict[str, int]


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


@dataclass(frozen=True)
class Stage:
    """`inputs` hold contents and settings, never paths, so that a moved run still resumes.

    `estimate` says what the stage's calls to models will take, if it makes any, and `needs` its memory
    and the tokens that it trains on. `check_machine` refuses a machine that lacks what the stage asks for.
    """

    kind: str
    label: str
    inputs: Mapping[str, Any]
    work: Callable[[Path], Summary]
    estimate: Callable[[], Estimate] | None = None
    needs: Callable[[], Needs] = dict
    check_machine: Callable[[], None] = lambda: None

    @cached_property
    def name(self) -> str:
        return f"{self.kind}-{fingerprint(self.inputs)[:10]}"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, stage: Stage) -> Path:
        return self.root / "stages" / stage.name

    def calls(self, kind: str) -> Path:
        """Outside the stages, so that a changed stage does not pay again for the calls that it shares."""
        return self.root / "calls" / f"{kind}.jsonl"

    def served_names(self) -> dict[str, str]:
        return dict(self._manifest().get("served", {}))

    def first_day(self) -> date:
        return date.fromisoformat(self._manifest().get("began") or date.today().isoformat())

    def _manifest(self) -> dict[str, Any]:
        manifest = self.root / "run.json"
        return json.loads(manifest.read_text(encoding="utf-8")) if manifest.exists() else {}

    def summary(self, stage: Stage) -> Summary | None:
        """What a finished stage reported, or None if it has not finished."""
        done = self.folder(stage) / "done.json"
        return json.loads(done.read_text(encoding="utf-8"))["summary"] if done.exists() else None

    def complete(self, stage: Stage) -> Summary:
        folder, started = self.folder(stage), monotonic()
        folder.mkdir(parents=True, exist_ok=True)
        summary = stage.work(folder)
        seconds = round(monotonic() - started, 1)
        done = {"inputs": without_keys(stage.inputs), "summary": summary, "seconds": seconds}
        write_json(folder / "done.json", done)
        self.tidy(stage)
        return summary

    def tidy(self, stage: Stage) -> None:
        """A stage needs its checkpoints until `done.json` is written, and no longer."""
        for checkpoints in self.folder(stage).glob("checkpoints*"):
            shutil.rmtree(checkpoints, ignore_errors=True)

    def check(self) -> None:
        """Refuse a folder in which a run would overwrite what is not its own."""
        manifest = self.root / "run.json"
        try:
            version = json.loads(manifest.read_text(encoding="utf-8"))["format"]
        except (OSError, ValueError, KeyError, TypeError):
            for name in (
                "run.json",
                "recipe.yaml",
                "results.json",
                "results.md",
                "results.csv",
                "report.html",
                "model",
                "stages",
            ):
                if (self.root / name).exists():
                    raise UserError(
                        f"{self.root} is not a run folder, and a run would replace its {name}. "
                        "Choose another folder with --out."
                    ) from None
            return
        if version != FORMAT:
            raise UserError(
                f"{self.root} has format {version}, which this version cannot read. Upgrade thinkshape."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.root / ".lock", blocking=False)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another run is using {self.root}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.root}: {error.strerror}. Choose another --out.") from None
        try:
            yield
        finally:
            lock.release()
