"""Runs each program in programs/ live on a Muster worker.

The programs check their own results. Those that train compare with what TFF's own worker gave, in recorded/.
"""

import contextlib
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

HERE = Path(__file__).resolve().parent
LIBRARIES = {"recorded", "toy", "training"}
PROGRAMS = sorted({path.stem for path in (HERE / "programs").glob("*.py")} - LIBRARIES)
# Between them, these send and read every kind of value and error.
THROUGH_TFFS_CLIENT = [name for name in PROGRAMS if name.startswith(("core_", "returned_", "fedavg_dense"))]
# What `make test-tff-quick`, and so CI, has time for.
QUICK = {"agg_secure", "char_lstm", "core_intrinsics", "fedavg_cnn", "keras_normalization"}
QUICK_THROUGH_TFFS_CLIENT = {"core_errors", "fedavg_dense"}
TIMEOUT_SECONDS = 900


def marked(names, quick):
    assert quick <= set(names)
    return [pytest.param(name, marks=[pytest.mark.quick] if name in quick else []) for name in names]


def run(runner, name):
    mark = uuid.uuid4().hex
    # With STOCK_TFF set, some programs would have TFF rewrite their secure sums.
    environment = {**os.environ, "STOCK_TFF": "", "TF_CPP_MIN_LOG_LEVEL": "2", "TEST_MARK": mark}
    command = [sys.executable, *runner, HERE / "programs" / f"{name}.py"]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True)
    try:
        assert process.wait(TIMEOUT_SECONDS) == 0
        left = [one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get("TEST_MARK") == mark]
        assert not left
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize("name", marked(PROGRAMS, QUICK))
def test_program(name):
    run(["-m", "muster.tff"], name)


@pytest.mark.parametrize("name", marked(THROUGH_TFFS_CLIENT, QUICK_THROUGH_TFFS_CLIENT))
def test_program_through_tffs_own_client(name):
    run([HERE / "run_program.py"], name)
