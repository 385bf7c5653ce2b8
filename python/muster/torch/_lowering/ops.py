"""Operations on arrays that many rules share. An axis may be negative, and a size may be symbolic."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from muster import _core
from muster.torch._lowering.array import (
    SCOPE,
    Array,
    Operand,
    as_array,
    elementwise,
    emit,
    inverse,
    nested_body,
    permute,
    reshape,
    untransposed,
    where,
)
from muster.torch._lowering.dtypes import is_exact
from muster.torch._trace import Ref, Size

# As the end of a slice, this is past the end of any axis.
END = 2**63 - 1


def _function(op: str, dtype: torch.dtype | None = None) -> Callable[..., Array]:
    return lambda *operands: elementwise(op, *operands, dtype=dtype)


exp, expm1, log, log1p = _function("Exp"), _function("Expm1"), _function("Log"), _function("Log1p")
sqrt, rsqrt, square = _function("Sqrt"), _function("Rsqrt"), _function("Square")
tanh, sigmoid, erf = _function("Tanh"), _function("Sigmoid"), _function("Erf")
floor, ceil, rint = _function("Floor"), _function("Ceil"), _function("Rint")
maximum, minimum = _function("Maximum"), _function("Minimum")  # NaN spreads.


def absolute(x: Array) -> Array:
    if x.dtype.is_complex:
        return elementwise("ComplexAbs", x, dtype=x.dtype.to_real())
    return elementwise("Abs", x) if x.dtype.is_signed else x


def sign(x: Array) -> Array:
    """It is 0 for NaN, as in PyTorch."""
    return elementwise("Sign", x) if x.dtype.is_complex else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def conjugate(x: Array) -> Array:
    return elementwise("Conj", x) if x.dtype.is_complex else x


def is_nan(x: Array) -> Array:
    return x.ne(x)


def clamp(x: Array, low: Operand | None, high: Operand | None) -> Array:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def check(condition: Array, message: str) -> None:
    """Fails the computation unless the condition holds for every element."""
    call = SCOPE.get().call
    place = f": {call.line.quoted()}" if call and call.line else ""
    _core.assert_(reduce("All", condition).expr, message + place)


def loop(count: Operand, step: Callable[..., Sequence[Array]], state: Sequence[Array]) -> list[Array]:
    """Replaces the state with `step(i, *state)` for each i below `count`. A step keeps the dtypes and the shapes."""
    start, end = [as_array(0, torch.int64), *state], as_array(count, torch.int64)

    def unpacked(carried: _core.Expr) -> list[Array]:
        return [Array(carried[i], x.dtype, x.shape) for i, x in enumerate(start)]

    def packed(arrays: Sequence[Array]) -> _core.Expr:
        # Identity gives each expression exactly its array's type, which the builder compares from step to step.
        return _core.make_tuple([emit("Identity", [x], y.dtype, y.shape).expr for x, y in zip(arrays, start)])

    def goes_on(carried: _core.Expr) -> _core.Expr:
        with nested_body():
            return (unpacked(carried)[0] < end).expr

    def advance(carried: _core.Expr) -> _core.Expr:
        with nested_body():
            i, *current = unpacked(carried)
            return packed([i + 1, *step(i, *current)])

    return unpacked(_core.while_(packed(start), goes_on, advance))[1:]


def replaced(sizes: Sequence[Any], axis: int, *new: Any) -> list[Any]:
    """The list with any number of entries in place of one."""
    axis %= len(sizes)
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]


def is_contiguous(ref: Ref) -> bool:
    shape = ref.shape
    return all(size == 1 or ref.strides[axis] == math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))


def full(shape: Sequence[Size], value: Operand, dtype: torch.dtype) -> Array:
    scalar = as_array(value, dtype)
    return emit("Fill", [list(shape), scalar], dtype, shape) if shape else scalar


def zeros(shape: Sequence[Size], dtype: torch.dtype) -> Array:
    return full(shape, 0, dtype)


def arange(count: Size) -> Array:
    return emit("Range", [0, count, 1], torch.int64, [count])


def positions(shape: Sequence[Size], axis: int) -> Array:
    """Each element's index along the axis, in a shape that broadcasts to `shape`."""
    return reshape(arange(shape[axis]), replaced([1] * len(shape), axis, shape[axis]))


def diagonal_numbers(shape: Sequence[Size]) -> Array:
    """Each element's column less its row, for matrices of this shape."""
    return arange(shape[-1]) - positions(shape[-2:], 0)


def smaller_size(first: Size, second: Size) -> Size:
    return min(first, second) if isinstance(first, int) and isinstance(second, int) else sympy.Min(first, second)


def bitcast(x: Array, dtype: torch.dtype) -> Array:
    """The same bytes. A narrower dtype adds a last axis, and a wider one takes it away."""
    pieces = x.dtype.itemsize // dtype.itemsize
    shape = x.shape if pieces == 1 else (*x.shape, pieces) if pieces > 1 else x.shape[:-1]
    return emit("Bitcast", [x], dtype, shape, type=dtype)


