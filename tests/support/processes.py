"""Starts processes for tests, and waits for them."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

MUSTER = os.environ["MUSTER"]
BUILD = Path(MUSTER).parent


@contextlib.contextmanager
def listening(*arguments, stop=signal.SIGTERM):
    """Runs `muster worker` or `muster serve` on a free loopback port. Gives its process and address."""
    command = [MUSTER, arguments[0], "--port=0", *map(str, arguments[1:])]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            assert "listening on" in line
            yield SimpleNamespace(process=process, address=line.split()[-1])
        finally:
            process.send_signal(stop)


def until(condition, what="the condition hold", seconds=180):
    """Gives the condition's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"never saw {what}"
        time.sleep(0.02)
    return result


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def peak_mib(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
