from __future__ import annotations

from typing import TYPE_CHECKING, Any

from muster import _backends, _calls, _core
from muster._core import Computation

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from muster._options import Options


class Runtime:
    """Invokes computations on arrays, in this process or on workers. Safe on any thread."""

    def __init__(self, *, default_num_clients: int = 0, **options: Unpack[Options]) -> None:
        """`default_num_clients` is for arguments that do not say. `Options` describes the others.

        Raises `Error` if the worker at `address` cannot be reached, or if a private one cannot start.
        """
        self._default_num_clients = default_num_clients
        self._backend = _backends.choose(options)
        self._backend.run(_core.Runtime.connect)

    def invoke(self, computation: Computation, /, *arguments: Any, **named: Any) -> Any:
        """Takes the whole argument, or a tuple's elements by position or name. Raises `Error`; Ctrl-C cancels it."""
        arguments, named = _calls.by_position(computation, arguments, named)
        return self._backend.run(lambda native: native.call(computation, arguments, named, self._default_num_clients))

    def _invoke_dlpack(self, computation: Computation, /, *arguments: Any) -> Any:
        """As `invoke`, but each tensor of the result is an object for `torch.from_dlpack`, at rank 0 too."""
        clients = self._default_num_clients
        return self._backend.run(lambda native: native.call(computation, arguments, {}, clients, dlpack=True))

    def _native(self) -> _core.Runtime:
        """For the native module's `RuntimeOf`."""
        return self._backend.connection()

    def close(self) -> None:
        """Cancels the calls in progress, and ends any private worker, as collecting the runtime or exiting does."""
        self._backend.close()

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
