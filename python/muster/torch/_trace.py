"""A trace: the ATen calls that a function made, with no mutation and no Python left in them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch

from muster.torch._errors import Line

# An int, or a sympy expression over the sizes that vary, such as the batch's.
Size = Any


@dataclasses.dataclass(eq=False)
class Ref:
    """Stands for one tensor of a trace."""

    dtype: torch.dtype
    shape: tuple[Size, ...]
    # How PyTorch lays the tensor out. Only ops that address storage, such as as_strided, depend on it.
    strides: tuple[Size, ...]
    offset: Size


@dataclasses.dataclass(eq=False)
class Call:
    """One op. Its arguments and result have a Ref for each tensor, and a sympy expression for each symbolic number.

    A symbol that first appears in a result is decided by the data: it is a size of a tensor there, as for `nonzero`, or
    is the result itself, as for `item`.
    """

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    line: Line | None


@dataclasses.dataclass
class Trace:
    inputs: list[Ref]
    constants: dict[Ref, torch.Tensor]
    calls: list[Call]
    outputs: list[Ref | None]
    # The symbol of each size that varies, by the caller's name for it.
    symbols: dict[str, Any]
    # The trace is right for the sizes of 2 or more at which this sympy condition holds.
    guard: Any
    # Each call of `rand` or `randn`, those that no output needs included.
    draws: list[Call] = dataclasses.field(default_factory=list)
    # The inputs whose values Python has seen.
    read_by_python: set[Ref] = dataclasses.field(default_factory=set)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Maps over the nests that ATen's signatures have. It runs for each op, and is much faster than a pytree."""
    if isinstance(value, tuple):
        return tuple(map_leaves(function, element) for element in value)
    if isinstance(value, list):
        return [map_leaves(function, element) for element in value]
    if isinstance(value, dict):
        return {name: map_leaves(function, element) for name, element in value.items()}
    return function(value)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list, dict)):
        for element in value.values() if isinstance(value, dict) else value:
            yield from leaves(element)
    else:
        yield value


def names_in(value: Any) -> set[Any]:
    """The Refs and the symbols that a value mentions, those in its tensors' shapes included."""
    names: set[Any] = set()
    for leaf in leaves(value):
        if isinstance(leaf, Ref):
            names.add(leaf)
            names |= names_in(leaf.shape)
        elif isinstance(leaf, sympy.Basic):
            names |= leaf.free_symbols
    return names


def calls_needed_for(wanted: Any, calls: Sequence[Call], inputs: Sequence[Ref]) -> list[Call]:
    """The calls that compute what `wanted` mentions, in their order."""
    known = names_in(list(inputs))
    defined = []
    for call in calls:
        defined.append(names_in(call.result) - known)
        known |= defined[-1]

    needed = names_in(wanted)
    kept = []
    for call, names in zip(reversed(calls), reversed(defined)):
        if names & needed:
            kept.append(call)
            needed |= names_in((call.args, call.kwargs, call.result))
    return kept[::-1]
