"""Fits Python's parameters to the one argument that every function of a computation has."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from muster._errors import mistyped

if TYPE_CHECKING:
    from muster._core import Computation, Type

_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    # A function of `muster.ops` has no signature that `inspect` can read, but lists its own as text.
    for text, *_ in getattr(function, "__nb_signature__", ()):
        parameters = text[text.index("(") + 1 : text.rindex(") ->")].split(": ")
        required = sum(" = " not in parameter for parameter in parameters[1:])
        return inspect.Signature([inspect.Parameter(f"x{i}", _POSITIONAL[0]) for i in range(required)])
    try:
        return inspect.signature(function)
    except ValueError:
        return None


def _accepts(signature: inspect.Signature, /, *arguments: object, **named: object) -> bool:
    try:
        signature.bind(*arguments, **named)
    except TypeError:
        return False
    return True


def _takes_elements(signature: inspect.Signature, count: int) -> bool:
    """Whether a tuple of so many elements is to be given as separate arguments."""
    parameters = signature.parameters.values()
    required = sum(one.kind in _POSITIONAL and one.default is one.empty for one in parameters)
    if required != 1 and count == 0:
        return True
    if any(one.kind is one.VAR_POSITIONAL for one in parameters):
        return True
    return not _accepts(signature, None)


def with_one_parameter(function: Callable[..., Any], parameter: Type) -> Callable[[Any], Any]:
    """A function that takes an expression or a value of this type whole, and calls `function`.

    If `function` takes several arguments, it gets a tuple's elements: by name if it has their names, and otherwise by
    position. Raises a TypeError if it can take neither the elements nor the whole.
    """
    if not callable(function):
        raise mistyped(f"expected a function, not {type(function).__name__}")
    signature = _signature(function)
    if signature is None:
        return function
    if parameter.kind == "tuple" and _takes_elements(signature, len(parameter.names)):
        names = [name for name in parameter.names if name]
        all_named = len(names) == len(parameter.names)
        if all_named and set(names) <= signature.parameters.keys() and _accepts(signature, **dict.fromkeys(names)):
            return lambda argument: function(**{name: argument[name] for name in names})
        keys = names if all_named else range(len(parameter.names))
        if _accepts(signature, *keys):
            return lambda argument: function(*(argument[key] for key in keys))
    elif _accepts(signature, None):
        return function
    name = getattr(function, "__name__", type(function).__name__)
    given = "no argument" if str(parameter) == "<>" else f"an argument of type {parameter}"
    raise mistyped(f"the function {name}({', '.join(signature.parameters)}) cannot take {given}")


def by_position(
    computation: Computation, arguments: tuple[Any, ...], named: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Puts in order the arguments that are named as in the Python function from which the computation was written.

    Any other call comes back as it is, to be matched with the names in the computation's type.
    """
    function = getattr(computation, "__wrapped__", None)
    signature = _signature(function) if named and callable(function) else None
    if signature is None or not _accepts(signature, *arguments, **named):
        return arguments, named
    parameter = computation.type_signature.parameter
    if parameter is not None and parameter.kind == "tuple" and named.keys() <= set(parameter.names):
        return arguments, named
    bound = signature.bind(*arguments, **named)
    return bound.args, bound.kwargs
