from __future__ import annotations

import grpc


class Error(grpc.RpcError):  # type: ignore[misc]
    """Any failure of a worker, a server or a computation. Its text starts with the cause."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(code, details)
        self._code = code
        self._details = details

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return self._details

    def __str__(self) -> str:
        return f"{self._details} ({self._code.name})"


Error.__module__ = "muster"  # As a traceback shows it.


def invalid(details: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, details)


def unavailable(details: str) -> Error:
    return Error(grpc.StatusCode.UNAVAILABLE, details)
