"""A client of muster.v1.FunctionService."""

from __future__ import annotations

import concurrent.futures
from typing import Any

import grpc

from muster import _types, _values, _wire
from muster._channel import Channel, Tls
from muster._errors import Error, invalid
from muster._wire import Message, Rope

_SERVICE = "muster.v1.FunctionService"


class Function:
    """One of a server's functions. If it is batched, a call that leaves out the leading dimension joins a batch."""

    def __init__(self, channel: Channel, signature: Message) -> None:
        self._channel = channel
        self.name = signature.text(1)
        self.parameters = _types.read_tuple(signature.messages(2))
        self.result = _types.read(signature.message(3)) if 3 in signature else None
        self.batch_size = signature.number(4) or None

    def __call__(self, *arguments: Any, timeout: float | None = None) -> Any:
        """Waits for the result, for at most `timeout` seconds. Raises `Error`; Ctrl-C cancels the call."""
        return self._decode(self._channel.call("Call", self._encode(arguments), timeout))

    def future(self, *arguments: Any, timeout: float | None = None) -> concurrent.futures.Future[Any]:
        """Does not wait for the result. Cancelling the future cancels the call."""
        call = self._channel.start("Call", self._encode(arguments), timeout)
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def settle(_: object) -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                future.set_result(self._decode(self._channel.finish(call)))
            except Exception as error:
                future.set_exception(error)

        future.add_done_callback(lambda _: future.cancelled() and call.cancel())
        call.add_done_callback(settle)
        return future

    def _encode(self, arguments: tuple[Any, ...]) -> Rope:
        wanted = self.parameters.elements
        if len(arguments) != len(wanted):
            raise invalid(f"{self.name} expects {len(wanted)} arguments, {self.parameters}, but got {len(arguments)}")
        encoder = _values.Encoder(check_shapes=False)  # The server knows which shapes may join a batch.
        request = _wire.text(2, self.name)
        for index, argument in enumerate(arguments):
            request += _wire.nested(3, encoder.encode(argument, wanted[index], f"arg[{index}]"))
        return request

    def _decode(self, response: bytes) -> Any:
        return None if self.result is None else _values.decode(Message(response).message(2), self.result)

    def __repr__(self) -> str:
        return f"<muster.Function {self.name}({self.parameters} -> {self.result or ''})>"


class _UnknownFunction(Error, AttributeError):
    """So that `hasattr` works on a client."""


class Client:
    """Calls a function server: `client.name(x)`, or `client["name"](x)` for any name. Safe on any thread."""

    def __init__(self, address: str, *, tls: Tls | None = None) -> None:
        """Connects to HOST:PORT or unix:PATH, and learns the functions. Raises `Error` if it cannot."""
        self._channel = Channel(address, _SERVICE, tls)
        try:
            listed = Message(self._channel.call("ListFunctions", [])).messages(1)
        except Error as error:
            self.close()
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise Error(error.code(), f"{address} is not a function server: {error.details()}") from None
            raise
        self.functions = {function.name: function for function in (Function(self._channel, one) for one in listed)}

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
        self._channel.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
