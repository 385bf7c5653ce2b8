"""The Python numbers that a loss or a `forward` reads from around it, which a trace takes for constants."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from muster.torch._errors import is_users

# Only so many entries of a list are looked at.
_MAX_ENTRIES = 16


class Variable(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], None]


def entry(name: str, container: Any, key: Any) -> Variable:
    def read() -> Any:
        with contextlib.suppress(LookupError):
            return container[key]

    return Variable(name, read, functools.partial(operator.setitem, container, key))


def _cell(name: str, cell: Any) -> Variable:
    def read() -> Any:
        with contextlib.suppress(ValueError):  # It has no value yet.
            return cell.cell_contents

    return Variable(name, read, functools.partial(setattr, cell, "cell_contents"))


@functools.lru_cache(maxsize=1024)
def _mentions(code: CodeType) -> tuple[list[str], list[str]]:
    """The globals that the code reads, and the words that it may use as attributes or keys."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    words = [*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))]
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        names, words = names + _mentions(inner)[0], words + _mentions(inner)[1]
    return names, words


def _inside(name: str, value: Any, words: Iterable[str]) -> Iterator[Variable]:
    if isinstance(value, list):
        yield from (entry(f"{name}[{index}]", value, index) for index in range(min(len(value), _MAX_ENTRIES)))
        return
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if isinstance(fields, dict):
        yield from (entry(f"{name}.{word}", fields, word) for word in words if word in fields and word != "training")


def variables_of(functions: Iterable[Any]) -> list[Variable]:
    """Those in closures and globals, in the objects that these hold, and in the functions that they name."""
    found: list[Variable] = []
    pending, seen = list(functions), set()
    while pending:
        given: Any = pending.pop()
        if isinstance(given, functools.partial):
            pending.append(given.func)
            continue
        method = given if inspect.isroutine(given) else getattr(given, "forward", given.__call__)
        function, owner = getattr(method, "__func__", method), getattr(method, "__self__", None)
        if not inspect.isfunction(function) or function in seen or not is_users(function.__code__.co_filename):
            continue
        seen.add(function)
        pending += filter(inspect.isfunction, getattr(owner, "__dict__", {}).values())
        names, words = _mentions(function.__code__)
        outer = [entry(name, function.__globals__, name) for name in names]
        outer += map(_cell, function.__code__.co_freevars, function.__closure__ or ())
        found += [*outer, *_inside(type(owner).__name__, owner, words)]
        for variable in outer:
            value = variable.read()
            found += _inside(variable.name, value, words)
            pending += [value] if callable(value) and not isinstance(value, type) else []
    return [variable for variable in found if isinstance(variable.read(), (int, float))]
