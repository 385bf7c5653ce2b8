"""Interpolation, and padding that repeats an image's own pixels.

Along one axis, each output is a weighted sum of a few inputs, its taps. So each mode is a table of taps for one op.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, emit, permute
from muster.torch._lowering.dtypes import wide
from muster.torch._lowering.layers.own_ops import define_op
from muster.torch._lowering.registry import decomposition, replacement, rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten

# The weights and the indices, each [outputs, taps].
Taps = tuple[torch.Tensor, torch.Tensor]


def _result(x: torch.Tensor, weights: Any, indices: Any, size: int, axis: int, transposed: bool) -> torch.Tensor:
    return x.new_empty(ops.replaced(x.shape, axis, size))


def _save(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
    x, weights, indices, _, axis, transposed = inputs
    ctx.save_for_backward(weights, indices)
    ctx.way_back = x.shape[axis], axis, not transposed


def _gradient(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return _RESAMPLE(dy, *ctx.saved_tensors, *ctx.way_back), None, None, None, None, None


_RESAMPLE = define_op(
    "resample(Tensor x, Tensor weights, Tensor indices, SymInt size, int axis, bool transposed) -> Tensor",
    _result,
    _gradient,
    _save,
)


@rule(_RESAMPLE)
def resample(out: Ref, x: Array, weights: Array, indices: Array, size: Size, axis: int, transposed: bool) -> Array:
    x = x.widened()
    source, order = x.permuted_from or (x, tuple(range(x.rank)))
    inputs, shape = [source, weights.to(x.dtype), indices, size], ops.replaced(source.shape, order[axis], size)
    return permute(emit("TorchResample", inputs, x.dtype, shape, axis=order[axis], transposed=transposed), order)


def _take(x: torch.Tensor, axis: int, indices: torch.Tensor) -> torch.Tensor:
    if not x.is_floating_point():
        return x.index_select(axis, indices)
    return _RESAMPLE(x, torch.ones(indices.shape[0], 1), indices.unsqueeze(1), indices.shape[0], axis, False)


class _Axis(NamedTuple):
    """One axis of an interpolation. Positions have PyTorch's dtype, so that they round to the same pixels."""

    inputs: int
    outputs: int
    step: float  # In inputs, from one output to the next.
    aligned: bool
    dtype: torch.dtype

    def numbers(self) -> torch.Tensor:
        return torch.arange(self.outputs, dtype=self.dtype).unsqueeze(1)

    def centers(self) -> torch.Tensor:
        return self.numbers() * self.step if self.aligned else (self.numbers() + 0.5) * self.step - 0.5

    def clamped(self, positions: torch.Tensor) -> torch.Tensor:
        return positions.long().clamp(0, self.inputs - 1)


def cubic(distances: torch.Tensor, slope: float = -0.75) -> torch.Tensor:
    """Keys's cubic kernel, for distances that are not negative."""
    near = ((slope + 2) * distances - (slope + 3)) * distances * distances + 1
    far = (((distances - 5) * distances + 8) * distances - 4) * slope
    return torch.where(distances < 1, near, torch.where(distances <= 2, far, 0))


def _two_taps(axis: _Axis, first: torch.Tensor, share_of_second: torch.Tensor) -> Taps:
    return torch.cat([1 - share_of_second, share_of_second], 1), axis.clamped(first + torch.arange(2))


def _linear_taps(axis: _Axis) -> Taps:
    centers = axis.centers().clamp(min=0)
    return _two_taps(axis, centers.floor(), centers - centers.floor())


def _cubic_taps(axis: _Axis) -> Taps:
    centers = axis.centers()
    positions = centers.floor() + torch.arange(-1, 3)
    return cubic((positions - centers).abs()), axis.clamped(positions)


def _antialiased_taps(kernel: Callable[[torch.Tensor], torch.Tensor], radius: int, axis: _Axis) -> Taps:
    """When shrinking, the kernel widens by the same factor. Taps outside the image are left out."""
    widening = max(axis.step, 1.0)
    reach = radius * widening
    centers = (axis.numbers() + 0.5) * axis.step
    positions = (centers - reach + 0.5).floor().clamp(min=0) + torch.arange(2 * math.ceil(reach) + 1)
    inside = positions < (centers + reach + 0.5).floor().clamp(max=axis.inputs)
    weights = torch.where(inside, kernel((positions - centers + 0.5).abs() / widening), 0)
    return weights / weights.sum(1, keepdim=True), axis.clamped(positions)


def _overlap_taps(axis: _Axis) -> Taps:
    """Each input counts by how much of it the output covers."""
    starts = axis.numbers() * axis.step
    ends = (starts + axis.step).clamp(max=axis.inputs)
    positions = starts.floor() + torch.arange(math.ceil(axis.step) + 1)
    overlaps = (torch.minimum(positions + 1, ends) - torch.maximum(positions, starts)).clamp(min=0)
    return overlaps / (ends - starts), axis.clamped(positions)


def _enlarging_area_taps(axis: _Axis) -> Taps:
    """What OpenCV's area mode does along both axes if either grows."""
    first = (axis.numbers() * axis.step).floor()
    beyond = (axis.numbers() + 1 - (first + 1) / axis.step).clamp(min=0)
    return _two_taps(axis, first, beyond - beyond.floor())


