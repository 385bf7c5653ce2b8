"""Workers that this process starts."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from muster import _program
from muster._errors import Error, unavailable

_LOG_LINES = 10
_MOST_LINE_BYTES = 2**16
_STALLED_SECONDS = 4  # For a worker that neither listens nor works.
_STARTUP_SECONDS = 60
_STOPPING_SECONDS = 5
# Outside our process group, a worker does not get the terminal's Ctrl-C. A session of its own would also take it out of
# our share of the CPUs, where Linux schedules by session.
_APART: dict[str, Any] = {"process_group": 0} if sys.version_info >= (3, 11) else {"start_new_session": True}
_INFORMATION = re.compile(r"\[[^]]*\] \[muster\] \[info\] ")
_PRINTED = re.compile(f"{_INFORMATION.pattern}print: ")


def _stop(process: subprocess.Popen[bytes], log_ended: threading.Event, owner: int) -> None:
    if os.getpid() != owner:  # A fork must leave its parent's worker alone.
        return
    try:
        process.send_signal(signal.SIGINT)  # It may have a trace to finish.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOPPING_SECONDS)
    finally:
        process.kill()
        process.wait()
    log_ended.wait(_STOPPING_SECONDS)  # Python may be about to exit, with the last printed lines still in the pipe.


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


class _Watcher(threading.Thread):
    """Starts a process, reads its log, and lives just as long as it does."""

    def __init__(self, command: Sequence[str]) -> None:
        super().__init__(name="muster worker log", daemon=True)
        self._command = command
        self.launched = threading.Event()
        self.process: subprocess.Popen[bytes] | None = None
        self.failure: Exception | None = None
        self.log: collections.deque[str] = collections.deque(maxlen=_LOG_LINES)
        self.listening = False
        self.ended = threading.Event()

    def run(self) -> None:
        try:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, umask=0o077, **_APART
            )
        except Exception as error:
            self.failure = error
            return
        finally:
            self.launched.set()
        assert self.process.stderr is not None
        with self.process.stderr as log:
            while line := log.readline(_MOST_LINE_BYTES):
                self._take(line.decode(errors="replace"))
        self.process.wait()
        self.ended.set()

    def _take(self, line: str) -> None:
        self.log.append(line.rstrip())
        # Warnings, and what graphs print, are the user's to see. A failure to start is raised instead.
        printed = _PRINTED.match(line)
        if printed:  # The log keeps each message on one line, which a printed matrix is not meant for.
            line = line[printed.end() :].replace(r"\x0a", "\n").replace(r"\x09", "\t")
        if self.listening and (printed or not _INFORMATION.match(line)):
            with contextlib.suppress(Exception):  # The worker would block if we stopped reading.
                sys.stderr.write(line)
                sys.stderr.flush()
        self.listening = self.listening or "listening on" in line


class Process:
    """A server that has started. It is stopped when this object goes, or when Python exits."""

    def __init__(self, command: Sequence[str]) -> None:
        """Waits until the log says that it listens. Raises `Error` if it cannot start."""
        self._watcher = watcher = _Watcher(command)
        watcher.start()
        watcher.launched.wait()
        if watcher.process is None:
            raise unavailable(f"the worker cannot start: {watcher.failure}")
        self._process = watcher.process
        self.pid = watcher.process.pid
        self.stop = weakref.finalize(self, _stop, watcher.process, watcher.ended, os.getpid())
        try:
            self._wait_until_listening()
        except BaseException:
            self._process.kill()
            self.stop()
            raise

    def wait(self, seconds: float | None) -> bool:
        """Whether it has ended within that time."""
        return self._watcher.ended.wait(seconds) or self._process.poll() is not None

    def obituary(self, when: str = "") -> Error:
        """Says how it ended, once it has."""
        status = self._process.wait()
        how = f"was killed by {_signal_name(-status)}" if status < 0 else f"exited with status {status}"
        hint = ", which may mean that memory ran out" if status == -signal.SIGKILL else ""
        return self._with_log(f"the worker {how}{when}{hint}")

    def _with_log(self, cause: str) -> Error:
        log = "".join(f"\n  {line}" for line in list(self._watcher.log))
        return unavailable(f"{cause}. Its last log lines:{log}" if log else f"{cause}. It logged nothing.")

    def _wait_until_listening(self) -> None:
        start = busy = time.monotonic()
        while not self._watcher.listening:
            if self.wait(0.005):
                self._watcher.ended.wait(1)  # For the rest of its log.
                raise self.obituary(" as it started")
            now = time.monotonic()
            busy = now if self._is_busy() else busy
            if now - busy > _STALLED_SECONDS or now - start > _STARTUP_SECONDS:
                raise self._with_log(f"the worker did not start to listen within {now - start:.0f} s")

    def _is_busy(self) -> bool:
        """Whether it waits for a CPU or the disk, as on a loaded machine."""
        try:
            return Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D")
        except OSError:
            return False


def start_worker(flags: Sequence[str]) -> Process:
    """Starts a `muster worker` that ends with this process, even if that is killed."""
    return Process([_program.path(), "worker", f"--parent={os.getpid()}", *flags])
