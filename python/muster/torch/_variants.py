"""One function as several traces, each for the sizes that it is right for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy

from muster import _core
from muster.torch import _lowering
from muster.torch._recorder import Input, Varying
from muster.torch._trace import Ref, Trace


def size_symbol(name: str) -> Any:
    return sympy.Symbol(name, integer=True)


def _is_exactly(sizes: Mapping[str, int]) -> Any:
    return sympy.And(*(sympy.Eq(size_symbol(name), size) for name, size in sizes.items()))


class Variant:
    """A trace that was made at these sizes. Those of 0 or 1 are fixed in it, and the others are symbols."""

    def __init__(self, trace: Trace, sizes: Mapping[str, int]) -> None:
        self.trace = trace
        renamed = {symbol: size_symbol(name) for name, symbol in trace.symbols.items()}
        self.guard = trace.guard.xreplace(renamed)
        fixed = {name: size for name, size in sizes.items() if name not in trace.symbols}
        self.condition = sympy.And(self.guard, _is_exactly(fixed), *(size >= 2 for size in renamed.values()))

    def admit(self, sizes: Mapping[str, int]) -> None:
        self.condition = sympy.Or(self.condition, _is_exactly(sizes))

    def takes(self, sizes: Mapping[str, int]) -> bool:
        return bool(self.condition.xreplace({size_symbol(name): sympy.Integer(size) for name, size in sizes.items()}))


def choose(
    variants: Sequence[Variant],
    axes: Sequence[Input],
    arguments: Sequence[_core.Expr],
    compute: Callable[[Trace], _core.Expr],
    refusal: str | None = None,
) -> _core.Expr:
    """Computes with the first variant that takes the arguments' sizes, which `axes` names.

    If none does, the computation fails with `refusal`. Without one, the caller knows that this cannot happen.
    """
    shapes = [
        tuple(size_symbol(size.name) if isinstance(size, Varying) else size for size in each.shape) for each in axes
    ]
    sizes = Trace([Ref(each.dtype, shape, (), 0) for each, shape in zip(axes, shapes)], {}, [], [], {}, sympy.true)

    def holds(variant: Variant) -> _core.Expr:
        return _lowering.condition(sizes, variant.condition, list(arguments))

    first, *others = variants
    if others:
        return _core.if_(
            holds(first), lambda: compute(first.trace), lambda: choose(others, axes, arguments, compute, refusal)
        )
    if refusal is not None:
        _core.assert_(holds(first), refusal)
    return compute(first.trace)
