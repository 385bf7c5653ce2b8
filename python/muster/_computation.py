from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from muster import _files, _types, _wire
from muster._errors import Error, invalid


class Computation:
    """A typed function that a worker can run. `muster.load` reads one from a file."""

    def __init__(self, serialized: bytes) -> None:
        """Takes a Computation message, Muster's or TensorFlow Federated's."""
        try:
            signature = _types.read(_wire.Message(serialized).message(1))
        except Error as error:
            raise invalid(f"this is not a computation: {error.details()}") from None
        if not isinstance(signature, _types.FunctionType):
            raise invalid(f"the computation has the type {signature}, and is not a function")
        self.serialized = serialized
        self.type_signature = signature

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """As `Runtime.invoke`, on a private worker that starts with the first such call, and reads no files."""
        from muster._runtime import default_runtime

        return default_runtime().invoke(self, *arguments, **named)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `muster.load`, `muster run` or C++'s `LoadComputation`, whole or not at all.

        Raises `Error` for a name with another format's extension, such as ".npz".
        """
        _files.write_computation(Path(path), self.serialized)

    def __repr__(self) -> str:
        return f"<muster.Computation {self.type_signature}>"


def load(path: str | os.PathLike[str]) -> Computation:
    """Reads a saved computation. Raises OSError if the file cannot be read, and `Error` if its content is wrong."""
    try:
        return Computation(_files.read_computation(Path(path)))
    except Error as error:
        raise Error(error.code(), f"{error.details()} [file {os.fspath(path)!r}]") from None
