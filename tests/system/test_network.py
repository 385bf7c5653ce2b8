"""Runs a pool across network namespaces."""

import subprocess
from pathlib import Path


def test_a_pool_survives_a_partition_and_a_slow_link():
    run = subprocess.run([Path(__file__).with_name("pool_network.sh")], capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
