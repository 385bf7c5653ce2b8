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
    for _ in range(3):  # Ray gives itself a fixed 30 s to start, which a loaded machine can miss.
        run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
        if "The current node timed out during startup" not in run.stderr:
            break
    assert run.returncode == 0, run.stdout + run.stderr
