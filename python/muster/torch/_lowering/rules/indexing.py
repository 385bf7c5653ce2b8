"""Ops that read or write at indices or under masks. An index that PyTorch would refuse fails the computation."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Optional

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import (
    Array,
    Operand,
    Shape,
    as_array,
    broadcast_shapes,
    emit,
    inverse,
    permute,
    reshape,
    where,
)
from muster.torch._lowering.dtypes import is_exact
from muster.torch._lowering.registry import replacement, rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten

# An entry for each of the first axes, where None takes a whole axis. A mask covers as many axes as it has.
Indices = Sequence[Optional[Array]]


def _is_mask(index: Array) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


@dataclasses.dataclass
class _Selection:
    """NumPy's advanced indexing, as coordinates into a tensor whose indexed axes come first."""

    order: list[int]  # Brings the indexed axes to the front.
    coordinates: Array
    shape: Shape  # Of what the coordinates pick there.
    result_order: list[int]  # Turns that into PyTorch's result.


def _index_by_axis(x: Array, indices: Indices) -> dict[int, Array]:
    by_axis, axis = {}, 0
    for index in indices:
        if index is not None and _is_mask(index):
            found = ops.nonzero(index)
            by_axis.update({axis + i: ops.select(found, 1, i) for i in range(index.rank)})
            axis += index.rank
            continue
        if index is not None:
            by_axis[axis] = ops.wrapped(index, x.shape[axis])
        axis += 1
    return by_axis


def _select(x: Array, by_axis: dict[int, Array]) -> _Selection:
    axes, others = list(by_axis), [axis for axis in range(x.rank) if axis not in by_axis]
    common = broadcast_shapes(*(index.shape for index in by_axis.values()))
    coordinates = ops.stack([ops.broadcast_to(index, common) for index in by_axis.values()], -1)
    shape = (*common, *(x.shape[axis] for axis in others))

    # The indices' own axes take the place of neighbouring indexed axes, and otherwise come first.
    leading = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    rest = list(range(len(common), len(shape)))
    return _Selection(axes + others, coordinates, shape, [*rest[:leading], *range(len(common)), *rest[leading:]])


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(out: Ref, x: Array, indices: Indices) -> Array:
    by_axis = _index_by_axis(x, indices)
    if len(by_axis) == 1:
        ((axis, picked),) = by_axis.items()
        return ops.take(x, picked, axis)
    selection = _select(x, by_axis)
    picked = emit("GatherNd", [permute(x, selection.order), selection.coordinates], x.dtype, selection.shape)
    return permute(picked, selection.result_order)


@rule(aten.index_put.default, aten._index_put_impl, aten._unsafe_index_put)
def index_put(out: Ref, x: Array, indices: Indices, values: Array, accumulate: bool, unsafe: bool = False) -> Array:
    values = values.to(x.dtype)
    (first, mask), *more = ((axis, index) for axis, index in enumerate(indices) if index is not None)
    if not more and _is_mask(mask) and values.size == 1:
        # Every size stays known, as it would not if the mask became indices.
        value, mask = reshape(values, []), reshape(mask, mask.shape + (1,) * (x.rank - first - mask.rank))
        return where(mask, x + value if accumulate else value, x)

    selection = _select(x, _index_by_axis(x, indices))
    values = reshape(values, values.shape[max(values.rank - len(selection.shape), 0) :])
    values = ops.broadcast_to(values, [selection.shape[axis] for axis in selection.result_order])
    updates = permute(values, inverse(selection.result_order))
    written = ops.scatter_nd(
        "Add" if accumulate else "Update", permute(x, selection.order), selection.coordinates, updates
    )
    return permute(written, inverse(selection.order))


@rule(aten.index_select)
def index_select(out: Ref, x: Array, dim: int, index: Array) -> Array:
    return reshape(ops.take(ops.at_least_1d(x), index, dim), out.shape)


