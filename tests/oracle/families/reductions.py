"""Reductions, scans, searching, counting and segments."""

import itertools

import numpy as np
import tensorflow as tf
from dtypes import INDICES, WIDE_FLOATS, array, extremes, f32, f64, i32, i64, strings, supported
from recorder import EXACT, Cases, close

NAN = np.nan
INF = np.inf


def _reductions(c: Cases) -> None:
    for op in ["Sum", "Prod", "Mean", "Min", "Max", "All", "Any"]:
        for dtype in [tf.bool] if op in ("All", "Any") else supported(op):
            for axis in [0, -1]:
                c.op(op, c.random([3, 4], dtype, -3, 3), axis, check=close(4))
            if op != "Mean" or not dtype.is_complex:
                c.op(op, c.random([2, 0], dtype), [1])
            if dtype.is_integer:
                c.op(op, extremes(dtype), [0])
    for op, dtype in itertools.product(["Sum", "Mean", "Min", "Max"], WIDE_FLOATS):
        c.op(op, array([[1, NAN, 2], [NAN, 1, 2], [INF, 1, -INF], [INF, 0, 0]], dtype), [1])
        c.op(op, array(np.where(np.eye(3, 70, 33), NAN, 1), dtype), [1])
        c.op(op, array([[1, NAN], [NAN, 1]], dtype), [0])
    x = c.random([2, 3, 1, 4, 2], tf.int32)
    for chosen in itertools.product([False, True], repeat=5):
        c.op("Sum", x, i32(np.flatnonzero(chosen)), keep_dims=chosen[0])
    for shape, axes in [([9001], [0]), ([2, 4500], [1]), ([300, 3], [0]), ([2, 259, 2], [1]), ([3, 77], [1])]:
        whole = f32(c.random(shape, tf.int32))
        c.op("Sum", whole, axes, check=EXACT)
        c.op("Max", whole, axes, check=EXACT)
    c.op("All", [[True] * 40, [True] * 39 + [False]], [1])
    c.op("Any", [[False] * 40, [False] * 39 + [True]], [1])
    c.op("Mean", array(np.full(3000, 100), tf.int8), [0])
    c.op("Mean", c.random([2, 3]), i64([-1, 0]), keep_dims=True)
    c.op("Mean", f32(3), i32([]))
    c.op("Sum", c.random([0, 3]), [1])
    for axes in [[2], [-3], [0, -2]]:
        c.op_fails("Sum", c.random([2, 3]), axes)
    c.op_fails("Sum", f32(1), [0])
    c.op_fails("Max", c.random([2], tf.complex64), [0])


def _scans(c: Cases) -> None:
    for op in ["Cumsum", "Cumprod"]:
        for dtype in supported(op):
            c.op(op, c.random([2, 3], dtype, -3, 3), 1, check=close(4))
        for axis, exclusive, reverse in itertools.product([0, 1, -1], [False, True], [False, True]):
            c.op(op, c.random([2, 3, 4], tf.int32), i64(axis), exclusive=exclusive, reverse=reverse)
        c.op(op, c.random([2, 0]), 1)
        c.op_fails(op, c.random([2]), 1)
        c.op_fails(op, c.random([2]), [0])


def _rankings(c: Cases) -> None:
    for op in ["ArgMax", "ArgMin"]:
        for dtype in supported(op):
            c.op(op, c.random([3, 5], dtype), -1)
        for axis in range(3):
            c.op(op, c.random([3, 4, 5], tf.int32, 0, 3), i64(axis), output_type=tf.int32)
        c.op(op, f32([[NAN, 1, 2], [1, NAN, 0], [NAN, NAN, NAN], [INF, INF, INF], [NAN, -INF, INF]]), 1)
        c.op(op, extremes(tf.uint64), 0)
        c.op(op, c.random([0, 2]), 1)
        c.op_fails(op, c.random([0, 2]), 0)
        c.op_fails(op, c.random([2]), 1)
    c.op("ArgMax", c.random([4]), 0, output_type=tf.uint16)
    for dtype in supported("TopKV2"):
        c.op("TopKV2", c.random([2, 9], dtype), 4, check=EXACT)
    for k in [0, 1, 6]:
        c.op("TopKV2", c.random([2, 2, 6], tf.int32, 0, 3), k, index_type=tf.int64)
    c.op("TopKV2", f32([0.0, -INF, -0.0, INF, -1, 0.0]), 6, check=EXACT)
    c.op("TopKV2", extremes(tf.uint64), 3)
    c.op("TopKV2", c.random([0, 3]), 2)
    c.op_fails("TopKV2", c.random([3]), 4)
    c.op_fails("TopKV2", c.random([3]), -1)
    c.op_fails("TopKV2", f32(1), 1)
    scores = f32([[1, 2, 3], [2, 2, 2], [3, 2, 1], [NAN, 1, 0], [1, 0, INF], [1, 2, 3], [1, 2, 3]])
    for dtype, k in itertools.product(INDICES, range(4)):
        c.op("InTopKV2", scores, array([1, 2, 0, 1, 0, 3, -1], dtype), array(k, dtype))
    c.op_fails("InTopKV2", scores, i32([0]), i32(1))


