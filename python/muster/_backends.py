"""What runs the computations of a runtime or a context: this process, the worker at an address, or a private one."""

from __future__ import annotations

import itertools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import grpc

from muster import _core, _process
from muster._errors import Error
from muster._options import Options, Tls, checked, worker_list

_MOST_FOLDER_BYTES = 70  # A socket's path has at most 107.
_DYING_SECONDS = 2  # Between a worker's socket closing and its end.



class _Closable(Protocol):
    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=_Closable)
Result = TypeVar("Result")


class InProcess:
    """Computes here, and coordinates the pool if the options name one."""

    def __init__(self, options: Options) -> None:
        data_root = options.get("data_root")
        self._native = _core.Runtime(
            workers=worker_list(options),
            tls=options.get("tls"),
            seed=options.get("seed"),
            threads=options.get("threads") or 0,
            data_root=os.path.abspath(data_root) if data_root else None,  # The program may change its working folder.
            patience=options.get("patience"),
            device=options.get("device") or "cpu",
            device_memory=options.get("device_memory") or 0,
            precision=options.get("precision") or "float32",
            allow_cpu=bool(options.get("allow_cpu")),
        )

    def connection(self) -> _core.Runtime:
        return self._native

    def run(self, call: Callable[[_core.Runtime], Result]) -> Result:
        return call(self._native)

    def close(self) -> None:
        self._native.close()


class RemoteWorker:
    """Connects with the first call. It speaks Muster's protocol if the worker does, and otherwise TFF's."""

    def __init__(self, address: str, tls: Tls | None) -> None:
        self._own, self._tff = (_core.Runtime(address=address, tls=tls, tff=tff) for tff in (False, True))
        self._chosen: _core.Runtime | None = None

    def connection(self) -> _core.Runtime:
        if self._chosen is None:
            try:
                self._own.connect()
                self._chosen = self._own
            except Error as error:
                if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                    raise
                self._chosen = self._tff
        return self._chosen

    def run(self, call: Callable[[_core.Runtime], Result]) -> Result:
        return call(self.connection())

    def close(self) -> None:
        self._own.close()
        self._tff.close()


def _release(connection: _Closable, process: _process.Process, folder: str, owner: int) -> None:
    if os.getpid() == owner:
        connection.close()
        process.stop()
        shutil.rmtree(folder, ignore_errors=True)


class _Child(Generic[Connection]):
    """A worker process on a Unix socket that only this user can reach. It ends when this object goes."""

    def __init__(self, start: Callable[[str], _process.Process], connect: Callable[[str], Connection]) -> None:
        base = tempfile.gettempdir()
        plain = len(os.fsencode(base)) <= _MOST_FOLDER_BYTES and base.isascii() and not set(base) & set("%?#,")
        folder = tempfile.mkdtemp(prefix="muster-", dir=base if plain else "/tmp")
        try:
            self.process = start(f"{folder}/socket")
            self.connection = connect(f"unix:{folder}/socket")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self.release = weakref.finalize(self, _release, self.connection, self.process, folder, os.getpid())


class PrivateWorker(Generic[Connection]):
    """Starts with the first call. The call that finds it dead raises, and the next starts another."""

    def __init__(self, start: Callable[[str], _process.Process], connect: Callable[[str], Connection]) -> None:
        """`start` takes the path of the socket to listen on, and `connect` its address."""
        self._start = start
        self._connect = connect
        self._lock = threading.Lock()
        self._child: _Child[Connection] | None = None
        self._closed = False

    def connection(self) -> Connection:
        return self._current().connection

    def run(self, call: Callable[[Connection], Result]) -> Result:
        child = self._current()
        try:
            return self._attempt(child, call)
        except Error as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE or child is not self._child:
                raise
        # The worker lives, but has dropped the connection, as it does if Python is suspended for long.
        return self._attempt(child, call)

    def close(self) -> None:
        with self._lock:
            child, self._child, self._closed = self._child, None, True
        if child is not None:
            child.release()

    def _attempt(self, child: _Child[Connection], call: Callable[[Connection], Result]) -> Result:
        try:
            return call(child.connection)
        except Error as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE or self._closed or not child.process.wait(_DYING_SECONDS):
                raise
        with self._lock:
            if self._child is child:
                self._child = None
        raise child.process.obituary()

    def _current(self) -> _Child[Connection]:
        with self._lock:
            if self._closed:
                raise RuntimeError("the runtime is closed")
            if self._child is None:
                self._child = _Child(self._start, self._connect)
            return self._child


def _muster_worker(options: Options) -> PrivateWorker[_core.Runtime]:
    named: dict[str, object] = {
        "data-root": options.get("data_root") or None,
        "threads": options.get("threads") or None,
        "workers": ",".join(worker_list(options)) or None,
        "patience": options.get("patience"),
        "device": options.get("device") or None,
        "device-memory": options.get("device_memory"),
        "precision": options.get("precision"),
        "allow-cpu": "true" if options.get("allow_cpu") else None,
    }
    tls, seed = options.get("tls"), options.get("seed")
    if tls is not None:
        named |= {"tls-ca": tls.ca, "pool-tls-cert": tls.certificate, "pool-tls-key": tls.key}
    flags = [*(f"--{name}={value}" for name, value in named.items() if value is not None), *options.get("flags", ())]
    # A worker counts its calls from zero, so with the same seed its replacement would draw the same noise again.
    seeds = itertools.count(int(seed or 0), 0x9E3779B97F4A7C15)

    def start(socket: str) -> _process.Process:
        seeded = [] if seed is None else [f"--seed={next(seeds) % 2**64}"]
        return _process.start_worker([f"--listen=unix:{socket}", *flags, *seeded])

    return PrivateWorker(start, lambda address: _core.Runtime(address=address))


def choose(options: Options) -> InProcess | RemoteWorker | PrivateWorker[_core.Runtime]:
    """Checks the options. It starts no process, and connects to none. What it gives is safe on any thread."""
    options = checked(options)
    address = options.get("address")
    if address is not None:
        return RemoteWorker(address, options.get("tls"))
    return _muster_worker(options) if options.get("flags") else InProcess(options)
