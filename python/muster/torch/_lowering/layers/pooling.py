"""Pooling over two and three axes. PyTorch writes pooling over one axis in terms of these."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, Shape, emit, emit_several
from muster.torch._lowering.dtypes import is_exact
from muster.torch._lowering.layers.channels import channels_first, channels_last
from muster.torch._lowering.registry import decomposition, rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten


def _to_kernel(x: Array, axes: int) -> Array:
    """Floats, with a batch axis and the channels last."""
    x = x.to(torch.float64) if is_exact(x.dtype) else x.widened()
    return channels_last(x if x.rank == axes + 2 else ops.unsqueeze(x, 0))


def _from_kernel(y: Array, out: Ref) -> Array:
    y = channels_first(y)
    return y if y.rank == len(out.shape) else ops.squeeze(y, 0)


def _resized(images: Array, sizes: Sequence[Size]) -> Shape:
    return images.shape[0], *sizes, images.shape[-1]


def _window(kernel_size: list[int], stride: list[int], padding: list[int]) -> dict[str, Any]:
    """The attributes of the pooling ops. The output's sizes stand for `ceil_mode`."""
    return {"ksize": list(kernel_size), "strides": list(stride or kernel_size), "padding": list(padding)}


def _max_pool(out: tuple[Ref, Ref], x: Array, axes: int, **window: Any) -> list[Array]:
    images, sizes = _to_kernel(x, axes), out[0].shape[-axes:]
    results = [(dtype, _resized(images, sizes)) for dtype in (images.dtype, torch.int64)]
    return [_from_kernel(y, out[0]) for y in emit_several("TorchMaxPool", [images, sizes], results, **window)]


def _max_pool_gradient(out: Ref, dy: Array, x: Array, axes: int, **window: Any) -> Array:
    """The kernel finds each greatest value again, so the indices are computed only if the model itself uses them."""
    images = _to_kernel(x, axes)
    return _from_kernel(emit("TorchMaxPoolGrad", [images, _to_kernel(dy, axes)], images.dtype, images.shape, **window), out)


def _average(op: str, out: Ref, x: Array, axes: int, **window: Any) -> Array:
    """Serves TorchAvgPool and its gradient, which both take the sizes of their result."""
    images, sizes = _to_kernel(x, axes), out.shape[-axes:]
    return _from_kernel(emit(op, [images, sizes], images.dtype, _resized(images, sizes), **window), out)


@rule(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def max_pool(
    out: tuple[Ref, Ref],
    x: Array,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> list[Array]:
    return _max_pool(out, x, len(kernel_size), dilations=list(dilation), **_window(kernel_size, stride, padding))


@rule(aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
def max_pool_backward(
    out: Ref,
    grad_output: Array,
    x: Array,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
    indices: Array,
) -> Array:
    window = _window(kernel_size, stride, padding)
    return _max_pool_gradient(out, grad_output, x, len(kernel_size), dilations=list(dilation), **window)


@rule(aten.avg_pool2d.default, aten.avg_pool3d.default, aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default)
def avg_pool(
    out: Ref,
    x: Array,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    grad_output: Array | None = None,
) -> Array:
    op, source = ("TorchAvgPool", x) if grad_output is None else ("TorchAvgPoolGrad", grad_output)
    divisor = {"count_padding": bool(count_include_pad), "divisor": divisor_override or 0}
    return _average(op, out, source, len(kernel_size), **_window(kernel_size, stride, padding), **divisor)


@rule(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_avg_pool(out: Ref, x: Array, output_size: list[Size]) -> Array:
    return _average("TorchAvgPool", out, x, len(output_size))


@rule(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(out: tuple[Ref, Ref], x: Array, output_size: list[Size]) -> list[Array]:
    return _max_pool(out, x, len(output_size))


def _add_adaptive_gradients(axes: int, of_average: Any, of_max: Any) -> None:
    rule(of_average)(lambda out, grad_output, x: _average("TorchAvgPoolGrad", out, grad_output, axes))
    rule(of_max)(lambda out, grad_output, x, indices: _max_pool_gradient(out, grad_output, x, axes))


_add_adaptive_gradients(2, aten._adaptive_avg_pool2d_backward.default, aten.adaptive_max_pool2d_backward.default)
_add_adaptive_gradients(3, aten._adaptive_avg_pool3d_backward.default, aten.adaptive_max_pool3d_backward.default)


def _fractional_windows(samples: torch.Tensor, size: int, taps: int, outputs: int) -> torch.Tensor:
    """[batch, channels, outputs, taps]: the positions along one axis that each window covers (Graham, 2014)."""
    step = (size - taps) / max(outputs - 1, 1)
    numbers, shift = torch.arange(outputs), samples.unsqueeze(-1)
    starts = ((numbers + shift) * step).long() - (shift * step).long()
    return torch.where(numbers == outputs - 1, size - taps, starts).unsqueeze(-1) + torch.arange(taps)


@decomposition(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def fractional_max_pool(
    x: torch.Tensor, kernel_size: list[int], output_size: list[int], random_samples: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    axes = len(kernel_size)
    planes = x.reshape(-1, x.shape[-axes - 1], math.prod(x.shape[-axes:]))
    # The 2-D op has the width's sample first, and the 3-D op has it last.
    samples = random_samples[: planes.shape[0]].unbind(-1)[:: -1 if axes == 2 else 1]
    pixels = torch.zeros(1, 1, 1, 1, dtype=torch.int64)  # [batch, channels, windows, taps], over the axes so far.
    for sample, size, taps, outputs in zip(samples, x.shape[-axes:], kernel_size, output_size):
        along = _fractional_windows(sample, size, taps, outputs)
        pixels = (pixels[:, :, :, None, :, None] * size + along[:, :, None, :, None, :]).flatten(4, 5).flatten(2, 3)
    values, winners = planes.gather(2, pixels.flatten(2)).view(pixels.shape).max(-1, keepdim=True)
    shape = (*x.shape[:-axes], *output_size)
    return values.reshape(shape), pixels.gather(-1, winners).reshape(shape)


@decomposition(aten.fractional_max_pool2d_backward.default, aten.fractional_max_pool3d_backward.default)
def fractional_max_pool_backward(
    dy: torch.Tensor, x: torch.Tensor, kernel_size: list[int], output_size: list[int], indices: torch.Tensor
) -> torch.Tensor:
    first = -len(kernel_size)
    return x.new_zeros(x.shape).flatten(first).scatter_add(-1, indices.flatten(first), dy.flatten(first)).view(x.shape)
