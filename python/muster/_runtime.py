from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

from muster import _types, _values, _wire
from muster._computation import Computation
from muster._connection import Options, prepare
from muster._errors import invalid
from muster._sessions import Call

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _sample() -> _wire.Rope:
    """A list of one bool, which shows the worker the forms of tensor and sequence that we read."""
    encoded = b"".join(_wire.nested(4, _wire.number(1, 10)))
    wanted = _types.SequenceType(_types.read(_wire.Message(encoded)), encoded)
    return _values.Encoder().encode([True], wanted, "the sample")


def _pack(parameter: _types.Type, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Makes one value of a call's arguments."""
    if len(arguments) == 1 and not named:
        return arguments[0]
    if not isinstance(parameter, _types.TupleType):
        raise invalid(f"expected one unnamed argument of type {parameter}, but got {len(arguments) + len(named)}")
    rest = parameter.names[len(arguments) :]
    if len(arguments) > len(parameter.names) or sorted(rest) != sorted(named):
        raise invalid(f"expected the arguments {parameter}, but got {len(arguments)} unnamed and {list(named)}")
    return (*arguments, *(named[name] for name in rest))


class Runtime:
    """Invokes computations on NumPy values, with neither TensorFlow nor TensorFlow Federated. Safe on any thread."""

    def __init__(self, *, default_num_clients: int = 0, **options: Unpack[Options]) -> None:
        """Starts a private worker, or connects to one. `default_num_clients` is for arguments that do not say."""
        self._default_num_clients = default_num_clients
        self._connection = prepare(options, _sample())
        self._connection.start()

    def invoke(self, computation: Computation, /, *arguments: Any, **named: Any) -> Any:
        """Takes the whole argument, or a tuple's elements by position or name. Raises `Error`; Ctrl-C cancels it."""
        signature = computation.type_signature
        encoder = _values.Encoder()
        argument = None
        if signature.parameter is not None:
            argument = encoder.encode(_pack(signature.parameter, arguments, named), signature.parameter, "arg")
        elif arguments or named:
            raise invalid(f"a computation of type {signature} takes no argument")
        clients = self._default_num_clients if encoder.clients is None else encoder.clients
        response = self._connection.evaluate(Call(computation, argument), clients)
        return _values.decode(_wire.Message(response).message(1), signature.result)

    def close(self) -> None:
        """Stops the private worker. That also happens when the runtime is collected, or Python ends."""
        self._connection.close()

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@functools.cache
def default_runtime() -> Runtime:
    return Runtime()


os.register_at_fork(after_in_child=default_runtime.cache_clear)
