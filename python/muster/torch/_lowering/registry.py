"""The three ways to support a part of PyTorch: a rule, a decomposition and a replacement."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import sympy
import torch
from torch._decomp import decomposition_table

from muster.torch._lowering.array import Array, Unsupported, as_array
from muster.torch._lowering.dtypes import wide

Function = TypeVar("Function", bound=Callable[..., Any])

# The first two are by an op's overload, as aten.sum.default, or by all of its overloads, as aten.sum.
RULES: dict[Any, Callable[..., Any]] = {}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
REPLACEMENTS: dict[Any, Callable[..., Any]] = {}

# These say where and how a result is stored. The result's Ref has its dtype, and the others change no element.
_STORAGE_ARGUMENTS = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"})

# PyTorch writes some ops in terms of its `prims`, and those in terms of the same ops. This bound ends such a cycle.
_MOST_RECURSIONS = 4
_decomposing: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("decomposing", default=())


def _registering(table: dict[Any, Callable[..., Any]], keys: tuple[Any, ...]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for key in keys:
            if table.setdefault(key, function) is not function:
                raise ValueError(f"{key} is registered twice")
        return function

    return register


def rule(*ops: Any) -> Callable[[Function], Function]:
    """Registers what emits Muster's ops for these ATen ops.

    The first parameter gets the call's result: a Ref, or a tuple or list of them. The others are bound by their names
    in the op's schema, with `x` for `self`, and get an Array for each tensor. An argument that the call leaves out has
    the schema's default, and one that the overload lacks has the rule's. `*operands` takes all arguments in order. A
    call is refused if it sets an argument that the rule has no parameter for.

    The rule gives an Array for each Ref, with that Ref's shape, and the Array is then cast to the Ref's dtype. It may
    give None for a result that is not used. It is not called if all results are known to be empty.
    """
    return _registering(RULES, ops)


def pointwise(*ops: Any) -> Callable[[Function], Function]:
    """As `rule`, with no parameter for the result. Arrays come in the dtype in which PyTorch computes that."""

    def register(function: Function) -> Function:
        def promoting(out: Any, /, *args: Any, **kwargs: Any) -> Any:
            dtype = wide((out[0] if isinstance(out, tuple) else out).dtype)

            def promote(value: Any) -> Any:
                return as_array(value, dtype) if isinstance(value, (Array, sympy.Basic)) else value

            return function(*map(promote, args), **{name: promote(value) for name, value in kwargs.items()})

        parameters = inspect.signature(function).parameters.values()
        first = inspect.Parameter("out", inspect.Parameter.POSITIONAL_ONLY)
        promoting.__signature__ = inspect.Signature([first, *parameters])  # type: ignore[attr-defined]
        rule(*ops)(promoting)
        return function

    return register


def decomposition(*ops: Any) -> Callable[[Function], Function]:
    """Registers PyTorch code that is traced in place of these ATen ops, after autograd, with the op's own arguments.

    It must not write to a tensor. If it gives NotImplemented, the op itself is recorded.
    """
    return _registering(DECOMPOSITIONS, ops)


def replacement(*functions: Any) -> Callable[[Function], Function]:
    """Registers PyTorch code that is traced in place of these Python functions, before autograd takes them apart.

    If it gives NotImplemented, the function itself is traced.
    """
    return _registering(REPLACEMENTS, functions)


def key_of(op: Any, table: dict[Any, Any]) -> Any:
    """The entry of RULES or DECOMPOSITIONS that serves an overload, or None."""
    if op in table:
        return op
    # An overload that PyTorch itself writes in terms of others has arguments of its own, and needs no entry.
    return op.overloadpacket if op.overloadpacket in table and not op._can_decompose() else None


def replacement_of(function: Any) -> Callable[..., Any] | None:
    """What the recorder runs in place of a PyTorch function, to keep a layer whole. It may give NotImplemented."""
    return REPLACEMENTS.get(function)


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """What the recorder runs in place of an ATen op: ours, or else PyTorch's if the op has no rule.

    It may give NotImplemented.
    """
    ours = key_of(op, DECOMPOSITIONS)
    if ours is not None:
        return DECOMPOSITIONS[ours]
    if key_of(op, RULES) is not None or _decomposing.get().count(op) >= _MOST_RECURSIONS:
        return None
    if op.namespace == "prims":
        theirs = getattr(op, "impl_aten", None)
    else:
        theirs = op.decompose if op._can_decompose() else decomposition_table.get(op)
    return theirs and functools.partial(_decompose, op, theirs)


def _decompose(op: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _decomposing.set((*_decomposing.get(), op))
    try:
        return function(*args, **kwargs)
    finally:
        _decomposing.reset(token)


@functools.cache
def _parameters(function: Callable[..., Any]) -> frozenset[str] | None:
    """The names after the first. None for a rule that takes `*operands`."""
    _, *parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    return frozenset(parameter.name for parameter in parameters)


def apply_rule(op: Any, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    key = key_of(op, RULES)
    if key is None:
        raise Unsupported("at all")
    parameters = _parameters(RULES[key])

    bound = {}
    for position, argument in enumerate(op._schema.arguments):
        name = "x" if argument.name == "self" else argument.name
        value = args[position] if position < len(args) else kwargs.get(argument.name, argument.default_value)
        if parameters is not None and name in parameters:
            bound[name] = _repeated(argument, value)
        elif parameters is None and name not in _STORAGE_ARGUMENTS:
            bound[name] = value
        elif name not in _STORAGE_ARGUMENTS and not (argument.has_default_value() and value == argument.default_value):
            raise Unsupported(f"with the argument {argument.name}")
    return RULES[key](result, *bound.values()) if parameters is None else RULES[key](result, **bound)


def _repeated(argument: torch.Argument, value: Any) -> Any:
    """A list of a fixed length, such as `int[2] stride`, may come with one entry that stands for all."""
    return list(value) * argument.N if argument.N and isinstance(value, (list, tuple)) and len(value) == 1 else value