def broadcast_to(x: Array, shape: Sequence[Size]) -> Array:
    if (1,) * (len(shape) - x.rank) + x.shape == tuple(shape):
        return reshape(x, shape)
    if x.rank == len(shape) > 3 and x.shape[1] != 1 and math.prod(x.shape[2:]) == 1:
        # A value for each channel, as in the gradient of global pooling. The layers around it have the channels last.
        x = move_axis(
            reshape(dataclasses.replace(x, permuted_from=None), [x.shape[0], *x.shape[2:], x.shape[1]]), -1, 1
        )
    if x.permuted_from is not None and x.rank == len(shape):
        source, order = x.permuted_from
        return permute(broadcast_to(source, [shape[axis] for axis in inverse(order)]), order)
    return emit("BroadcastTo", [x, list(shape)], x.dtype, shape)


def flatten(x: Array, first: int = 0, last: int = -1) -> Array:
    """Merges the axes from `first` to `last`, both included."""
    first, end = x.axis(first), x.axis(last) + 1
    return reshape(x, [*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:]])


def unsqueeze(x: Array, axis: int) -> Array:
    axis %= x.rank + 1
    return reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])


def squeeze(x: Array, axis: int) -> Array:
    return reshape(x, replaced(x.shape, axis))


def at_least_1d(x: Array) -> Array:
    return x if x.shape else reshape(x, [1])


def move_axis(x: Array, source: int, target: int) -> Array:
    order = replaced(range(x.rank), source)
    order.insert(x.axis(target), x.axis(source))
    return permute(x, order)


def swap_axes(x: Array, first: int, second: int) -> Array:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


def concat(arrays: Sequence[Array], axis: int) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    sources, order = untransposed(arrays) or (arrays, range(arrays[0].rank))
    axis = order[axis]
    shape = replaced(sources[0].shape, axis, sum(x.shape[axis] for x in sources))
    return permute(emit("ConcatV2", [*sources, axis], sources[0].dtype, shape, N=len(sources)), order)


def stack(arrays: Sequence[Array], axis: int) -> Array:
    first = arrays[0]
    axis %= first.rank + 1
    shape = [*first.shape[:axis], len(arrays), *first.shape[axis:]]
    return emit("Pack", arrays, first.dtype, shape, axis=axis, N=len(arrays))


def slice_bounds(axis: int, start: Size, end: Size, step: Size) -> list[list[Size]]:
    """The `begin`, `end` and `strides` of StridedSlice and its relatives, for a slice of one axis."""
    return [[0] * axis + [start], [END] * axis + [end], [1] * axis + [step]]


def slice_axis(x: Array, axis: int, start: Size, end: Size, step: Size, count: Size) -> Array:
    """Python's `start:end:step`, which gives `count` entries."""
    if count == x.shape[axis]:
        return x
    source, order = x.permuted_from or (x, range(x.rank))
    axis = order[axis]
    bounds = slice_bounds(axis, start, end, step)
    return permute(emit("StridedSlice", [source, *bounds], x.dtype, replaced(source.shape, axis, count)), order)


def narrow(x: Array, axis: int, start: Size, count: Size, step: Size = 1) -> Array:
    """`count` entries of an axis, `step` apart, from `start` on. They must all exist."""
    return slice_axis(x, axis, start, start + count * step, step, count)


def select(x: Array, axis: int, index: Size) -> Array:
    """Drops the axis. A negative index counts from the end, and one out of range fails."""
    axis = x.axis(axis)
    bounds = slice_bounds(axis, index, END, 1)
    return emit("StridedSlice", [x, *bounds], x.dtype, replaced(x.shape, axis), shrink_axis_mask=1 << axis)


def pad(x: Array, margins: Sequence[tuple[Size, Size]], value: Operand = 0) -> Array:
    """Adds (before, after) entries to each of the last axes. A negative margin removes entries."""
    source, order = x.permuted_from or (x, range(x.rank))
    margins = [(0, 0)] * (x.rank - len(margins)) + list(margins)
    margins = [margins[axis] for axis in inverse(order)]
    added = [[_positive_part(margin) for margin in pair] for pair in margins]
    if any(pair != [0, 0] for pair in added):
        shape = [size + sum(pair) for size, pair in zip(source.shape, added)]
        source = emit("PadV2", [source, added, as_array(value, x.dtype)], x.dtype, shape)
    for axis, pair in enumerate(margins):
        before, after = (_positive_part(-margin) for margin in pair)
        source = narrow(source, axis, before, source.shape[axis] - before - after)
    return permute(source, order)


