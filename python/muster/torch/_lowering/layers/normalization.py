"""Batch, instance, group, layer and weight normalisation."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import functional as F

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, Shape, as_array, emit_several, reshape
from muster.torch._lowering.layers.channels import channels_first, channels_last
from muster.torch._lowering.registry import replacement, rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten

Refs = tuple[Ref, ...]


def _by_channel(values: Array | None, default: float, x: Array) -> Array:
    return ops.full(x.shape[-1:], default, x.dtype) if values is None else reshape(values.to(x.dtype), x.shape[-1:])


def _normalize(
    x: Array, view: Shape, groups: Size, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array, Array]:
    """The result, and the mean, variance and inverse deviation of each group of each sample.

    `view` is the shape of `x` as [samples, positions, channels].
    """
    samples = reshape(x.widened(), view)
    inputs = [
        samples,
        _by_channel(weight, 1, samples),
        _by_channel(bias, 0, samples),
        as_array(eps, samples.dtype),
        groups,
    ]
    shapes = [view, *[(view[0], groups)] * 3]
    y, mean, variance, inverse = emit_several("TorchNormalize", inputs, [(samples.dtype, shape) for shape in shapes])
    return reshape(y, x.shape), mean, variance, inverse


def _gradients(
    dy: Array, x: Array, view: Shape, groups: Size, weight: Array | None, *mean_and_inverse: Array
) -> list[Array]:
    samples = reshape(x.widened(), view)
    statistics = [reshape(values.to(samples.dtype), (view[0], groups)) for values in mean_and_inverse]
    inputs = [reshape(dy.to(samples.dtype), view), samples, _by_channel(weight, 1, samples), *statistics]
    dx, *others = emit_several(
        "TorchNormalizeGrad", inputs, [(samples.dtype, shape) for shape in (view, view[2:], view[2:])]
    )
    return [reshape(dx, x.shape), *others]


def _as_one_sample(images: Array) -> Shape:
    return 1, math.prod(images.shape[:-1]), images.shape[-1]


@rule(
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_no_training.default,
)
def batch_norm(
    out: Refs,
    input: Array,
    weight: Array | None,
    bias: Array | None,
    momentum: float,
    eps: float,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    training: bool = False,
) -> list[Array | None]:
    x = channels_last(input.widened())
    if not training and running_mean is not None and running_var is not None:
        scale = ops.rsqrt(running_var.to(x.dtype) + eps) * _by_channel(weight, 1, x)
        y = (x - running_mean.to(x.dtype)) * scale + _by_channel(bias, 0, x)
        return [channels_first(y), *(ops.zeros(ref.shape, ref.dtype) for ref in out[1:3]), running_mean, running_var]

    _, count, channels = view = _as_one_sample(x)
    y, *statistics = _normalize(x, view, channels, weight, bias, eps)
    mean, variance, inverse = (reshape(values, [channels]) for values in statistics)
    if running_mean is None or running_var is None:
        return [channels_first(y), mean, inverse]
    unbiased = variance * (as_array(count, x.dtype) / as_array(count - 1, x.dtype))
    updates = (running_mean, mean), (running_var, unbiased)
    return [
        channels_first(y),
        mean,
        inverse,
        *(old.widened() * (1 - momentum) + new * momentum for old, new in updates),
    ]


@rule(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    out: Refs,
    grad_out: Array,
    input: Array,
    weight: Array | None,
    running_mean: Array,
    running_var: Array,
    save_mean: Array,
    save_invstd: Array,
    train: bool,
    eps: float,
    output_mask: list[bool],
) -> list[Array]:
    x, dy = channels_last(input.widened()), channels_last(grad_out.widened())
    if train:
        dx, dweight, dbias = _gradients(dy, x, _as_one_sample(x), x.shape[-1], weight, save_mean, save_invstd)
        return [channels_first(dx), dweight, dbias]
    inverse, positions = ops.rsqrt(running_var.to(x.dtype) + eps), range(x.rank - 1)
    dweight = ops.reduce("Sum", dy * (x - running_mean.to(x.dtype)), positions) * inverse
    return [channels_first(dy * (inverse * _by_channel(weight, 1, x))), dweight, ops.reduce("Sum", dy, positions)]


@rule(aten.native_group_norm.default)
def group_norm(
    out: Refs,
    input: Array,
    weight: Array | None,
    bias: Array | None,
    N: Size,
    C: Size,
    HxW: Size,
    group: int,
    eps: float,
) -> list[Array]:
    y, mean, _, inverse = _normalize(channels_last(input), (N, HxW, C), group, weight, bias, eps)
    return [channels_first(y), mean, inverse]


@rule(aten.native_group_norm_backward.default)
def group_norm_backward(
    out: Refs,
    grad_out: Array,
    input: Array,
    mean: Array,
    rstd: Array,
    weight: Array | None,
    N: Size,
    C: Size,
    HxW: Size,
    group: int,
    output_mask: list[bool],
) -> list[Array]:
    dx, *others = _gradients(channels_last(grad_out), channels_last(input), (N, HxW, C), group, weight, mean, rstd)
    return [channels_first(dx), *others]


def _as_rows(x: Array, normalized_shape: list[Size]) -> Shape:
    return math.prod(x.shape[: x.rank - len(normalized_shape)]), 1, math.prod(normalized_shape)


@rule(aten.native_layer_norm.default)
def layer_norm(
    out: Refs, input: Array, normalized_shape: list[Size], weight: Array | None, bias: Array | None, eps: float
) -> list[Array]:
    y, mean, _, inverse = _normalize(input, _as_rows(input, normalized_shape), 1, weight, bias, eps)
    return [y, reshape(mean, out[1].shape), reshape(inverse, out[2].shape)]


@rule(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    out: Refs,
    grad_out: Array,
    input: Array,
    normalized_shape: list[Size],
    mean: Array,
    rstd: Array,
    weight: Array | None,
    bias: Array | None,
    output_mask: list[bool],
) -> list[Array]:
    dx, dweight, dbias = _gradients(grad_out, input, _as_rows(input, normalized_shape), 1, weight, mean, rstd)
    return [dx, reshape(dweight, normalized_shape), reshape(dbias, normalized_shape)]


@replacement(F.instance_norm)
def instance_norm(
    input: torch.Tensor,
    running_mean: torch.Tensor | None = None,
    running_var: torch.Tensor | None = None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """PyTorch merges the batch with the channels for this, which would need the channels to come first."""
    if running_mean is not None or running_var is not None or not use_input_stats or math.prod(input.shape[2:]) == 1:
        return NotImplemented
    return torch.group_norm(input, input.shape[1], weight, bias, eps)


@replacement(torch._weight_norm)
def weight_norm(v: torch.Tensor, g: torch.Tensor, dim: int = 0) -> torch.Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))
