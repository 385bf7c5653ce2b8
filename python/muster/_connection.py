"""The worker that runs a runtime's or a context's computations."""

from __future__ import annotations

import itertools
import operator
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TypedDict

import grpc

from muster import _process
from muster._channel import Tls
from muster._errors import Error, invalid
from muster._sessions import Cancellation, Expression, Sessions
from muster._wire import Rope

_MOST_FOLDER_BYTES = 70  # A socket's path has at most 107.
_DYING_SECONDS = 2  # Between a worker's socket closing and its end.


class Options(TypedDict, total=False):
    """Where computations run. With none of these, on a private local worker."""

    workers: Iterable[str] | str | None
    """Run the clients on this pool, each HOST:PORT or unix:PATH. The private worker coordinates it."""
    address: str | None
    """Run everything on this worker, and start none. Only `tls` goes with it."""
    tls: Tls | None
    """For `workers` or `address`."""
    seed: int | None
    """Makes the worker's random draws repeat from run to run."""
    threads: int | None
    """Compute threads; by default one for each usable core."""
    data_root: str | os.PathLike[str] | None
    """The folder under which computations may read files; without it they read none.

    In a context of `muster.tff`, whose computations are the program's own, they read by default what this user can.
    """
    flags: Sequence[str]
    """Further flags for `muster worker`, such as "--patience=60"."""


def _worker_flags(options: Options) -> list[str]:
    named: dict[str, object] = {"data-root": options.get("data_root") or None, "threads": options.get("threads")}
    workers, tls = options.get("workers"), options.get("tls")
    if workers is not None:
        named["workers"] = workers if isinstance(workers, str) else ",".join(workers)
        if not named["workers"]:
            raise invalid("`workers` is empty")
    if tls is not None:
        if workers is None:
            raise invalid("`tls` needs `workers` or `address`")
        named |= {"tls-ca": tls.ca, "pool-tls-cert": tls.certificate, "pool-tls-key": tls.key}
    return [*(f"--{name}={value}" for name, value in named.items() if value is not None), *options.get("flags", ())]


def _release(sessions: Sessions, worker: _process.Process | None, folder: str | None, owner: int) -> None:
    if os.getpid() != owner:
        return
    sessions.close(end_sessions=worker is None)
    if worker is not None:
        worker.stop()
    if folder is not None:
        shutil.rmtree(folder, ignore_errors=True)


class Link:
    """Sessions on one worker, which is ours unless it has an address of its own. All ends when this object goes."""

    def __init__(self, sessions: Sessions, worker: _process.Process | None = None, folder: str | None = None) -> None:
        self.sessions = sessions
        self.worker = worker
        self.release = weakref.finalize(self, _release, sessions, worker, folder, os.getpid())


def start_private(start: Callable[[str], _process.Process], sample: Rope) -> Link:
    """`start` takes the path of the Unix socket to listen on."""
    base = tempfile.gettempdir()
    plain = len(os.fsencode(base)) <= _MOST_FOLDER_BYTES and base.isascii() and not set(base) & set("%?#,")
    folder = tempfile.mkdtemp(prefix="muster-", dir=base if plain else "/tmp")  # Only this user can enter it.
    socket = f"{folder}/socket"
    try:
        worker = start(socket)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return Link(Sessions(f"unix:{socket}", None, sample), worker, folder)


def _start_worker(flags: list[str], sample: Rope) -> Link:
    return start_private(lambda socket: _process.start_worker([f"--listen=unix:{socket}", *flags]), sample)


class Connection:
    """Safe on any thread. The call that finds a private worker dead raises, and the next starts another."""

    def __init__(self, connect: Callable[[], Link]) -> None:
        """Starts nothing yet."""
        self._connect = connect
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._closed = False

    def start(self) -> None:
        """Raises `Error` if the worker cannot start, or cannot be reached."""
        link = self._current()
        if link.worker is None:
            link.sessions.session(0)

    def evaluate(self, expression: Expression, clients: int, cancellation: Cancellation | None = None) -> bytes:
        """As `Sessions.evaluate`."""
        link = self._current()
        try:
            return self._attempt(link, expression, clients, cancellation)
        except Error as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE or link.worker is None or link is not self._link:
                raise
        # Our worker lives, but has dropped the connection, as it does if Python is suspended for long.
        return self._attempt(link, expression, clients, cancellation)

    def close(self) -> None:
        with self._lock:
            link, self._link, self._closed = self._link, None, True
        if link is not None:
            link.release()

    def _attempt(self, link: Link, expression: Expression, clients: int, cancellation: Cancellation | None) -> bytes:
        try:
            return link.sessions.evaluate(expression, clients, cancellation)
        except Error as error:
            lost = error.code() == grpc.StatusCode.UNAVAILABLE
            if not lost or self._closed or link.worker is None or not link.worker.wait(_DYING_SECONDS):
                raise
        with self._lock:
            if self._link is link:
                self._link = None
        raise link.worker.obituary()

    def _current(self) -> Link:
        with self._lock:
            if self._closed:
                raise RuntimeError("the connection to Muster is closed")
            if self._link is None:
                self._link = self._connect()
            return self._link


def prepare(options: Options, sample: Rope) -> Connection:
    """Checks the options, and starts nothing yet. `sample` is as `Sessions` takes it."""
    address, seed = options.get("address"), options.get("seed")
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"{name!r} is not an option; there are {', '.join(Options.__annotations__)}")
        if address is not None and name not in ("address", "tls") and value not in (None, (), []):
            raise invalid(f"`{name}` is for a private worker, and does not go with `address`")
    if address is not None:
        return Connection(lambda: Link(Sessions(address, options.get("tls"), sample)))
    flags = _worker_flags(options)
    if seed is None:
        return Connection(lambda: _start_worker(flags, sample))
    if not 0 <= operator.index(seed) < 2**64:
        raise invalid(f"the seed {seed} is not from 0 to 2**64 - 1")
    # A worker counts its calls from zero, so with the same seed its replacement would draw the same noise again.
    seeds = itertools.count(int(seed), 0x9E3779B97F4A7C15)
    return Connection(lambda: _start_worker([*flags, f"--seed={next(seeds) % 2**64}"], sample))
