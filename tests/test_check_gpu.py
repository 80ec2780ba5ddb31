"""`make check-gpu`, scaled down."""

import subprocess
import sys
from pathlib import Path

CHECK = Path(__file__).parents[1] / "benchmarks" / "gpu"


def test_every_part_passes():
    done = subprocess.run([sys.executable, CHECK, "--small"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = done.stdout.splitlines()
    assert sum(line.startswith("ok ") for line in lines) == 14
    assert sum("times as fast" in line for line in lines) == 3
    assert "grpo: the aim of 1.5 times stock TRL's speed is" in done.stdout
