"""Every answered call, on disk from the moment that it is answered."""

import json
from dataclasses import asdict
from pathlib import Path
from threading import Lock

from thinkshape.core.errors import UserError
from thinkshape.core.types import Completion


class SavedCalls:
    """One line for each call. Only the lines' places are kept in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = Lock()
        self._offsets: dict[str, int] = {}
        if path.is_file():
            self._read_index()

    def __len__(self) -> int:
        return len(self._offsets)

    def __contains__(self, key: str) -> bool:
        return key in self._offsets

    def __getitem__(self, key: str) -> Completion:
        with self.path.open("rb") as file:
            file.seek(self._offsets[key])
            return Completion(**json.loads(file.readline())["completion"])

    def check_writable(self) -> None:
        """So that no call is paid for and then lost."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.open("ab").close()
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror}. Choose another --out.") from None

    def add(self, key: str, completion: Completion) -> None:
        line = json.dumps({"key": key, "completion": asdict(completion)}).encode() + b"\n"
        with self._lock, self.path.open("a+b") as file:
            if end := file.tell():
                file.seek(end - 1)
                if file.read(1) != b"\n":  # An interruption left this line unfinished.
                    file.write(b"\n")
            file.write(line)
            file.flush()
            self._offsets[key] = file.tell() - len(line)

    def _read_index(self) -> None:
        offset = 0
        with self.path.open("rb") as lines:
            for line in lines:
                try:
                    self._offsets[json.loads(line)["key"]] = offset
                except ValueError:
                    pass  # It was never saved whole, so that call is made again.
                except (KeyError, TypeError):
                    raise UserError(
                        f"{self.path} is not a file of saved calls. Move it, or choose another --out."
                    ) from None
                offset += len(line)
