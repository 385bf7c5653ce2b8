"""Restarts a server that `processes.listening` started."""

import contextlib
import subprocess
from types import SimpleNamespace

from processes import MUSTER


@contextlib.contextmanager
def restarted(server, *arguments):
    """Kills the server, and runs `muster ARGUMENTS` on its address."""
    server.process.kill()
    server.process.wait()
    command = [MUSTER, *arguments, f"--listen={server.address}"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "listening on" in process.stderr.readline()
            yield SimpleNamespace(process=process, address=server.address)
        finally:
            process.kill()
