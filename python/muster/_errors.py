"""The exceptions that stand for Muster's statuses."""

from __future__ import annotations

import os
import sys
from types import FrameType

import grpc

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_PACKAGE = os.path.dirname(__file__) + os.sep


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


class TypeMismatch(Error, TypeError):
    """A mistake in the body of a computation, found as it is written. Its text ends with the file and the line."""


Error.__module__ = TypeMismatch.__module__ = "muster"  # As a traceback shows them.


def from_status(code: int, details: str) -> Error:
    return Error(_CODES.get(code, grpc.StatusCode.UNKNOWN), details)


def type_error(code: int, details: str) -> TypeMismatch:
    """Names the line of the innermost caller outside this package."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    place = "" if frame is None else f" [{frame.f_code.co_filename}, line {frame.f_lineno}]"
    return TypeMismatch(_CODES[code], details + place)


def mistyped(details: str) -> TypeMismatch:
    return type_error(grpc.StatusCode.INVALID_ARGUMENT.value[0], details)


def invalid(details: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, details)


def unavailable(details: str) -> Error:
    return Error(grpc.StatusCode.UNAVAILABLE, details)