def _write_slices(mode: str, x: Array, dim: int, index: Array, source: Array) -> Array:
    target, index = ops.at_least_1d(x), ops.at_least_1d(index)
    source = reshape(source, ops.replaced(target.shape, dim, index.size))
    return reshape(ops.scatter(mode, target, index, source, dim), x.shape)


@rule(aten.index_add)
def index_add(out: Ref, x: Array, dim: int, index: Array, source: Array, alpha: Operand) -> Array:
    x, source = x.widened(), source.widened()
    return _write_slices("Add", x, dim, index, source if alpha == 1 else source * as_array(alpha, x.dtype))


@rule(aten.index_copy)
def index_copy(out: Ref, x: Array, dim: int, index: Array, source: Array) -> Array:
    return _write_slices("Update", x, dim, index, source)


@rule(aten.index_fill)
def index_fill(out: Ref, x: Array, dim: int, index: Array, value: Operand) -> Array:
    shape = ops.at_least_1d(x).shape
    source = ops.full(ops.replaced(shape, dim, index.size), value, x.dtype)
    return _write_slices("Update", x, dim, ops.wrapped(index, shape[dim]), source)


@rule(aten.index_reduce)
def index_reduce(out: Ref, x: Array, dim: int, index: Array, source: Array, reduce: str, include_self: bool) -> Array:
    source = ops.at_least_1d(source)
    index = ops.broadcast_to(reshape(index, ops.replaced([1] * source.rank, dim, index.size)), source.shape)
    return scatter(out, x, dim, index, source, reduce=reduce, include_self=include_self)


def _corner(x: Array, shape: Sequence[Size]) -> Array:
    for axis, size in enumerate(shape):
        x = ops.narrow(x, axis, 0, size)
    return x


@rule(aten.gather)
def gather(out: Ref, x: Array, dim: int, index: Array) -> Array:
    x, index = ops.at_least_1d(x), ops.at_least_1d(index)
    return reshape(ops.take_along(_corner(x, ops.replaced(index.shape, dim, x.shape[dim])), index, dim), out.shape)


@rule(aten.scatter_add)
def scatter_add(out: Ref, x: Array, dim: int, index: Array, src: Array) -> Array:
    return scatter(out, x, dim, index, src, reduce="sum")


@rule(aten.scatter, aten.scatter_reduce)
def scatter(
    out: Ref,
    x: Array,
    dim: int,
    index: Array,
    src: Array | None = None,
    value: Operand = None,
    reduce: str | None = None,
    include_self: bool = True,
) -> Array:
    if 0 in index.shape:
        return x
    x, index = ops.at_least_1d(x), ops.at_least_1d(index)
    updates = ops.full(index.shape, value, x.dtype) if src is None else _corner(ops.at_least_1d(src), index.shape)
    target = _corner(x, ops.replaced(index.shape, dim, x.shape[dim]))
    if reduce is None:
        written = ops.scatter_along("Update", target, index, updates, dim)
    else:
        reduce = {"add": "sum", "multiply": "prod"}.get(reduce, reduce)
        target, updates = (y.to(torch.int64) if y.dtype == torch.bool else y.widened() for y in (target, updates))
        written = _scatter_reduced(reduce, target, index, updates, dim, include_self).to(x.dtype)
    if written.shape != x.shape:
        bounds = [[0] * x.rank, written.shape, [1] * x.rank]
        written = emit("TensorStridedSliceUpdate", [x, *bounds, written], x.dtype, x.shape)
    return reshape(written, out.shape)


def _scatter_reduced(reduce: str, x: Array, index: Array, updates: Array, dim: int, include_self: bool) -> Array:
    def put(mode: str, target: Array, values: Operand) -> Array:
        values = values if isinstance(values, Array) else ops.full(index.shape, values, target.dtype)
        return ops.scatter_along(mode, target, index, values, dim)

    if reduce in ("amax", "amin"):
        # Any of a place's updates can stand in for the value that is to be left out.
        extremes = put("Max" if reduce == "amax" else "Min", x if include_self else put("Update", x, updates), updates)
        if is_exact(x.dtype):
            return extremes
        return put("Add", extremes, where(ops.is_nan(updates), updates, 0))  # The kernels pass over NaN.

    if reduce == "prod":
        places = ops.take_along(reshape(ops.arange(x.size), x.shape), index, dim)
        products = emit("UnsortedSegmentProd", [updates, places, x.size], x.dtype, [x.size])
        return (x if include_self else put("Update", x, 1)) * reshape(products, x.shape)

    total = put("Add", x if include_self else put("Update", x, 0), updates)
    if reduce == "sum":
        return total
    counts = ops.maximum(put("Add", ops.full(x.shape, int(include_self), torch.int64), 1), 1)
    return total // counts if is_exact(x.dtype) else total / counts


