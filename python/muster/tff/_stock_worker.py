"""Runs TFF's own worker where only this user can reach it. Usage: _stock_worker.py PARENT_PID PROGRAM SOCKET.

That worker listens on every interface and admits anyone, and no flag changes this. So it gets a network of its own, and
a second process passes bytes between it and a Unix socket. Both end with the parent.

This file runs as a script, and imports only the standard library.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
import threading
import time

_LIBC = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG = 1
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def _end_with(parent: int) -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _leave_the_network() -> bool:
    """Gives this process a network with only loopback, if the system allows. Only root needs no user namespace."""
    if _LIBC.unshare(_CLONE_NEWNET) != 0 and _LIBC.unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
        return False
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return True


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _connect(port: int) -> socket.socket:
    """Waits for the worker to listen."""
    while True:
        with contextlib.suppress(ConnectionRefusedError):
            connection = socket.create_connection(("127.0.0.1", port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        time.sleep(0.02)


def _relay(path: str, port: int, isolated: bool) -> None:
    _connect(port).close()
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        print(f"listening on unix:{path}", file=sys.stderr, flush=True)
        if not isolated:
            cause = "muster.tff: this system allows no network namespace"
            print(f"{cause}, so TFF's own worker admits anyone on port {port}", file=sys.stderr, flush=True)
        while True:
            ends = server.accept()[0], _connect(port)
            for direction in ends, ends[::-1]:
                threading.Thread(target=_copy, args=direction, daemon=True).start()


def main(parent: str, program: str, path: str) -> None:
    isolated = _leave_the_network()
    _end_with(int(parent))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    worker = os.getpid()
    if os.fork() != 0:
        os.execv(program, [program, f"--port={port}"])
    _end_with(worker)
    _relay(path, port, isolated)


if __name__ == "__main__":
    main(*sys.argv[1:])
