"""Softmax and its logarithm."""

from __future__ import annotations

import math
from typing import Any

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, emit, reshape, where
from muster.torch._lowering.registry import rule
from muster.torch._trace import Ref

aten = torch.ops.aten


def _along(op: str, dim: int, *arrays: Array, **attrs: Any) -> Array:
    """Applies an op that works along the last axis, to arrays of one shape."""
    rows = [ops.move_axis(ops.at_least_1d(x.widened()), dim, -1) for x in arrays]
    result = emit(op, rows, rows[0].dtype, rows[0].shape, T=rows[0].dtype, **attrs)
    return reshape(ops.move_axis(result, -1, dim), arrays[0].shape)


@rule(aten._softmax.default)
def softmax(out: Ref, x: Array, dim: int, half_to_float: bool) -> Array:
    return _along("Softmax", dim, x)


@rule(aten._log_softmax.default)
def log_softmax(out: Ref, x: Array, dim: int, half_to_float: bool) -> Array:
    return _along("LogSoftmax", dim, x)


@rule(aten._safe_softmax.default)
def safe_softmax(out: Ref, x: Array, dim: int) -> Array:
    """Attention's softmax, in which a row that is wholly masked gives zeros."""
    x = x.to(out.dtype)
    return where(ops.reduce("Max", x, [dim], keep=True).eq(-math.inf), 0, _along("Softmax", dim, x))


@rule(aten._softmax_backward_data.default)
def softmax_backward(out: Ref, grad_output: Array, output: Array, dim: int, input_dtype: Any) -> Array:
    return _along("TorchSoftmaxGrad", dim, grad_output, output)


@rule(aten._log_softmax_backward_data.default)
def log_softmax_backward(out: Ref, grad_output: Array, output: Array, dim: int, input_dtype: Any) -> Array:
    return _along("TorchSoftmaxGrad", dim, grad_output, output, log=True)