def _searches(c: Cases) -> None:
    for op in ["LowerBound", "UpperBound"]:
        for dtype in supported(op):
            c.op(op, array([[0, 2, 2, 5], [1, 1, 3, 8]], dtype), array([[2, 0, 9], [1, 3, 4]], dtype))
        c.op(op, f32([[-INF, 0, 1]]), f32([[NAN, -INF, INF, -0.0]]), out_type=tf.int64)
        c.op(op, c.random([2, 0]), c.random([2, 3]))
        c.op(op, f32([[1]]), c.random([1, 0]))
        c.op_fails(op, f32([[1]]), c.random([2, 3]))
        c.op_fails(op, f32([1]), f32([1]))
    for dtype in supported("Bucketize"):
        c.op("Bucketize", array([[-5, 0, 1], [2, 3, 9]], dtype), boundaries=[0.0, 1.5, 3.0, 3.0])
    c.op("Bucketize", extremes(tf.float32), boundaries=[-1.0, 0.0])
    c.op("Bucketize", f32([1]), boundaries=[])
    c.op_fails("Bucketize", f32([1]), boundaries=[1.0, 0.0])


def _distinct(c: Cases) -> None:
    c.check = EXACT
    for dtype in supported("UniqueWithCounts"):
        c.op("UniqueWithCounts", array(c.random([4], dtype)[[0, 1, 0, 2, 3, 2]], dtype))
    c.op("Unique", f32([0.0, NAN, -0.0, NAN, 1]), out_idx=tf.int64)
    for dtype in (tf.float16, tf.bfloat16):
        zeros = array([0.0, -0.0, 1, 0.0], dtype)
        c.op("Unique", zeros)
        c.op("UniqueV2", zeros.reshape([4, 1]), i32([0]))
        c.op("ListDiff", zeros, zeros[:1])
    c.op("Unique", i32([]))
    for op in ["UniqueV2", "UniqueWithCountsV2"]:
        for axis in [0, 1, -1]:
            c.op(op, np.tile(c.random([2, 2, 2], tf.int32, 0, 2), [2, 2, 2]), i32([axis]))
        c.op(op, i32([3, 1, 3]), i64([]))
        c.op_fails(op, i32([[1]]), i32([]))
        c.op_fails(op, i32([1]), i32([1]))
    c.op("UniqueV2", strings([[b"a", b"bc"], [b"ab", b"c"], [b"a", b"bc"]]), i32([0]))
    c.op("UniqueV2", c.random([3, 0]), i32([0]))
    c.op_fails("Unique", i32([[1]]))
    for dtype in supported("ListDiff"):
        x = c.random([6], dtype)
        c.op("ListDiff", x, x[1:3])
    c.op("ListDiff", f32([NAN, 0.0, 2, 2]), f32([NAN, -0.0]), out_idx=tf.int64)
    c.op("ListDiff", i32([]), i32([1]))
    c.op_fails("ListDiff", i32([[1]]), i32([1]))
    for dtype in supported("Where"):
        if dtype != tf.float16:  # TensorFlow's kernel for it only reports that it is missing.
            c.op("Where", array([[0, 1, 0], [2, 0, 3]], dtype))
    for shape in [[0], [5], [2, 0], [2, 3, 1, 4]]:
        c.op("Where", c.random(shape, tf.bool))
    c.op_fails("Where", True)
    c.op("Where", f32([NAN, -0.0, INF]))
    c.op("Where", array([1j, 0], tf.complex64))
    c.check = close(2)


def _histograms(c: Cases) -> None:
    values = i32([[1, 0, 7], [3, 1, 1]])
    for dtype in [tf.int32, tf.int64, *WIDE_FLOATS]:
        for weights in [c.random([0], dtype), c.random([2, 3], dtype)]:
            c.op("Bincount", values, 5, weights)
            c.op("DenseBincount", values, 5, weights)
            c.op("DenseBincount", i64(values.ravel()), i64(5), weights.ravel())
        c.op("DenseBincount", values, 5, c.random([0], dtype), binary_output=True)
    c.op("DenseBincount", i32([2, 2]), 3, f32([4, 5]), binary_output=True)
    c.op("DenseBincount", c.random([2, 0], tf.int32), 3, f32([]))
    for op in ["Bincount", "DenseBincount"]:
        c.op(op, i32([]), 2, f32([]))
        c.op(op, i32([1]), 0, f32([]))
        c.op_fails(op, i32([-1]), 2, f32([]))
        c.op_fails(op, i32([1]), -2, f32([]))
        c.op_fails(op, i32([1]), 2, f32([1, 2]))
    for dtype in [tf.int32, tf.int64, *WIDE_FLOATS]:
        c.op("HistogramFixedWidth", c.random([4, 9], dtype), array([-5, 6], dtype), 7)
    c.op("HistogramFixedWidth", f32(np.arange(-10, 11) / 10), f32([-0.7, 0.8]), 15, dtype=tf.int64)
    c.op("HistogramFixedWidth", f64(np.arange(-10, 11) / 10), f64([-0.7, 0.8]), 15)
    c.op("HistogramFixedWidth", f32([-INF, INF]), f32([0, 1]), 3)
    c.op_fails("HistogramFixedWidth", f32([NAN]), f32([0, 1]), 3)
    c.op_fails("HistogramFixedWidth", f32([0]), f32([1, 1]), 3)
    c.op_fails("HistogramFixedWidth", f32([0]), f32([0, 1]), 0)
    c.op_fails("HistogramFixedWidth", f32([0]), f32([0]), 2)