_ANTIALIASED = {
    "bilinear": functools.partial(_antialiased_taps, lambda distances: (1 - distances).clamp(min=0), 1),
    "bicubic": functools.partial(_antialiased_taps, functools.partial(cubic, slope=-0.5), 2),
    "lanczos": functools.partial(_antialiased_taps, lambda distances: distances.sinc() * (distances / 3).sinc(), 3),
}
_PLAIN = {"linear": _linear_taps, "bilinear": _linear_taps, "trilinear": _linear_taps, "bicubic": _cubic_taps}
_NEAREST_SHIFTS = {"nearest": 0.0, "nearest-exact": 0.5}
_AXES_OF_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "inter-area": 2, "trilinear": 3}


def _interpolation_axes(
    x: torch.Tensor, size: Any, factor: Any, recompute: bool, aligned: bool, dtype: torch.dtype
) -> list[_Axis]:
    def each(given: Any) -> list[Any]:
        return list(given) if isinstance(given, (list, tuple)) else [given] * (x.dim() - 2)

    axes = []
    for inputs, outputs, scale in zip(x.shape[2:], each(size), each(factor)):
        outputs = torch.sym_int(inputs * scale) if outputs is None else outputs
        outputs = outputs if isinstance(outputs, (int, torch.SymInt)) else int(outputs)
        if aligned:
            step = (inputs - 1) / (outputs - 1) if outputs > 1 else 0.0
        else:
            step = inputs / outputs if scale is None or recompute else 1 / scale
        axes.append(_Axis(inputs, outputs, step, aligned, dtype))
    return axes


def _taps_of_mode(mode: str, antialias: bool, axes: list[_Axis]) -> Callable[[_Axis], Taps] | None:
    if mode == "inter-area" and not antialias:
        return _overlap_taps if all(axis.step >= 1 for axis in axes) else _enlarging_area_taps
    return (_ANTIALIASED if antialias else _PLAIN).get(mode)


@replacement(F.interpolate)
def interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Leaves to PyTorch the mode "area", which is pooling, the smoothing of integers, and all errors."""
    count = input.dim() - 2
    given = scale_factor if size is None else size
    if (size is None) == (scale_factor is None) or (isinstance(given, (list, tuple)) and len(given) != count):
        return NotImplemented
    if count not in (1, 2, 3) or _AXES_OF_MODES.get(mode, count) != count:
        return NotImplemented
    dtype = torch.float64 if input.dtype == torch.float64 or mode == "inter-area" else torch.float32
    axes = _interpolation_axes(input, size, scale_factor, bool(recompute_scale_factor), bool(align_corners), dtype)

    if mode in _NEAREST_SHIFTS and align_corners is None and not antialias:
        for number, axis in enumerate(axes, 2):
            input = _take(
                input, number, axis.clamped(((axis.numbers() + _NEAREST_SHIFTS[mode]) * axis.step).float()).flatten()
            )
        return input
    taps = _taps_of_mode(mode, antialias, axes)
    if taps is None or not input.is_floating_point():
        return NotImplemented
    y = input.to(wide(input.dtype))
    # Most of PyTorch's kernels copy an axis that keeps its size, whatever the scale. The area's copies only a whole
    # image, and the plain bicubic one nothing.
    scales_all = taps is _cubic_taps or (mode == "inter-area" and any(axis.outputs != axis.inputs for axis in axes))
    for number, axis in enumerate(axes, 2):
        if axis.outputs != axis.inputs or scales_all:
            y = _RESAMPLE(y, *taps(axis), axis.outputs, number, False)
    return y.to(input.dtype)


def _reflected(positions: torch.Tensor, size: int) -> torch.Tensor:
    return size - 1 - (size - 1 - positions.abs()).abs()


def _replicated(positions: torch.Tensor, size: int) -> torch.Tensor:
    return positions.clamp(0, size - 1)


def _padded_axes(source_of: Any, x: torch.Tensor, padding: list[int]) -> list[tuple[int, torch.Tensor]]:
    """Each padded axis, with the position in `x` of each of its outputs. PyTorch lists the last axis first."""
    margins = zip(range(x.dim() - 1, -1, -1), padding[::2], padding[1::2])
    return [
        (axis, source_of(torch.arange(-before, x.shape[axis] + after), x.shape[axis]))
        for axis, before, after in margins
    ]


def _pad(source_of: Any, x: torch.Tensor, padding: list[int]) -> torch.Tensor:
    for axis, sources in _padded_axes(source_of, x, padding):
        x = _take(x, axis, sources)
    return x


def _pad_gradient(source_of: Any, dy: torch.Tensor, x: torch.Tensor, padding: list[int]) -> torch.Tensor:
    for axis, sources in _padded_axes(source_of, x, padding):
        if dy.is_complex():
            dy = dy.new_zeros(ops.replaced(dy.shape, axis, x.shape[axis])).index_add(axis, sources, dy)
        else:
            dy = _RESAMPLE(dy, torch.ones(sources.shape[0], 1), sources.unsqueeze(1), x.shape[axis], axis, True)
    return dy


def _add_padding(name: str, source_of: Callable[[torch.Tensor, int], torch.Tensor]) -> None:
    for axes in 1, 2, 3:
        decomposition(getattr(aten, f"{name}_pad{axes}d").default)(functools.partial(_pad, source_of))
        decomposition(getattr(aten, f"{name}_pad{axes}d_backward").default)(functools.partial(_pad_gradient, source_of))


_add_padding("reflection", _reflected)
_add_padding("replication", _replicated)
