"""PyTorch code as a function of a computation."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch

from muster import _core
from muster._calls import with_one_parameter
from muster._errors import mistyped
from muster.torch import _lowering, _variants
from muster.torch._errors import TraceError, alternative
from muster.torch._recorder import Input, Varying, record
from muster.torch._trace import Trace

# Unknown sizes are traced with this value. They all get the same, so that code may combine them.
_EXAMPLE_SIZE = 23


def _tensors_in(argument: _core.Expr) -> Iterator[_core.Expr]:
    if argument.type.kind == "tuple":
        for element in argument:
            yield from _tensors_in(element)
    elif argument.type.kind == "tensor" and argument.shape is not None and argument.dtype != "str":
        yield argument
    else:
        raise mistyped(
            f"a PyTorch function takes numeric tensors of known rank, and tuples of them, not {argument.type}"
        )


def _as_python(of: _core.Type, tensors: Iterator[torch.Tensor]) -> Any:
    if of.kind != "tuple":
        return next(tensors)
    elements = [_as_python(element, tensors) for element in of.elements]
    return dict(zip(of.names, elements)) if elements and all(of.names) else tuple(elements)


def _flatten(result: Any, tensors: list[torch.Tensor]) -> Callable[[Iterator[Any]], _core.Expr]:
    """Adds the result's tensors to the list, and gives a function that puts their expressions in its structure."""
    if isinstance(result, (tuple, list, Mapping)):
        names = list(result) if isinstance(result, Mapping) else getattr(result, "_fields", None)
        parts = [_flatten(part, tensors) for part in (result.values() if isinstance(result, Mapping) else result)]
        return lambda given: _core.make_tuple([part(given) for part in parts], names)
    if not isinstance(result, (torch.Tensor, int, float, torch.SymInt, torch.SymFloat)):
        raise TraceError(f"the function must give tensors, or tuples or dicts of them, not {type(result).__name__}")
    tensors.append(result if isinstance(result, torch.Tensor) else torch.full((), result))
    return next


def _axes(tensors: Sequence[_core.Expr], example: int) -> list[Input]:
    inputs = []
    for index, tensor in enumerate(tensors):
        shape = [
            Varying(f"size_{index}_{axis}", example) if size is None else size
            for axis, size in enumerate(tensor.shape or ())
        ]
        inputs.append(Input(getattr(torch, tensor.dtype), shape))
    return inputs


def _variant(code: Callable[[list[torch.Tensor]], list[torch.Tensor]], inputs: Sequence[Input]) -> _variants.Variant:
    sizes = {size.name: size.example for each in inputs for size in each.shape if isinstance(size, Varying)}
    return _variants.Variant(record(code, inputs), sizes)


class function:
    """Makes PyTorch code a function for `federated_map` and the other operators, or to call on expressions.

    The code gets a tensor for each tensor, a dict for a tuple with names, and otherwise a tuple. It is traced when the
    computation is written, and PyTorch is not needed to run it. Tensors that it reads from around it become constants.
    """

    def __init__(self, code: Callable[..., Any]) -> None:
        functools.update_wrapper(self, code, updated=())
        self._code = code

    def __call__(self, *arguments: Any) -> Any:
        if not any(isinstance(argument, _core.Expr) for argument in arguments):
            return self._code(*arguments)
        return self._write(_core.make_tuple(arguments), lambda given: self._code(*given))

    def __muster_call__(self, argument: _core.Expr) -> _core.Expr:
        signature_of = self._code.forward if isinstance(self._code, torch.nn.Module) else self._code
        call = functools.wraps(signature_of)(lambda *args, **named: self._code(*args, **named))
        return self._write(argument, with_one_parameter(call, argument.type))

    def _write(self, argument: _core.Expr, call: Callable[[Any], Any]) -> _core.Expr:
        given = list(_tensors_in(argument))
        structures = []

        def flat(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            results: list[torch.Tensor] = []
            structures.append(_flatten(call(_as_python(argument.type, iter(tensors))), results))
            return results

        def compute(trace: Trace) -> _core.Expr:
            return structures[0](iter(_lowering.lower(trace, given)))

        with alternative("use muster.python_function, which runs any Python in this process"):
            general = _variant(flat, _axes(given, _EXAMPLE_SIZE))
            general.condition = general.guard
            variants = [general]
            if general.trace.symbols:
                # PyTorch treats a size of 1 apart, as in squeeze(). Code that needs more has no trace for it.
                with contextlib.suppress(TraceError):
                    variants.insert(0, _variant(flat, _axes(given, 1)))
            refusal = f"the PyTorch function was traced for other sizes of tensors; it needs {general.guard}"
            return _variants.choose(
                variants, _axes(given, 1), given, compute, None if general.guard is sympy.true else refusal
            )
