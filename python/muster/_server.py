"""A function server inside a Python program."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from muster import _core
from muster._errors import invalid
from muster._options import Tls


class Stats(NamedTuple):
    waiting_calls: int
    """Those whose batches are still filling."""
    running_calls: int
    finished_runs: int
    """Of a batch, or of a call on its own."""


def _is_torch_module(function: object) -> bool:
    return "torch" in sys.modules and isinstance(function, sys.modules["torch"].nn.Module)


def _on_torch_tensors(module: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    def convert(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(convert(element) for element in value)
        if isinstance(value, dict):
            return {name: convert(element) for name, element in value.items()}
        # Strings have no tensor, and stay as they came.
        return value if isinstance(value, bytes) or hasattr(value, "dtype") else torch.from_dlpack(value)

    def run(*arguments: Any) -> Any:
        with torch.no_grad():
            return module(*convert(arguments))

    return run


class Server:
    """Serves functions to other processes, and gathers their calls into batches. Safe on any thread.

    It shuts down when it is deleted, at the end of a `with` block, and when Python exits.
    """

    def __init__(
        self, addresses: Iterable[str] | str, *, tls: Tls | None = None, insecure: bool = False, device: str = "cpu"
    ) -> None:
        """Each address is HOST:PORT or unix:PATH. One that other machines can reach needs `tls`, or `insecure`.

        `device` is the GPU for the computations that it serves, as for a `Runtime`.
        """
        listed = [addresses] if isinstance(addresses, str) else list(addresses)
        self._server = _core.Server(listed, tls, insecure, str(device))
        self._functions: list[Callable[..., Any]] = []
        weakref.finalize(self, self._server.shutdown)

    def bind(
        self,
        function: Callable[..., Any],
        signature: str | None = None,
        *,
        name: str | None = None,
        batched: bool | None = None,
        batch_size: int | None = None,
        max_wait: float | None = None,
        max_pending_calls: int = 4096,
        max_pending_bytes: int = 1 << 30,
    ) -> None:
        """Serves a function under its own name, or under `name`. The server must not be running.

        The function gets a NumPy array for each tensor in `signature`, such as "(float32[32,4]) -> int64[32]", and a
        `torch.nn.Module` gets PyTorch's tensors. It runs on the server's threads, perhaps on several at once, and
        what it raises reaches its callers as an `Error`. A `Computation` needs no signature, and runs without the GIL.

        With `batched`, the leading size is that of a batch. A call of one row, or of a slice of rows, waits until its
        batch is full, or for at most `max_wait` seconds. `batch_size` is for a signature whose leading size is `?`.
        Calls beyond `max_pending_calls` or `max_pending_bytes` fail with RESOURCE_EXHAUSTED.
        """
        if not callable(function):
            raise TypeError(f"expected a function to serve, but got {type(function).__name__}")
        if name is None:
            name = getattr(function, "__name__", "<lambda>")
            if name == "<lambda>":
                raise invalid("the function has no name of its own, so it needs `name`")
        if max_wait is not None and not max_wait >= 0:
            raise invalid(f"`max_wait` is {max_wait}, and must be 0 or more")
        if min(max_pending_calls, max_pending_bytes) < 0:
            raise invalid("`max_pending_calls` and `max_pending_bytes` must be 0 or more")
        options = _core.BindOptions(batched, batch_size, max_wait, max_pending_calls, max_pending_bytes)
        if signature is not None:
            self._bind_callable(name, signature, function, options)
        elif isinstance(function, _core.Computation):
            self._server.bind_computation(name, function, options)
        else:
            raise invalid(f"{name!r} needs a signature, such as '(float32[32,4]) -> int64[32]'")

    def _bind_callable(
        self, name: str, signature: str, function: Callable[..., Any], options: _core.BindOptions
    ) -> None:
        is_module = _is_torch_module(function)
        target = _on_torch_tensors(function) if is_module else function

        def run(*arguments: Any) -> Any:
            return target(*arguments)

        # The garbage collector cannot see a reference that C++ holds. With a strong one, a learner that owns this
        # server and binds its own method would never be freed.
        self._server.bind_callable(name, signature, weakref.proxy(run), is_module, options)
        self._functions.append(run)

    def start(self) -> None:
        """Listens on all the addresses, or raises `Error` and listens on none."""
        self._server.start()

    def shutdown(self) -> None:
        """Fails every call with "server closed", and stops listening. The server may then be started again.

        It does not wait for a function that is running. That runs to its end, and its result is dropped.
        """
        self._server.shutdown()

    @property
    def addresses(self) -> list[str]:
        """Where clients reach it, with the ports that it took when it first started."""
        return self._server.addresses()

    def stats(self) -> Stats:
        return Stats(*self._server.stats())

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
