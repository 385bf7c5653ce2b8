"""Runs each program in programs/ live on a Muster worker. The programs check their own results."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
LIBRARIES = {"toy", "training"}
PROGRAMS = sorted({path.stem for path in (HERE / "programs").glob("*.py")} - LIBRARIES)
TIMEOUT_SECONDS = 900


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    command = [sys.executable, HERE / "run_program.py", HERE / "programs" / f"{name}.py"]
    # With STOCK_TFF set, some programs would install a context that runs TFF's own worker.
    environment = {**os.environ, "STOCK_TFF": "", "TF_CPP_MIN_LOG_LEVEL": "2"}
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True)
    try:
        assert process.wait(TIMEOUT_SECONDS) == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
