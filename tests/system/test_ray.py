"""Runs a pool on real Ray."""

import os
import subprocess
from pathlib import Path

PYTHON = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster" / "ray" / "bin" / "python"
# A starting Ray probes the metadata addresses of cloud providers, so it gets no network but loopback. With process
# ids of its own, nothing of it outlives the test.
ISOLATED = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", 'ip link set lo up && "$@"', "-"]


def test_a_pool_on_ray():
    command = [*ISOLATED, PYTHON, Path(__file__).with_name("ray_scenario.py")]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stdout + run.stderr