def _positive_part(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else sympy.Max(size, 0)


def flip(x: Array, axes: Sequence[int]) -> Array:
    return emit("ReverseV2", [x, [x.axis(axis) for axis in axes]], x.dtype, x.shape) if x.shape and axes else x


def reduce(op: str, x: Array, axes: Sequence[int] | None = None, keep: bool = False) -> Array:
    """`op` is Sum, Prod, Mean, Max, Min, All or Any. `axes` of None means all, and an empty list means none."""
    if not x.shape or (axes is not None and not axes):
        return x
    source, order = x.permuted_from or (x, range(x.rank))
    reduced = sorted({order[axis] for axis in (range(x.rank) if axes is None else axes)})
    left = [axis for axis in range(x.rank) if keep or axis not in reduced]
    shape = [1 if axis in reduced else source.shape[axis] for axis in left]
    result = emit(op, [source, reduced], x.dtype, shape, keep_dims=keep)
    return permute(result, [left.index(axis) for axis in order if axis in left])


def sum_to(x: Array, shape: Sequence[Size]) -> Array:
    """The gradient of broadcasting from `shape`."""
    added = x.rank - len(shape)
    axes = [axis for axis in range(x.rank) if axis < added or (shape[axis - added] == 1 and x.shape[axis] != 1)]
    return reshape(reduce("Sum", x, axes), shape)


def scan(op: str, x: Array, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Array:
    """`op` is Cumsum, Cumprod or CumulativeLogsumexp."""
    return emit(op, [x, x.axis(axis)], x.dtype, x.shape, exclusive=exclusive, reverse=reverse)


def position_of_extreme(op: str, x: Array, axis: int) -> Array:
    """`op` is Max or Min. Drops the axis. The first of equal elements wins, and NaN wins over all others."""
    if not is_exact(x.dtype):
        # The kernels pass over NaN, and take an infinity for the last finite number.
        x, op = x.eq(reduce(op, x, [axis], keep=True)) | is_nan(x), "Max"
    return emit(f"Arg{op}", [x, x.axis(axis)], torch.int64, replaced(x.shape, axis))


def nonzero(x: Array) -> Array:
    """A row of coordinates for each element that is not 0."""
    found = emit("Where", [at_least_1d(x.to(torch.bool))], torch.int64, [None, max(x.rank, 1)])
    return narrow(found, 1, 0, x.rank)


def wrapped(indices: Array, size: Size) -> Array:
    """Counts negative indices from the end. One that is out of range stays so."""
    indices = indices.to(torch.int64)
    return where(indices < 0, indices + size, indices)


def take(x: Array, indices: Array, axis: int = 0, batch_axes: int = 0) -> Array:
    """Puts the axes of `indices` in place of `axis`, but for the first `batch_axes`, which it shares with `x`.

    Here and below, an index that is negative or too large fails the computation.
    """
    shape = replaced(x.shape, axis, *indices.shape[batch_axes:])
    return emit("GatherV2", [x, indices, x.axis(axis)], x.dtype, shape, batch_dims=batch_axes)


def take_along(x: Array, indices: Array, axis: int) -> Array:
    """As `torch.gather`, for indices with the sizes of `x` on all other axes."""
    taken = take(move_axis(x, axis, -1), move_axis(indices, axis, -1), -1, batch_axes=x.rank - 1)
    return move_axis(taken, -1, axis)


def scatter_nd(mode: str, x: Array, coordinates: Array, updates: Array) -> Array:
    """`mode` is Update, Add, Min or Max. The last axis of `coordinates` indexes the first axes of `x`.

    Updates are applied in order, so with Update the last one for a place stays.
    """
    if 0 in updates.shape:
        return x
    count, depth = math.prod(coordinates.shape[:-1]), coordinates.shape[-1]
    inputs = [x, reshape(coordinates, [count, depth]), reshape(updates, [count, *x.shape[depth:]])]
    return emit(f"TensorScatter{mode}", inputs, x.dtype, x.shape)


def scatter(mode: str, x: Array, indices: Array, updates: Array, axis: int = 0) -> Array:
    """The inverse of `take`, for indices with one axis."""
    result = scatter_nd(mode, move_axis(x, axis, 0), unsqueeze(indices, -1), move_axis(updates, axis, 0))
    return move_axis(result, 0, axis)


def scatter_along(mode: str, x: Array, indices: Array, updates: Array, axis: int) -> Array:
    """The inverse of `take_along`. The updates have the shape of the indices."""
    axis = x.axis(axis)
    grid = [math.prod(x.shape[:axis]), indices.shape[axis], math.prod(x.shape[axis + 1 :])]
    parts = [positions(grid, 0), reshape(indices.to(torch.int64), grid), positions(grid, 2)]
    # The index keeps a coordinate of its own, so that the kernel checks it against the size of its axis.
    used = [i for i in range(3) if i == 1 or grid[i] != 1]
    coordinates = stack([broadcast_to(parts[i], grid) for i in used], -1)
    target = reshape(x, [x.shape[axis] if i == 1 else grid[i] for i in used])
    return reshape(scatter_nd(mode, target, coordinates, updates), x.shape)
