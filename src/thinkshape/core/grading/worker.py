"""One process that does symbolic checks, as its caller sees it."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

PROGRAM = Path(__file__).with_name("worker_main.py")
START_SECONDS = 300
# How long past its limit a checker may stay silent before the whole worker is killed.
GRACE_SECONDS = 0.4


class Runaway(Exception):
    """A check that was stopped before it had an outcome."""


class Worker:
    """Starts on first use, and again if it has died. Serves one thread at a time."""

    _process: "subprocess.Popen[bytes] | None" = None
    _connection: Connection

    def check(self, answer: str, reference: str, seconds: float) -> tuple[bool, float]:
        """Whether the two are equal, and the seconds that took. Start-up is not on the clock."""
        try:
            request = (answer, reference, seconds)
            if not self._submit(request):
                self._start()
                if not self._submit(request):
                    raise RuntimeError("The process that runs math-verify ended before it took a check.")
            began = time.monotonic()
            outcome = self._receive(seconds + GRACE_SECONDS)
        except BaseException:
            # After an interrupt, a late outcome would be taken for that of the next check.
            self.stop()
            raise
        if outcome is None:
            self.stop()
        if outcome not in ("equal", "different"):
            raise Runaway
        return outcome == "equal", time.monotonic() - began

    def stop(self) -> None:
        if process := self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self.disown()

    def disown(self) -> None:
        """Let go of the process without ending it, as a forked child must."""
        if process := self._process:
            self._process = None
            self._connection.close()
            if process.stdin:
                process.stdin.close()
            process.poll()

    def _submit(self, request: tuple[str, str, float]) -> bool:
        if self._process is None or self._process.poll() is not None:
            return False
        try:
            self._connection.send(request)
        except OSError:
            return False
        while (message := self._receive(START_SECONDS)) == "ready":
            pass
        return message == "checking"

    def _receive(self, seconds: float) -> str | None:
        try:
            return str(self._connection.recv()) if self._connection.poll(seconds) else None
        except (EOFError, OSError):
            return None

    def _start(self) -> None:
        self.stop()
        if os.name != "posix":
            raise RuntimeError("Symbolic grading needs Linux, macOS or WSL.")
        self._connection, theirs = Pipe()
        # A notebook may have found its packages through a changed sys.path.
        path = os.pathsep.join(str(entry) for entry in sys.path if entry)
        with tempfile.TemporaryFile() as errors:
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", str(PROGRAM), str(theirs.fileno())],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    pass_fds=[theirs.fileno()],
                    env={**os.environ, "PYTHONPATH": path},
                    start_new_session=True,
                )
            if self._receive(START_SECONDS) != "ready":
                errors.seek(0)
                cause = errors.read().decode(errors="replace").strip()[-2000:] or "It gave no reason."
                raise RuntimeError(f"The process that runs math-verify did not start.\n{cause}")
