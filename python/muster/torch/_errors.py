"""Refusals, and the line of the user's code that they point at."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

import sympy
import torch

_LIBRARIES = tuple(
    os.path.dirname(file) + os.sep for file in (torch.__file__, sympy.__file__, os.path.dirname(__file__))
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep

_EAGER_REMEDY = "pass eager=True, so that PyTorch itself runs the clients' steps in this process"


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.number}\n    {linecache.getline(self.file, self.number).strip()}'

    def quoted(self) -> str:
        """For a graph, whose checkpoints must still open when the file has moved or gained lines."""
        return f"{os.path.basename(self.file)}: {linecache.getline(self.file, self.number).strip()}"


class TraceError(RuntimeError):
    """PyTorch code that Muster cannot run as PyTorch would. Its text has the line, the cause and a remedy."""

    def __init__(self, cause: str, remedy: str | None = None, line: Line | None = None) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.line = cause, remedy, line
        self.alternative = _EAGER_REMEDY

    def __str__(self) -> str:
        place = f"\n  {self.line}" if self.line else ""
        remedy = ", or ".join(filter(None, (self.remedy, self.alternative)))
        return f"{self.cause}{place}\n{remedy[0].upper()}{remedy[1:]}."


@contextlib.contextmanager
def alternative(remedy: str) -> Iterator[None]:
    """Names the way to run untraceable code, where that is not the option `eager`."""
    try:
        yield
    except TraceError as error:
        error.alternative = remedy
        raise


@functools.lru_cache(maxsize=1024)
def is_users(file: str) -> bool:
    """Whether a file holds a model or a loss. One from a library of models counts."""
    if file.startswith(_LIBRARIES) or file.startswith("<frozen"):
        return False
    return not file.startswith(_STANDARD_LIBRARY) or "site-packages" in file


def _first_users(frames: Iterable[tuple[FrameType, int]]) -> Line | None:
    for frame, number in frames:
        if is_users(frame.f_code.co_filename):
            return Line(frame.f_code.co_filename, number)
    return None


def current_line() -> Line | None:
    return _first_users(traceback.walk_stack(sys._getframe(1)))


def line_of(error: BaseException) -> Line | None:
    return _first_users(reversed(list(traceback.walk_tb(error.__traceback__))))


def line_of_definition(function: object) -> Line | None:
    code = getattr(function, "__code__", None)
    return Line(code.co_filename, code.co_firstlineno) if code else None
