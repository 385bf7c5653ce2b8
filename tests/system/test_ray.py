"""Runs a pool on real Ray."""

import os
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"
# A starting Ray probes the metadata addresses of cloud providers, so it gets no network but loopback. With process
# ids of its own, nothing of it outlives the test.
ISOLATED = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", 'ip link set lo up && "$@"', "-"]


def run_isolated(environment, scenario):
    command = [*ISOLATED, CACHE / environment / "bin" / "python", Path(__file__).with_name(scenario)]
    for _ in range(3):  # Ray gives itself a fixed 30 s to start, which a loaded machine can miss.
        run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
        if "The current node timed out during startup" not in run.stderr:
            break
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_pool_on_ray():
    run_isolated("ray", "ray_scenario.py")


def test_ray_and_tff_install_together_with_the_documented_overrides():
    root = Path(__file__).resolve().parents[2]
    files = "tests/system/ray_tff_requirements.txt", "tests/tff/overrides.txt"
    subprocess.run(["scripts/install_python.sh", CACHE / "ray-tff", *files], cwd=root, check=True)
    run_isolated("ray-tff", "ray_tff_scenario.py")
