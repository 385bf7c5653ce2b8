"""A client of a function server."""

from __future__ import annotations

import concurrent.futures
from typing import Any

import grpc

from muster import _core
from muster._errors import Error
from muster._options import Tls


class Function:
    """One of a server's functions. If it is batched, a call that leaves out the leading dimension joins a batch."""

    def __init__(self, client: _core.Client, listed: _core.FunctionInfo) -> None:
        self._client = client
        self._listed = listed
        self.name = listed.name
        self.parameters = listed.parameters
        self.result = listed.result
        self.batch_size = listed.batch_size or None

    def __call__(self, *arguments: Any, timeout: float | None = None) -> Any:
        """Waits for the result, for at most `timeout` seconds. Raises `Error`; Ctrl-C cancels the call."""
        return self._client.call(self._listed, arguments, timeout)

    def future(self, *arguments: Any, timeout: float | None = None) -> concurrent.futures.Future[Any]:
        """Does not wait for the result. Cancelling the future cancels the call."""
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()

        # It refers to this function, and so keeps the connection open until the answer has come.
        def settle(result: Any, error: BaseException | None, _: Function = self) -> None:
            if not future.set_running_or_notify_cancel():
                return
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)

        call = self._client.start(self._listed, arguments, timeout, settle)
        future.add_done_callback(lambda done: call.cancel() if done.cancelled() else None)
        return future

    def __repr__(self) -> str:
        return f"<muster.Function {self.name}({self.parameters} -> {self.result or ''})>"


class _UnknownFunction(Error, AttributeError):
    """So that `hasattr` works on a client."""


class Client:
    """Calls a function server: `client.name(x)`, or `client["name"](x)` for any name. Safe on any thread."""

    def __init__(self, address: str, *, tls: Tls | None = None) -> None:
        """Connects to HOST:PORT or unix:PATH, and learns the functions. Raises `Error` if it cannot."""
        try:
            self._client = _core.Client(address, tls)
        except Error as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise Error(error.code(), f"{address} is not a function server: {error.details()}") from None
            raise
        self.functions = {listed.name: Function(self._client, listed) for listed in self._client.functions()}

    def __getitem__(self, name: str) -> Function:
        if name not in self.functions:
            details = f"the server has no function {name!r}; it has {list(self.functions)}"
            raise _UnknownFunction(grpc.StatusCode.NOT_FOUND, details)
        return self.functions[name]

    def __getattr__(self, name: str) -> Function:
        if "functions" not in vars(self):
            raise AttributeError(name)
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.functions]

    def close(self) -> None:
        """Cancels the calls in progress."""
        self._client.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
