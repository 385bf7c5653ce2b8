"""Sums, extremes, moments and norms over axes, and their running forms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Optional, Union

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, Operand, as_array, reshape, where
from muster.torch._lowering.dtypes import is_exact
from muster.torch._lowering.registry import replacement, rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten

Dims = Optional[Union[int, Sequence[int]]]


def _axes(x: Array, dim: Dims) -> list[int]:
    """For most ops, an empty list means all axes."""
    if not x.shape:
        return []
    return [dim] if isinstance(dim, int) else list(dim or range(x.rank))


def _count(x: Array, axes: Sequence[int]) -> Size:
    return math.prod(x.shape[axis] for axis in axes)


def _arithmetic(op: str) -> Callable[..., Array]:
    def reduction(out: Ref, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
        x = x.to(out.dtype).widened()
        return ops.reduce(op, x.to(torch.int64) if is_exact(x.dtype) else x, _axes(x, dim), keepdim)

    return reduction


def _logical(op: str) -> Callable[..., Array]:
    def reduction(out: Ref, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
        return ops.reduce(op, x.to(torch.bool), [] if dim in ([], ()) else _axes(x, dim), keepdim)

    return reduction


rule(aten.sum)(_arithmetic("Sum"))
rule(aten.mean)(_arithmetic("Mean"))
rule(aten.prod)(_arithmetic("Prod"))
rule(aten.any, aten._is_any_true)(_logical("Any"))
rule(aten.all, aten._is_all_true)(_logical("All"))


def _expect_elements(x: Array, axes: Sequence[int]) -> None:
    """PyTorch finds no extreme among no elements. Tracing has shown that already, unless the data decides the size."""
    count = _count(x, axes)
    if not isinstance(count, int) and not count.is_positive:
        ops.check(as_array(count, torch.int64) > 0, "there is no largest or smallest of no elements")


def _extreme(op: str) -> Callable[..., Array]:
    def reduction(out: Ref, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
        _expect_elements(x, _axes(x, dim))
        return ops.reduce(op, x.to(torch.uint8) if x.dtype == torch.bool else x, _axes(x, dim), keepdim)

    return reduction


def _position(op: str) -> Callable[..., Array]:
    def reduction(out: Ref, x: Array, dim: int | None, keepdim: bool) -> Array:
        x = ops.flatten(x) if dim is None else ops.at_least_1d(x)
        return reshape(ops.position_of_extreme(op, x, dim or 0), out.shape)

    return reduction


def _extreme_and_position(op: str) -> Callable[..., tuple[Array, Array]]:
    def reduction(out: tuple[Ref, Ref], x: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
        return _extreme(op)(out[0], x, dim, keepdim), _position(op)(out[1], x, dim, keepdim)

    return reduction


rule(aten.amax, aten.max.default)(_extreme("Max"))
rule(aten.amin, aten.min.default)(_extreme("Min"))
rule(aten.argmax)(_position("Max"))
rule(aten.argmin)(_position("Min"))
rule(aten.max.dim)(_extreme_and_position("Max"))
rule(aten.min.dim)(_extreme_and_position("Min"))


def _squared_size(x: Array) -> Array:
    return ops.square(ops.absolute(x) if x.dtype.is_complex else x)


@rule(aten.var_mean.correction)
def variance_and_mean(
    out: object, x: Array, dim: Dims, correction: Operand | None, keepdim: bool
) -> tuple[Array, Array]:
    x, axes = x.widened(), _axes(x, dim)
    mean = ops.reduce("Mean", x, axes, keep=True)
    squares = ops.reduce("Sum", _squared_size(x - mean), axes, keepdim)
    freedom = as_array(_count(x, axes) - (1 if correction is None else correction), squares.dtype)
    return squares / ops.maximum(freedom, 0), reshape(mean, squares.shape)


@rule(aten.var.correction)
def variance(out: Ref, x: Array, dim: Dims, correction: Operand | None, keepdim: bool) -> Array:
    return variance_and_mean(out, x, dim, correction, keepdim)[0]


@rule(aten.std_mean.correction)
def deviation_and_mean(
    out: object, x: Array, dim: Dims, correction: Operand | None, keepdim: bool
) -> tuple[Array, Array]:
    spread, mean = variance_and_mean(out, x, dim, correction, keepdim)
    return ops.sqrt(spread), mean


@rule(aten.std.correction)
def deviation(out: Ref, x: Array, dim: Dims, correction: Operand | None, keepdim: bool) -> Array:
    return deviation_and_mean(out, x, dim, correction, keepdim)[0]


@replacement(torch.cov, torch.Tensor.cov)
def covariance(input: torch.Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Any:
    """PyTorch's own reads a tensor to decide whether to warn, which the recorder would refuse as a branch."""
    if fweights is not None or aweights is not None or input.dim() not in (1, 2) or is_exact(input.dtype):
        return NotImplemented
    centered = torch.atleast_2d(input - input.mean(-1, keepdim=True))
    return (centered @ centered.mH / torch.sym_max(input.shape[-1] - correction, 0)).squeeze()


@replacement(torch.corrcoef, torch.Tensor.corrcoef)
def correlation(input: torch.Tensor) -> Any:
    if input.dim() != 2 or len(input) == 1 or not input.is_floating_point():
        return NotImplemented
    covariances = covariance(input)
    deviations = covariances.diagonal().sqrt()
    return (covariances / deviations.unsqueeze(1) / deviations).clamp(-1, 1)


@rule(aten.linalg_vector_norm)
def vector_norm(out: Ref, x: Array, ord: float, dim: Dims, keepdim: bool) -> Array:
    x, axes = (ops.absolute(x) if x.dtype.is_complex else x).to(out.dtype).widened(), _axes(x, dim)
    if ord == 2:
        return ops.sqrt(ops.reduce("Sum", ops.square(x), axes, keepdim))
    if ord in (math.inf, -math.inf):
        return ops.reduce("Max" if ord > 0 else "Min", ops.absolute(x), axes, keepdim)
    if ord in (0, 1):
        return ops.reduce("Sum", ops.absolute(x) if ord else x.ne(0).to(x.dtype), axes, keepdim)
    return ops.reduce("Sum", ops.absolute(x) ** ord, axes, keepdim) ** (1 / ord)


@rule(aten.logsumexp)
def log_sum_exp(out: Ref, x: Array, dim: Dims, keepdim: bool) -> Array:
    x, axes = x.to(out.dtype).widened(), _axes(x, dim)
    largest = ops.reduce("Max", x.to(x.dtype.to_real()), axes, keep=True)
    shift = where(ops.absolute(largest).eq(math.inf), 0, largest)
    return reshape(ops.log(ops.reduce("Sum", ops.exp(x - shift), axes, keep=True)) + shift, out.shape)


def _running(op: str) -> Callable[..., Array]:
    def scan(out: Ref, x: Array, dim: int) -> Array:
        # PyTorch keeps the running value in 64 bits.
        dtype = torch.int64 if is_exact(out.dtype) else torch.promote_types(out.dtype, torch.float64)
        return reshape(ops.scan(op, ops.at_least_1d(x).to(out.dtype).to(dtype), dim), out.shape)

    return scan


rule(aten.cumsum)(_running("Cumsum"))
rule(aten.cumprod)(_running("Cumprod"))
rule(aten.logcumsumexp)(_running("CumulativeLogsumexp"))
