"""Ops that rank, search and count. As in PyTorch, NaN sorts above all numbers, and equal elements keep their order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import (
    Array,
    Operand,
    Unsupported,
    as_array,
    emit,
    emit_several,
    reshape,
    where,
)
from muster.torch._lowering.dtypes import is_exact, promoted
from muster.torch._lowering.registry import decomposition, rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten

# Values, and their positions along the last axis.
Ranked = tuple[Array, Array]


def _rows(x: Array, dim: int) -> Array:
    """The tensor with this axis last, in a dtype that the kernels can order."""
    return ops.move_axis(ops.at_least_1d(x.to(torch.uint8) if x.dtype == torch.bool else x), dim, -1)


def _restored(out: Sequence[Ref], ranked: Ranked, dim: int) -> list[Array]:
    """Undoes `_rows`. A last axis of size 1 goes if the result lacks it."""
    return [reshape(ops.move_axis(x, -1, dim), out[0].shape) for x in ranked]


def _largest(rows: Array, count: Size) -> Ranked:
    shape = [*rows.shape[:-1], count]
    results = [(rows.dtype, shape), (torch.int64, shape)]
    values, indices = emit_several("TopKV2", [rows, count], results, index_type=torch.int64)
    return values, indices


def _ascending(rows: Array) -> Ranked:
    # The kernel puts the first of equals first, and they must still be so when its result is reversed.
    length = rows.shape[-1]
    values, indices = _largest(ops.flip(rows, [-1]), length)
    return ops.flip(values, [-1]), (length - 1) - ops.flip(indices, [-1])


def _at(ranked: Ranked, places: Array) -> Ranked:
    return ops.take_along(ranked[0], places, -1), ops.take_along(ranked[1], places, -1)


def _slice(ranked: Ranked, start: Size, count: Size) -> Ranked:
    places = ops.arange(count) + start  # Unlike a slice, these fail if there are too few elements.
    return ops.take(ranked[0], places, -1), ops.take(ranked[1], places, -1)


@rule(aten.sort.default, aten.sort.stable)
def sort(out: Sequence[Ref], x: Array, dim: int, descending: bool, stable: bool | None = True) -> list[Array]:
    rows = _rows(x, dim)
    return _restored(out, _largest(rows, rows.shape[-1]) if descending else _ascending(rows), dim)


@rule(aten.topk)
def top(out: Sequence[Ref], x: Array, k: Size, dim: int, largest: bool, sorted: bool) -> list[Array]:
    rows = _rows(x, dim)
    return _restored(out, _largest(rows, k) if largest else _slice(_ascending(rows), 0, k), dim)


@rule(aten.kthvalue)
def kth_value(out: Sequence[Ref], x: Array, k: Size, dim: int, keepdim: bool) -> list[Array]:
    return _restored(out, _slice(_ascending(_rows(x, dim)), k - 1, 1), dim)


def _median(rows: Array, skips_nan: bool) -> Ranked:
    numbers = ops.reduce("Sum", (~ops.is_nan(rows)).to(torch.int64), [-1], keep=True)
    middle = where(numbers > 0, numbers - 1, rows.shape[-1]) // 2
    return _at(_ascending(rows), middle if skips_nan else where(numbers < rows.shape[-1], numbers, middle))


def _median_of_all(skips_nan: bool) -> Callable[..., Array]:
    def median(out: Ref, x: Array) -> Array:
        # The median of no floats is NaN. One more NaN gives that, and changes no other median that skips NaN.
        if is_exact(x.dtype):
            return reshape(_median(ops.flatten(x), True)[0], [])
        middle = reshape(_median(ops.pad(ops.flatten(x), [(0, 1)], math.nan), True)[0], [])
        return middle if skips_nan else where(ops.reduce("Any", ops.is_nan(x)), math.nan, middle)

    return median


def _median_along(skips_nan: bool) -> Callable[..., list[Array]]:
    return lambda out, x, dim, keepdim: _restored(out, _median(_rows(x, dim), skips_nan), dim)


rule(aten.median.default)(_median_of_all(False))
rule(aten.nanmedian.default)(_median_of_all(True))
rule(aten.median.dim)(_median_along(False))
rule(aten.nanmedian.dim)(_median_along(True))


def _search(rows: Array, values: Array, right: bool) -> Array:
    """Where each value would go in its sorted row. A single row serves all values."""
    count = math.prod(rows.shape[:-1])
    matrix = reshape(values, [count, values.shape[-1] if rows.rank > 1 else values.size])
    inputs = [reshape(rows, [count, rows.shape[-1]]), matrix]
    places = emit("UpperBound" if right else "LowerBound", inputs, torch.int64, matrix.shape, out_type=torch.int64)
    return where(ops.is_nan(values), rows.shape[-1], reshape(places, values.shape))


@rule(aten.searchsorted, aten.bucketize)
def search_sorted(
    out: Ref,
    x: Operand,
    out_int32: bool,
    right: bool,
    sorted_sequence: Array | None = None,
    boundaries: Array | None = None,
    side: str | None = None,
    sorter: Array | None = None,
) -> Array:
    rows = boundaries if sorted_sequence is None else sorted_sequence
    assert rows is not None
    rows = rows if sorter is None else ops.take_along(rows, sorter, -1)
    dtype = promoted(rows, x)
    return _search(rows.to(dtype), as_array(x, dtype), right or side == "right")


@rule(aten.mode)
def mode(out: Sequence[Ref], x: Array, dim: int, keepdim: bool) -> list[Array]:
    values, indices = _ascending(_rows(x, dim))
    run_lengths = ops.positions(values.shape, -1) - _search(values, values, right=False)
    return _restored(
        out, _at((values, indices), ops.unsqueeze(ops.position_of_extreme("Max", run_lengths, -1), -1)), dim
    )


def _running_extreme(is_better: Callable[[Array, Array], Array]) -> Callable[..., list[Array]]:
    def scan(out: Sequence[Ref], x: Array, dim: int) -> list[Array]:
        rows = _rows(x, dim)
        length, places = rows.shape[-1], ops.positions(rows.shape, -1)

        def double(step: Array, values: Array, indices: Array) -> Ranked:
            """From the best of the last 2^step elements to the best of twice as many. The later of equals wins."""
            before = ops.flatten(ops.maximum(places - 2**step, 0))
            earlier = ops.take(values, before, -1)
            stays = ops.is_nan(values) | is_better(values, earlier)
            return where(stays, values, earlier), where(stays, indices, ops.take(indices, before, -1))

        steps = ops.ceil(ops.log(as_array(length + 1, torch.float64)) / math.log(2))
        values, indices = ops.loop(steps, double, [rows, ops.broadcast_to(places, rows.shape)])
        return _restored(out, (values, indices), dim)

    return scan


rule(aten.cummax)(_running_extreme(lambda x, y: x >= y))
rule(aten.cummin)(_running_extreme(lambda x, y: x <= y))


def _distinct(x: Array, dim: int | None, consecutive: bool) -> list[Array]:
    """The distinct slices along an axis, the number of each slice among them, and how often each occurs."""
    slices = ops.flatten(x) if dim is None else ops.move_axis(x, dim, 0)
    count, width = slices.shape[0], math.prod(slices.shape[1:])
    matrix, order = reshape(slices, [count, width]), ops.arange(count)
    if not consecutive:
        if not isinstance(width, int):
            raise Unsupported("on slices whose size varies")
        for column in reversed(range(width)):  # Each sort keeps the order that the later columns gave.
            order = ops.take(order, _ascending(_rows(ops.take(ops.select(matrix, 1, column), order), 0))[1])

    ordered = ops.take(matrix, order)
    previous = emit("Roll", [ordered, [1], [0]], ordered.dtype, ordered.shape)
    is_first = ops.reduce("Any", ordered.ne(previous), [1]) | ops.arange(count).eq(0)
    values = ops.take(slices, ops.take(order, ops.flatten(ops.nonzero(is_first))))
    groups = ops.scan("Cumsum", is_first.to(torch.int64), 0) - 1
    inverse = ops.scatter("Update", groups, order, groups)
    counts = ops.scatter("Add", ops.zeros(values.shape[:1], torch.int64), groups, ops.full([count], 1, torch.int64))
    return (
        [values, reshape(inverse, x.shape), counts] if dim is None else [ops.move_axis(values, 0, dim), inverse, counts]
    )


@rule(aten._unique, aten._unique2, aten.unique_dim)
def unique(
    out: Sequence[Ref], x: Array, sorted: bool, return_inverse: bool, return_counts: bool = False, dim: Any = None
) -> list[Array]:
    return _distinct(x, dim, consecutive=False)  # PyTorch's CPU kernel always sorts, too.


@rule(aten.unique_consecutive)
def unique_consecutive(
    out: Sequence[Ref], x: Array, return_inverse: bool, return_counts: bool, dim: Any
) -> list[Array]:
    return _distinct(x, dim, consecutive=True)


def _on_ranks(op: Any) -> Callable[..., Any]:
    """PyTorch 2.11 traces the positions and the counts in the dtype of the input, which is right only for int64."""

    def distinct(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.dtype == torch.int64:
            return NotImplemented
        flat, count = x.flatten(), x.numel()
        # No NaN equals another, so each gets a rank of its own.
        ranks = torch.where(flat != flat, torch.arange(count) + count, torch.searchsorted(flat.sort().values, flat))
        found, *others = op(ranks.view(x.shape), *args, **kwargs)
        return flat.new_zeros(2 * count).index_put((ranks,), flat)[found], *others

    return distinct


for _op in aten._unique, aten._unique2, aten.unique_dim, aten.unique_consecutive:
    decomposition(_op)(_on_ranks(_op))


@decomposition(aten.bincount)
def sum_in_bins(x: torch.Tensor, weights: torch.Tensor | None = None, minlength: Any = 0) -> Any:
    if weights is None:
        return NotImplemented
    weights = weights if weights.dtype == torch.float32 else weights.double()
    return weights.new_zeros(aten.bincount(x, None, minlength).shape).index_add(0, x.long(), weights)


@rule(aten.bincount)
def count_bins(out: Ref, x: Array, minlength: Size) -> Array:
    x = x.to(torch.int64)
    length = ops.maximum(ops.reduce("Max", x) + 1, minlength)
    bins = emit("Fill", [[length], as_array(0, out.dtype)], out.dtype, [None])
    return ops.scatter("Add", bins, x, ops.full(x.shape, 1, out.dtype))


@rule(aten.histc)
def histogram(out: Ref, x: Array, bins: int, min: float, max: float) -> Array:
    x = ops.flatten(x.widened())
    low, high = as_array(min, x.dtype), as_array(max, x.dtype)
    if min == max:
        low, high = ops.reduce("Min", x), ops.reduce("Max", x)
        low, high = low - low.eq(high), high + low.eq(high)
    inside = (x >= low) & (x <= high)
    places = ops.minimum(where(inside, (x - low) * bins / (high - low), 0).to(torch.int64), bins - 1)
    return ops.scatter("Add", ops.zeros([bins], torch.int64), places, inside.to(torch.int64))
