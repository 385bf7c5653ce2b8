"""Ops that copy or rearrange elements by position, and the inverses through which writes and gradients reach a base.

Arrays are dense and never change, so a view is a copy, or shares its source's elements if it keeps their order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, Operand, as_array, emit, emit_several, inverse, permute, reshape, where
from muster.torch._lowering.registry import rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten


@rule(aten.clone, aten.alias, aten.detach, aten._to_copy, aten.lift_fresh)
def identity(out: Ref, x: Array) -> Array:
    return x


@rule(torch.ops.prims.convert_element_type)
def convert(out: Ref, a: Array) -> Array:
    """Some of PyTorch's decompositions cast with this, and its own form in ATen writes to a tensor."""
    return a


@rule(aten.copy.default)
def copy(out: Ref, x: Array, src: Operand) -> Array:
    return ops.broadcast_to(as_array(src, out.dtype), out.shape)


@rule(aten.view.default, aten._unsafe_view, aten._reshape_alias, aten.squeeze, aten.unsqueeze)
def view(out: Ref, *operands: Any) -> Array:
    return reshape(operands[0], out.shape)


@rule(aten.view.dtype, aten.view_as_real, aten.view_as_complex)
def view_as_dtype(out: Ref, x: Array) -> Array:
    pieces = out.dtype.itemsize // x.dtype.itemsize
    x = reshape(x, [*out.shape, pieces]) if pieces > 1 else x
    return reshape(ops.bitcast(x, torch.uint8 if out.dtype == torch.bool else out.dtype), out.shape)


@rule(aten.expand)
def expand(out: Ref, x: Array, size: Any, implicit: bool) -> Array:
    return ops.broadcast_to(x, out.shape)


@rule(aten.permute)
def permute_axes(out: Ref, x: Array, dims: Sequence[int]) -> Array:
    return permute(x, dims)


@rule(aten.transpose, aten.t)
def transpose(out: Ref, x: Array, dim0: int = 0, dim1: int = -1) -> Array:
    return ops.swap_axes(x, dim0, dim1) if x.shape else x


def _interval(x: Array, dim: int, start: Size | None, end: Size | None, step: Size) -> list[list[Size]]:
    return ops.slice_bounds(x.axis(dim), 0 if start is None else start, ops.END if end is None else end, step)


@rule(aten.slice.Tensor)
def slice_axis(out: Ref, x: Array, dim: int, start: Size | None, end: Size | None, step: Size) -> Array:
    return ops.slice_axis(x, dim, 0 if start is None else start, ops.END if end is None else end, step, out.shape[dim])


@rule(aten.slice_scatter)
def slice_scatter(out: Ref, x: Array, src: Array, dim: int, start: Size | None, end: Size | None, step: Size) -> Array:
    if src.shape == x.shape:
        return src
    return emit(
        "TensorStridedSliceUpdate", [x, *_interval(x, dim, start, end, step), src.to(x.dtype)], x.dtype, x.shape
    )


@rule(aten.slice_backward)
def slice_backward(
    out: Ref, grad_output: Array, input_sizes: Any, dim: int, start: Size, end: Size, step: Size
) -> Array:
    if grad_output.shape == out.shape:
        return grad_output
    bounds = _interval(grad_output, dim, start, end, step)
    return emit("StridedSliceGrad", [out.shape, *bounds, grad_output], out.dtype, out.shape)


@rule(aten.select.int)
def select(out: Ref, x: Array, dim: int, index: Size) -> Array:
    return ops.select(x, dim, index)


@rule(aten.select_scatter)
def select_scatter(out: Ref, x: Array, src: Array, dim: int, index: Size) -> Array:
    inputs = [x, *_interval(x, dim, index, None, 1), src.to(x.dtype)]
    return emit("TensorStridedSliceUpdate", inputs, x.dtype, x.shape, shrink_axis_mask=1 << x.axis(dim))


@rule(aten.select_backward)
def select_backward(out: Ref, grad_output: Array, input_sizes: Any, dim: int, index: Size) -> Array:
    axis = dim % len(out.shape)
    inputs = [out.shape, *ops.slice_bounds(axis, index, ops.END, 1), grad_output]
    return emit("StridedSliceGrad", inputs, out.dtype, out.shape, shrink_axis_mask=1 << axis)


@rule(aten.split.Tensor, aten.split_with_sizes, aten.unsafe_split, aten.unsafe_split_with_sizes)
def split(out: list[Ref], x: Array, dim: int, split_size: Any = None, split_sizes: Any = None) -> list[Array]:
    parts, start = [], 0
    for part in out:
        parts.append(ops.narrow(x, dim, start, part.shape[dim]))
        start += part.shape[dim]
    return parts


@rule(aten.unbind.int)
def unbind(out: list[Ref], x: Array, dim: int) -> list[Array]:
    return emit_several("Unpack", [x], [(part.dtype, part.shape) for part in out], axis=x.axis(dim), num=len(out))


@rule(aten.cat)
def concatenate(out: Ref, tensors: Sequence[Array], dim: int) -> Array:
    # An empty vector may stand among tensors of any rank.
    return ops.concat([x.to(out.dtype) for x in tensors if x.shape != (0,)], dim)


@rule(aten.stack)
def stack(out: Ref, tensors: Sequence[Array], dim: int) -> Array:
    return ops.stack([x.to(out.dtype) for x in tensors], dim)


@rule(aten.repeat)
def repeat(out: Ref, x: Array, repeats: Sequence[Size]) -> Array:
    x = reshape(x, (1,) * (len(repeats) - x.rank) + x.shape)
    return emit("Tile", [x, repeats], x.dtype, out.shape)