@rule(aten.take)
def take(out: Ref, x: Array, index: Array) -> Array:
    return ops.take(ops.flatten(x), ops.wrapped(index, x.size))


@rule(aten.put)
def put(out: Ref, x: Array, index: Array, source: Array, accumulate: bool) -> Array:
    places = ops.flatten(ops.wrapped(index, x.size))
    return reshape(ops.scatter("Add" if accumulate else "Update", ops.flatten(x), places, ops.flatten(source)), x.shape)


@rule(aten.nonzero)
def nonzero(out: Ref, x: Array) -> Array:
    return ops.nonzero(x)


@rule(aten.nonzero_static)
def first_nonzero(out: Ref, x: Array, size: Size, fill_value: int) -> Array:
    found = ops.nonzero(x)
    return ops.pad(found, [(0, size - found.shape[0]), (0, 0)], fill_value)


def _under(mask: Array, shape: Sequence[Size]) -> Array:
    """The positions in a flattened tensor at which the mask is set."""
    return ops.flatten(ops.nonzero(ops.flatten(ops.broadcast_to(mask, shape))))


@rule(aten.masked_select)
def masked_select(out: Ref, x: Array, mask: Array) -> Array:
    shape = broadcast_shapes(x.shape, mask.shape)
    return ops.take(ops.flatten(ops.broadcast_to(x, shape)), _under(mask, shape))


@rule(aten.masked_scatter)
def masked_scatter(out: Ref, x: Array, mask: Array, source: Array) -> Array:
    places = _under(mask, out.shape)
    updates = ops.take(ops.flatten(source), ops.arange(places.size))
    return reshape(ops.scatter("Update", ops.flatten(ops.broadcast_to(x, out.shape)), places, updates), out.shape)


@rule(aten.masked_scatter_backward)
def masked_scatter_backward(out: Ref, grad_output: Array, mask: Array, sizes: Any) -> Array:
    used = masked_select(out, grad_output, mask)
    return reshape(ops.pad(used, [(0, math.prod(out.shape) - used.size)]), out.shape)


@rule(aten.repeat_interleave.Tensor)
def repeat_interleave(out: Ref, repeats: Array, output_size: Size | None) -> Array:
    repeats = repeats.to(torch.int64)
    total = ops.reduce("Sum", repeats)
    ops.check(repeats >= 0, "repeats must not be negative")
    if output_size is not None:
        ops.check(total.eq(output_size), "output_size must be the sum of the repeats")
    places = emit("Range", [0, total, 1], torch.int64, [output_size])
    inputs = [ops.unsqueeze(ops.scan("Cumsum", repeats, 0), 0), ops.unsqueeze(places, 0)]
    return ops.squeeze(emit("UpperBound", inputs, torch.int64, inputs[1].shape, out_type=torch.int64), 0)


@replacement(torch.nn.functional.one_hot)
def one_hot(tensor: torch.Tensor, num_classes: Any = -1) -> Any:
    """PyTorch leaves out its check of the classes when it is traced."""
    if tensor.dtype != torch.int64:
        return NotImplemented
    if isinstance(num_classes, int) and num_classes == -1:
        num_classes = tensor.max().item() + 1
    aten._assert_async.msg(((tensor >= 0) & (tensor < num_classes)).all(), "a class of one_hot is out of range")
    return (tensor.unsqueeze(-1) == torch.arange(num_classes)).long()