def _segments(c: Cases) -> None:
    """NaN comes last in its segment: TensorFlow's minimum and maximum forget one that a number follows."""
    for op in ["SegmentSum", "SegmentMean", "SegmentMin", "SegmentMax", "SegmentProd"]:
        for dtype in supported(op):
            c.op(op, c.random([5, 2], dtype, -3, 3), i32([1, 1, 1, 3, 4]))
        c.op(op, f32([1, NAN, INF, 1, -INF, INF]), i64([0, 0, 1, 1, 2, 3]))
        c.op(op, c.random([0, 2]), i32([]))
        for ids in [[1, 0], [-1, 0], [0], [[0, 1]]]:
            c.op_fails(op, c.random([2]), ids)
    for op in ["UnsortedSegmentSum", "UnsortedSegmentMin", "UnsortedSegmentMax", "UnsortedSegmentProd"]:
        for dtype in supported(op):
            c.op(op, c.random([5, 2], dtype, -3, 3), i32([2, 0, -1, 2, 2]), 4)
        c.op(op, c.random([2, 2, 3], low=-3, high=3), i64([[1, 0], [1, 1]]), i64(2))
        c.op(op, f32([1, NAN, INF, 1, -INF, INF]), i32([0, 0, 1, 1, 2, 3]), 4)
        c.op(op, c.random([3]), 1, 2)
        c.op(op, c.random([0, 2]), i32([]), 2)
        for ids, count in [([0, 2], 2), ([0], 2), ([0, 0], -1)]:
            c.op_fails(op, c.random([2]), ids, count)


def _sparse_segments(c: Cases) -> None:
    indices, ids = i32([3, 0, 3, 1]), i32([0, 0, 0, 2])
    for op in ["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"]:
        for dtype in supported(op):
            c.op(op, c.random([4, 2], dtype, 0, 9), indices, ids)
        c.op(op, c.random([4, 2]), i64([]), i64([]))
        c.op(f"{op}WithNumSegments", c.random([4, 2]), i64(indices), i64(ids), 5)
        c.op(f"{op}WithNumSegments", c.random([4, 2]), i32([]), i32([]), 2)
        c.op(f"{op}Grad", c.random([3, 2]), indices, ids, 6)
        c.op_fails(op, c.random([3, 2]), indices, ids)
        c.op_fails(op, c.random([4, 2]), indices, ids[::-1])
        c.op_fails(op, c.random([4, 2]), indices, ids[1:])
        c.op_fails(f"{op}WithNumSegments", c.random([4, 2]), indices, ids, 2)
        c.op_fails(f"{op}Grad", c.random([3, 2]), indices, ids, 3)
        c.op_fails(f"{op}Grad", c.random([2, 2]), indices, ids, 6)


def _running_totals(c: Cases) -> None:
    """Long enough that rounding to 16 bits at each step, or only once, shows."""
    for dtype in [tf.float16, tf.bfloat16]:
        x, factors, ids = c.random([300], dtype, 0, 1), c.random([300], dtype, 0.9, 1.1), i32([0] * 200 + [1] * 100)
        for flag in [False, True]:
            c.op("Cumsum", x, 0, reverse=flag, exclusive=flag, check=EXACT)
            c.op("Cumprod", factors, 0, reverse=flag, check=EXACT)
        for kind, data in [("Sum", x), ("Prod", factors)]:
            c.op(f"Segment{kind}", data, ids, check=EXACT)
            c.op(f"UnsortedSegment{kind}", data, ids[::-1], 2, check=EXACT)
            c.op(f"UnsortedSegment{kind}", np.tile(data[:, None], 19), ids[::-1], 2, check=EXACT)
        c.op("SegmentMean", x, ids)
        for op in ["SparseSegmentSum", "SparseSegmentMean"]:
            c.op(op, x, i32(range(300)), ids)
        c.op("SparseSegmentSumGrad", x, ids, i32(range(300)), 2)


def add_cases(c: Cases) -> None:
    for add in [
        _reductions,
        _scans,
        _rankings,
        _searches,
        _distinct,
        _histograms,
        _segments,
        _running_totals,
        _sparse_segments,
    ]:
        add(c)
