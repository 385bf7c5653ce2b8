"""Computations written in Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, overload

from muster import _calls, _core
from muster._core import Computation, Expr, Type


def _build(parameter: Type | str | None, function: Any) -> Computation:
    built = _core.build(parameter, function)
    functools.update_wrapper(built, function, updated=())
    return built


@overload
def computation(*types: Type | str) -> Callable[[Any], Computation]: ...
@overload
def computation(function: Callable[..., Any], /, *types: Type | str) -> Computation: ...
def computation(*arguments: Any) -> Any:
    """Makes a computation of a function, which is called at once with expressions in place of values.

    As a decorator, it takes the parameter's type, or one type for each of the function's parameters, or none:

        @muster.computation("{float32}@CLIENTS")
        def mean_square(values):
            return muster.federated_mean(muster.federated_map(lambda x: x * x, values))

    `muster.computation(function, type)` does the same. A mistake raises `TypeMismatch`, which names its line.
    """
    has_function = bool(arguments) and (callable(arguments[0]) or hasattr(arguments[0], "__muster_call__"))
    types = arguments[1:] if has_function else arguments
    parameter = Type.tuple(types) if len(types) > 1 else Type.parse(types[0]) if types else None
    return _build(parameter, arguments[0]) if has_function else functools.partial(_build, parameter)


class PythonFunction:
    """What `python_function` gives. Call it on expressions, or hand it to an operator such as `federated_map`."""

    def __init__(self, function: Callable[..., Any], result_type: Type | str) -> None:
        self._function = function
        self._result_type = Type.parse(result_type)
        functools.update_wrapper(self, function, updated=())

    def __muster_call__(self, argument: Expr) -> Expr:
        return _core.python_call(_calls.with_one_parameter(self._function, argument.type), argument, self._result_type)

    def __call__(self, *arguments: Any) -> Expr:
        function = self._function
        return _core.python_call(lambda values: function(*values), _core.make_tuple(arguments), self._result_type)


def python_function(function: Callable[..., Any], result_type: Type | str) -> PythonFunction:
    """A step of a computation that runs any Python, on NumPy values, each time that the computation reaches it.

    The function gets its own copies of the arguments, and its result must fit `result_type`. It runs on Muster's
    threads, perhaps for several clients at once, and what it raises reaches the computation's caller. A computation
    that holds such a step runs only in this process: it cannot be saved, or sent to a worker.
    """
    return PythonFunction(function, result_type)
