"""Symbolic checks from threads, scripts and forks, and checks that run away."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from thinkshape.core.grading import grade, judge, symbolic, worker
from thinkshape.core.types import Problem, Verdict

PRELUDE = r"""
import os, sys
from thinkshape.core.grading import grade, symbolic
def root(n): return grade(r"\boxed{\sqrt{%d}}" % (n * n), n)
"""


def root_of_square(number, reference):
    return grade(rf"\boxed{{\sqrt{{{number**2}}}}}", reference)


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def live_members(group):
    listing = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True, check=True)
    rows = [line.split() for line in listing.stdout.splitlines()]
    return [state for pgid, state in rows if int(pgid) == group and not state.startswith("Z")]


def test_many_threads_each_get_their_own_verdict():
    with ThreadPoolExecutor(16) as threads:
        verdicts = list(threads.map(lambda n: root_of_square(n, n + n % 2), range(100, 164)))
    assert verdicts == [True, False] * 32


def test_a_runaway_is_stopped_and_reported_and_the_next_check_works():
    assert root_of_square(201, 201)
    began = time.monotonic()
    with ThreadPoolExecutor(8) as threads:
        verdicts = set(threads.map(judge, [Problem("", "5")] * 8, [r"\boxed{9^{9^{9^{9}}}}"] * 8))
    # Eight threads share one check; eight checks would take longer than this.
    assert time.monotonic() - began < 3
    assert verdicts == {Verdict(False, "9^{9^{9^{9}}}", timed_out=True)}
    assert root_of_square(202, 202)


def test_a_worker_that_was_killed_is_replaced():
    assert root_of_square(203, 203)
    for member in symbolic._pool.workers:
        if member._process:
            os.killpg(member._process.pid, signal.SIGKILL)
    assert root_of_square(204, 204)


def test_a_slow_start_is_not_a_runaway(tmp_path, monkeypatch):
    slow = tmp_path / "slow.py"
    slow.write_text(f"import time\ntime.sleep(1)\n{worker.PROGRAM.read_text()}")
    monkeypatch.setattr(worker, "PROGRAM", slow)
    fresh = worker.Worker()
    try:
        assert fresh.check("1+1", "2", seconds=0.5)[0]
    finally:
        fresh.stop()


def test_a_worker_that_cannot_start_is_an_error(tmp_path, monkeypatch):
    broken = tmp_path / "broken.py"
    broken.write_text("import a_missing_package")
    monkeypatch.setattr(worker, "PROGRAM", broken)
    monkeypatch.setattr(symbolic, "_pool", symbolic._Pool())
    with pytest.raises(RuntimeError, match="a_missing_package"):
        root_of_square(205, 205)


def test_a_script_needs_no_main_guard_and_may_fork(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        PRELUDE
        + """
print("started", root(2), flush=True)
if (child := os.fork()) == 0:
    sys.exit(0 if all(root(n) for n in range(10, 30)) else 1)
print(all(root(n) for n in range(30, 50)), os.waitpid(child, 0)[1], root(3), "sympy" in sys.modules)
"""
    )
    result = run_python(script)
    assert (result.stdout, result.stderr) == ("started True\nTrue 0 True False\n", "")


def test_plain_numbers_need_no_worker():
    check = r"print(grade(r'\boxed{\$1,250.50}', 1250.5), grade(r'\boxed{\frac34}', 0.7))"
    result = run_python("-c", f"{PRELUDE}\nsymbolic._pool = None\n{check}\nsys.stdout.flush()\nos._exit(0)")
    assert result.stdout == "True False\n", result.stderr


def test_no_worker_outlives_a_parent_killed_during_a_runaway():
    program = r"""
root(2)
symbolic.LIMIT_SECONDS = 30
print(symbolic._pool.workers[-1]._process.pid, flush=True)
grade(r"\boxed{9^{9^{9^{9}}}}", 5)
"""
    with subprocess.Popen([sys.executable, "-c", PRELUDE + program], stdout=subprocess.PIPE) as parent:
        group = int(parent.stdout.readline())
        time.sleep(0.3)
        members = live_members(group)
        parent.kill()
    assert len(members) == 2
    deadline = time.monotonic() + 10
    while live_members(group) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not live_members(group)


def test_sympy_cannot_run_text_as_code_in_the_worker():
    program = f"""
import runpy, sympy
runpy.run_path({str(worker.PROGRAM)!r})["forbid_evaluation"]()
text = "print('ran')"
for attempt in (lambda: sympy.sympify(text), lambda: sympy.lambdify([], sympy.Symbol(text))()):
    try:
        attempt()
    except Exception:
        print("refused")
"""
    assert run_python("-c", program).stdout == "refused\nrefused\n"
