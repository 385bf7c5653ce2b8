"""Runs a function in PyTorch and in Muster, and compares the results and the gradients.

Each file of `cases/` calls `case` and `fails` when it is imported, and test_ops.py runs what they declare.
"""

from __future__ import annotations

import dataclasses
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

import muster
from muster import _core
from muster.torch import _draws, _lowering
from muster.torch._lowering.array import type_of
from muster.torch._recorder import Input, Varying, record
from muster.torch._trace import Trace

# The error allowed in an element is this, times one more than the element's size.
TOLERANCES = {torch.bfloat16: 1.6e-2, torch.float16: 2e-3, torch.float32: 1e-5, torch.float64: 1e-11}

_generator = torch.Generator()


def randn(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, generator=_generator)


def rand(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.rand(shape, dtype=dtype, generator=_generator)


def randint(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.randint(low, high, shape, generator=_generator).to(dtype)


def mask(*shape: int) -> torch.Tensor:
    return rand(*shape) < 0.5


def odd(x: torch.Tensor) -> torch.Tensor:
    """The same elements, stored with the axes reversed, with gaps and at an offset. For use in a case's function."""
    order = list(reversed(range(x.dim())))
    return torch.stack([torch.zeros_like(x).permute(order), x.permute(order)], -1)[..., 1].permute(order)


@dataclasses.dataclass
class rows:
    """Marks an argument whose first axis is symbolic. It is traced with more rows than it has, which are at least 2."""

    tensor: torch.Tensor


@dataclasses.dataclass(eq=False)
class Case:
    name: str
    function: Callable[..., Any]
    arguments: Sequence[torch.Tensor | rows]
    gradient: bool = True
    slack: float = 1
    error: str | None = None
    # The ATen ops and Python functions that its trace met, or None before it is traced.
    reached: set[Any] | None = None

    def tensors(self) -> list[torch.Tensor]:
        return [given.tensor if isinstance(given, rows) else given for given in self.arguments]

    def differentiates(self, x: torch.Tensor) -> bool:
        return self.gradient and (x.is_floating_point() or x.is_complex())

    def results_and_gradients(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
        results = [leaf for leaf in tree_leaves(self.function(*tensors)) if leaf is not None]
        reals = [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results if y.requires_grad]
        if not reals:
            return results
        weights = [torch.arange(1, y.numel() + 1, dtype=torch.float64).sin().to(y.dtype).view(y.shape) for y in reals]
        sources = [x for x in tensors if x.requires_grad]
        return [*results, *torch.autograd.grad(reals, sources, weights, allow_unused=True)]

    def in_pytorch(self) -> list[torch.Tensor | None]:
        return self.results_and_gradients([x.clone().requires_grad_(self.differentiates(x)) for x in self.tensors()])

    def trace(self) -> Trace:
        inputs = []
        for given, x in zip(self.arguments, self.tensors(), strict=True):
            shape = [Varying("rows", len(x) + 2), *x.shape[1:]] if isinstance(given, rows) else x.shape
            inputs.append(Input(x.dtype, shape, self.differentiates(x)))

        with (
            mock.patch.object(_lowering, "decomposition_of", self._noting(_lowering.decomposition_of)),
            mock.patch.object(_lowering, "replacement_of", self._noting(_lowering.replacement_of)),
            mock.patch.object(_draws, "rewrite_of", self._noting(_draws.rewrite_of)),
        ):
            self.reached = set()
            trace = record(self.results_and_gradients, inputs)
        self.reached |= {call.op for call in trace.calls}
        return trace

    def _noting(self, look_up: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def noting(key: Any) -> Any:
            found = look_up(key)
            if found is not None:
                self.reached.add(key)
            return found

        return noting

    def in_muster(self) -> list[torch.Tensor | None]:
        return run(self.trace(), self.tensors())

    def compare(self) -> None:
        expected, actual = self.in_pytorch(), self.in_muster()
        for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            if ours is None or theirs is None:
                assert ours is theirs, f"output {number} is missing on one side"
                continue
            tolerance = self.slack * TOLERANCES.get(theirs.dtype.to_real(), 0)
            torch.testing.assert_close(
                ours,
                theirs.detach(),
                rtol=tolerance,
                atol=tolerance,
                equal_nan=True,
                msg=lambda text, n=number, a=ours, b=theirs: f"output {n}: {text}\nMuster: {a}\nPyTorch: {b}",
            )


def run(trace: Trace, tensors: Sequence[torch.Tensor], draw: Any = None) -> list[torch.Tensor | None]:
    """The outputs of a trace in Muster. Its guard must hold."""

    def body(argument: _core.Expr) -> _core.Expr:
        inputs = list(argument)
        _core.assert_(_lowering.condition(trace, trace.guard, inputs), f"the trace holds only if {trace.guard}")
        return _core.make_tuple([y for y in _lowering.lower(trace, inputs, draw) if y is not None])

    computation = _core.build(_core.Type.tuple([type_of(ref.dtype, ref.shape) for ref in trace.inputs]), body)
    results = iter(RUNTIME._invoke_dlpack(computation, tuple(tensors)))
    return [ref and torch.from_dlpack(next(results)) for ref in trace.outputs]


RUNTIME = muster.Runtime(seed=0)
CASES: list[Case] = []


def _declare(function: Callable[..., Any], arguments: Any, **settings: Any) -> None:
    caller = sys._getframe(2)
    CASES.append(Case(f"{Path(caller.f_code.co_filename).stem}:{caller.f_lineno}", function, arguments, **settings))


def case(
    function: Callable[..., Any], *arguments: torch.Tensor | rows, gradient: bool = True, slack: float = 1
) -> None:
    """Declares that `function(*arguments)`, a tensor or a nest of them, is the same in Muster as in PyTorch.

    So is the gradient for each floating or complex argument, unless `gradient` is off. `slack` scales the tolerance.
    """
    _declare(function, arguments, gradient=gradient, slack=slack)


def fails(error: str, function: Callable[..., Any], *arguments: torch.Tensor | rows) -> None:
    """Declares that Muster raises an error that matches this pattern, when it traces the call or when it runs it."""
    _declare(function, arguments, gradient=False, error=error)


def all_cases() -> list[Case]:
    for path in sorted((Path(__file__).parent / "cases").glob("*.py")):
        _generator.manual_seed(0)
        importlib.import_module(f"cases.{path.stem}")
    return CASES
