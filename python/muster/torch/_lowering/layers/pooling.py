"""Pooling over two and three axes. PyTorch writes pooling over one axis in terms of these."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional as F

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, Shape, emit, emit_several
from muster.torch._lowering.dtypes import is_exact
from muster.torch._lowering.layers.channels import channels_first, channels_last
from muster.torch._lowering.registry import replacement, rule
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
    return _from_kernel(
        emit("TorchMaxPoolGrad", [images, _to_kernel(dy, axes)], images.dtype, images.shape, **window), out
    )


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


@rule(
    aten.avg_pool2d.default, aten.avg_pool3d.default, aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default
)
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


def _fractional_max_pool(
    axes: int,
    input: torch.Tensor,
    kernel_size: Any,
    output_size: Any = None,
    output_ratio: Any = None,
    return_indices: bool = False,
    _random_samples: torch.Tensor | None = None,
) -> Any:
    """PyTorch's own op would tie a trace to one batch size."""

    def each(given: Any) -> list[Any]:
        return list(given) if isinstance(given, (list, tuple)) else [given] * axes

    if output_size is None and output_ratio is None:
        return NotImplemented  # PyTorch raises its own error.
    sizes = input.shape[-axes:]
    outputs = each(output_size or [int(size * ratio) for size, ratio in zip(sizes, each(output_ratio))])
    planes = (input if input.dim() == axes + 2 else input.unsqueeze(0)).flatten(2)
    drawn = torch.rand(*planes.shape[:2], axes, dtype=input.dtype) if _random_samples is None else _random_samples
    # The 2-D op has the width's sample first, and the 3-D op has it last.
    samples = drawn[: planes.shape[0]].unbind(-1)[:: -1 if axes == 2 else 1]

    pixels = torch.zeros(1, 1, 1, 1, dtype=torch.int64)  # [batch, channels, windows, taps], over the axes so far.
    for sample, size, taps, count in zip(samples, sizes, each(kernel_size), outputs):
        along = _fractional_windows(sample, size, taps, count)
        pixels = (pixels[:, :, :, None, :, None] * size + along[:, :, None, :, None, :]).flatten(4, 5).flatten(2, 3)
    values, winners = planes.gather(2, pixels.flatten(2)).view(pixels.shape).max(-1, keepdim=True)
    shape = (*input.shape[:-axes], *outputs)
    return (
        (values.reshape(shape), pixels.gather(-1, winners).reshape(shape)) if return_indices else values.reshape(shape)
    )


replacement(F.fractional_max_pool2d, F.fractional_max_pool2d_with_indices)(functools.partial(_fractional_max_pool, 2))
replacement(F.fractional_max_pool3d, F.fractional_max_pool3d_with_indices)(functools.partial(_fractional_max_pool, 3))
