"""Runs sites as processes of `muster site`, each with its own file."""

import contextlib
import socket
import subprocess
from pathlib import Path

from processes import MUSTER


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def write_csv(path, columns):
    rows = [columns.keys(), *zip(*columns.values(), strict=True)]
    Path(path).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return Path(path)


@contextlib.contextmanager
def running_sites(address, files, *flags, approve_all=True):
    """Gives a process for each name in `files`. A site's state and its log lie beside its file."""
    with contextlib.ExitStack() as stack:
        processes = {}
        for name, file in files.items():
            own = [f"--join={address}", f"--name={name}", f"--data={file}", f"--state={file.parent / name}.state"]
            command = [MUSTER, "site", *own, "--threads=1", *flags, *["--approve-all"] * approve_all]
            log = stack.enter_context(open(file.parent / f"{name}.log", "a"))
            # With no PATH, a site could not find Python even if it wanted to.
            processes[name] = stack.enter_context(subprocess.Popen(command, stderr=log, env={}))
            stack.callback(processes[name].kill)
        yield processes
