"""Runs the stress scenarios on one worker."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
MUSTER = os.environ.get("MUSTER", str(HERE.parents[1] / "build" / "muster"))


def test_every_scenario_holds():
    run = subprocess.run(
        [sys.executable, HERE.parent / "conformance" / "stress.py", "--worker", f"{MUSTER} worker"],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
