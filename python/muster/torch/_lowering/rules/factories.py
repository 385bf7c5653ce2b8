"""Ops that make a tensor from numbers or a number from a tensor, random draws, and assertions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from muster import _core
from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, Operand, as_array, emit, reshape
from muster.torch._lowering.dtypes import is_exact
from muster.torch._lowering.registry import rule
from muster.torch._trace import Ref

aten = torch.ops.aten


# The arguments of these say no more than the result's Ref does. What PyTorch leaves unset is 0, so that runs repeat.
@rule(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero)
@rule(aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty, aten.new_empty_strided)
def zeros(out: Ref, *operands: Any) -> Array:
    return ops.zeros(out.shape, out.dtype)


@rule(aten.ones, aten.ones_like, aten.new_ones)
def ones(out: Ref, *operands: Any) -> Array:
    return ops.full(out.shape, 1, out.dtype)


@rule(aten.full, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor)
def full(out: Ref, *operands: Any) -> Array:
    return ops.full(out.shape, operands[-1], out.dtype)


@rule(aten.arange)
def arange(out: Ref, end: Operand, start: Operand = 0, step: Operand = 1) -> Array:
    counted = ops.arange(out.shape[0])
    if start == 0 and step == 1:
        return counted
    dtype = torch.int64 if is_exact(out.dtype) else torch.float64
    return counted.to(dtype) * as_array(step, dtype) + as_array(start, dtype)


def _drawing(op: str, complex_scale: float) -> Callable[..., Array]:
    def draw(out: Ref, size: Any) -> Array:
        # A 16-bit number is drawn as such, since a wider one could round up to 1.
        real = out.dtype.to_real()
        shape = [*out.shape, 2] if out.dtype.is_complex else list(out.shape)
        drawn = emit(op, [shape], real, shape, dtype=real, T=torch.int64)
        return ops.bitcast(drawn * complex_scale, out.dtype) if out.dtype.is_complex else drawn

    return draw


rule(aten.rand.default)(_drawing("RandomUniform", 1))
rule(aten.randn.default)(_drawing("RandomStandardNormal", math.sqrt(0.5)))


@rule(aten._local_scalar_dense)
def item(out: Any, x: Array) -> Array:
    return reshape(x, [])


@rule(aten._assert_async, aten._assert_scalar)
def assertion(out: None, x: Operand, assert_msg: str | None = None) -> None:
    holds = reshape(as_array(x, torch.bool), [])
    if assert_msg is None:
        ops.check(holds, "a tensor that must be true is false")
    else:
        _core.assert_(holds.expr, assert_msg)