@rule(aten.flip)
def flip(out: Ref, x: Array, dims: Sequence[int]) -> Array:
    return ops.flip(x, dims)


@rule(aten.roll)
def roll(out: Ref, x: Array, shifts: Sequence[Size], dims: Sequence[int]) -> Array:
    source = x if dims else ops.flatten(x)
    return reshape(emit("Roll", [source, shifts, dims or [0]], x.dtype, source.shape), x.shape)


@rule(aten.constant_pad_nd)
def pad(out: Ref, x: Array, pad: Sequence[Size], value: Operand) -> Array:
    return ops.pad(x, list(zip(pad[::2], pad[1::2]))[::-1], value)


@rule(aten.tril)
def lower_triangle(out: Ref, x: Array, diagonal: Size) -> Array:
    return where(ops.diagonal_numbers(x.shape) <= diagonal, x, as_array(0, x.dtype))


@rule(aten.triu)
def upper_triangle(out: Ref, x: Array, diagonal: Size) -> Array:
    return where(ops.diagonal_numbers(x.shape) >= diagonal, x, as_array(0, x.dtype))


def _matrices_last(x: Array, dim1: int, dim2: int) -> list[int]:
    pair = [x.axis(dim1), x.axis(dim2)]
    return [axis for axis in range(x.rank) if axis not in pair] + pair


def _diagonal_start(matrices: Array, offset: int) -> Size:
    return offset if offset >= 0 else -offset * matrices.shape[-1]


@rule(aten.diagonal.default)
def diagonal(out: Ref, x: Array, offset: int, dim1: int, dim2: int) -> Array:
    matrices = permute(x, _matrices_last(x, dim1, dim2))
    start, step = _diagonal_start(matrices, offset), matrices.shape[-1] + 1
    return ops.narrow(ops.flatten(matrices, -2), -1, start, out.shape[-1], step)


@rule(aten.diagonal_scatter)
def diagonal_scatter(out: Ref, x: Array, src: Array, offset: int, dim1: int, dim2: int) -> Array:
    order = _matrices_last(x, dim1, dim2)
    matrices = permute(x, order)
    flat, start, step = ops.flatten(matrices, -2), _diagonal_start(matrices, offset), matrices.shape[-1] + 1
    written = slice_scatter(out, flat, src, -1, start, start + src.shape[-1] * step, step)
    return permute(reshape(written, matrices.shape), inverse(order))


@rule(aten.diag_embed)
def diagonal_matrices(out: Ref, x: Array, offset: int, dim1: int, dim2: int) -> Array:
    return diagonal_scatter(out, ops.zeros(out.shape, out.dtype), x, offset, dim1, dim2)


def _addresses(shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Array:
    """The place in storage of each element of a strided tensor."""
    addresses = as_array(offset, torch.int64)
    for axis, stride in enumerate(strides):
        addresses = addresses + ops.positions(shape, axis) * stride
    return addresses


@rule(aten.unfold)
def unfold(out: Ref, x: Array, dimension: int, size: int, step: int) -> Array:
    if not x.shape:
        return reshape(x, out.shape)
    axis = x.axis(dimension)
    return ops.move_axis(ops.take(x, _addresses([out.shape[axis], size], [step, 1], 0), axis), axis + 1, -1)


@rule(aten.unfold_backward)
def unfold_backward(out: Ref, grad_in: Array, input_sizes: Any, dim: int, size: int, step: int) -> Array:
    if not out.shape:
        return ops.reduce("Sum", grad_in)
    axis = dim % len(out.shape)
    windows = ops.flatten(ops.move_axis(grad_in.widened(), -1, axis + 1), axis, axis + 1)
    addresses = ops.flatten(_addresses([grad_in.shape[axis], size], [step, 1], 0))
    windows = ops.broadcast_to(windows, ops.replaced(out.shape, axis, addresses.size))  # istft counts on this.
    return ops.scatter("Add", ops.zeros(out.shape, windows.dtype), addresses, windows, axis)


def _storage(x: Array) -> Array:
    """The vector in which PyTorch would hold `x`, with whatever else the tensor that it is a view of has there."""
    base = x.base if x.base is not None and x.base.dtype == x.dtype else x
    assert base.ref is not None
    shape, strides, offset = base.shape, base.ref.strides, base.ref.offset
    if offset == 0 and ops.is_contiguous(base.ref):
        return ops.flatten(base)
    extent = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    return _stored(ops.zeros([extent], base.dtype), _addresses(shape, strides, offset), base)


def _stored(storage: Array, addresses: Array, x: Array) -> Array:
    return ops.scatter("Update", storage, ops.flatten(addresses), ops.flatten(x.to(storage.dtype)))


@rule(aten.as_strided)
def as_strided(out: Ref, x: Array, size: Any, stride: Any, storage_offset: Size | None) -> Array:
    return ops.take(_storage(x), _addresses(size, stride, out.offset if storage_offset is None else storage_offset))


@rule(aten.as_strided_scatter)
def as_strided_scatter(out: Ref, x: Array, src: Array, size: Any, stride: Any, storage_offset: Size | None) -> Array:
    assert x.ref is not None
    written = _stored(
        _storage(x), _addresses(size, stride, x.ref.offset if storage_offset is None else storage_offset), src
    )
    return ops.take(written, _addresses(x.shape, x.ref.strides, x.ref.offset))


@rule(aten.resize)
def resize(out: Ref, x: Array, size: Any) -> Array:
    assert x.ref is not None
    storage = _storage(x)
    missing = x.ref.offset + math.prod(out.shape) - storage.size
    return ops.take(ops.pad(storage, [(0, missing)]), _addresses(out.shape, out.strides, x.ref.offset))
