"""What feature pipelines do to sparse and ragged rows: crosses, counts, edit distances and rankings."""

import numpy as np
import tensorflow as tf
from dtypes import FLOATS, f32, i64, strings
from recorder import CLOSE, EXACT, Cases

INDICES, SHAPE = i64([[0, 0], [0, 2], [2, 0], [2, 1], [2, 3]]), i64([4, 4])
NUMBERS, WORDS = i64([1, 1, 7, 0, 2]), strings(["a", "b", "", "d", "e"])


def add_crosses(c: Cases) -> None:
    dense = [c.random([4, 2], tf.string), c.random([4, 1], tf.int64)]
    columns = [INDICES, INDICES], [NUMBERS, WORDS], [SHAPE, SHAPE], dense
    text = {"hashed_output": False, "num_buckets": 0, "hash_key": 0, "out_type": tf.string, "internal_type": tf.string}
    hashed = text | {"hashed_output": True, "hash_key": 0xDECAFCAFFE, "out_type": tf.int64, "internal_type": tf.int64}
    c.op("SparseCross", [INDICES], [WORDS], [SHAPE], dense[:1], **text)
    for attrs in (hashed, hashed | {"num_buckets": 10}):
        c.op("SparseCross", *columns, **attrs)
    c.op("SparseCross", [], [], [], dense, **hashed)
    c.op("SparseCrossV2", *columns, "+")
    c.op_fails("SparseCrossV2", *columns[:3], [c.random([3, 1], tf.string)], "+")
    c.op_fails("SparseCrossV2", [INDICES], [WORDS[:2]], [SHAPE], [], "+")


def add_ragged_crosses(c: Cases) -> None:
    def columns(dense: tf.Tensor) -> list[object]:
        ragged = tf.RaggedTensor.from_row_splits(WORDS, tf.constant([0, 2, 3, 5, 5], tf.int64))
        return [dense, ragged, tf.SparseTensor(INDICES, NUMBERS, SHAPE), ragged.with_values(NUMBERS)]

    dense = c.random([4, 2], tf.string)
    c.graph("ragged cross", lambda x: tf.ragged.cross(columns(x)), dense)
    c.graph("hashed ragged cross", lambda x: tf.ragged.cross_hashed(columns(x), 100), dense)
    c.graph_fails("ragged cross", lambda x: tf.ragged.cross(columns(x)), dense[:3])


def add_sparse_layers(c: Cases) -> None:
    values, others = c.random([5]), i64([[0, 1], [2, 0], [3, 3]])
    for dtype in FLOATS[2:]:
        c.op("SparseSoftmax", INDICES[::-1], c.random([5], dtype), SHAPE, check=CLOSE)
    c.op_fails("SparseSoftmax", INDICES[:, :1], values, SHAPE[:1])
    for op in ("SparseSparseMaximum", "SparseSparseMinimum"):
        c.op(op, INDICES, values, SHAPE, others, values[:3], SHAPE)
        c.op_fails(op, INDICES, values, SHAPE, others, values[:3], SHAPE + 1)
    for op in ("SparseReduceSumSparse", "SparseReduceMaxSparse"):
        for axes, keep in (([0], False), ([-1], True), ([0, 1], True)):
            c.op(op, INDICES, NUMBERS, SHAPE, axes, keep_dims=keep)
    for axis, parts in ((0, 3), (-1, 2), (1, 4)):
        c.op("SparseSplit", axis, INDICES, WORDS, SHAPE, num_split=parts)
    c.op_fails("SparseSplit", 0, INDICES, WORDS, SHAPE, num_split=5)
    c.op("SparseAddGrad", values[:4], INDICES, others, i64([[0, 0], [0, 1], [2, 0], [2, 3]]))
    c.op("SparseSliceGrad", values[:2], INDICES, i64([1, 1]), i64([[1, 0], [1, 2]]))
    c.op_fails("SparseSliceGrad", values[:3], INDICES, i64([1, 1]), i64([[1, 0], [1, 2]]))
    c.op("RaggedFillEmptyRows", INDICES[:, 0], WORDS, 4, "none")
    c.op_fails("RaggedFillEmptyRows", INDICES[:, 0], WORDS, 2, "none")
    c.op("RaggedFillEmptyRowsGrad", i64([0, 1, 3]), f32([1, 2, 4, 8, 16]))


def add_counts(c: Cases) -> None:
    for weights in (f32([]), i64([]), c.random([5]), c.random([5], tf.int32)):
        for binary in (False, True):
            c.op("RaggedBincount", i64([0, 2, 2, 5]), NUMBERS, i64(3), weights, binary_output=binary)
            c.op("SparseBincount", INDICES, NUMBERS, SHAPE, i64(3), weights, binary_output=binary)
    c.op("SparseBincount", INDICES[:, :1], NUMBERS, SHAPE[:1], i64(3), f32([]))
    c.op_fails("RaggedBincount", i64([0, 2]), NUMBERS, i64(3), f32([]))
    c.op_fails("RaggedBincount", i64([0, 5]), -NUMBERS, i64(3), f32([]))
    c.op_fails("SparseBincount", INDICES, NUMBERS, SHAPE, i64(-1), f32([]))
    truth = i64([[0, 0], [0, 1], [0, 2], [1, 0], [4, 0]])
    for values in (NUMBERS, WORDS):
        for normalize in (False, True):
            c.op("EditDistance", INDICES, values, SHAPE, truth, values[[1, 0, 2, 3, 4]], [5, 3], normalize=normalize)
    c.op_fails("EditDistance", INDICES[:, :1], NUMBERS, SHAPE[:1], truth[:, :1], NUMBERS, [5])


def add_reductions(c: Cases) -> None:
    words = strings([["a", ""], ["", "b"], ["c", "d"]])
    c.op("UnsortedSegmentJoin", words, [2, 0, 0], 4, separator="-")
    c.op("UnsortedSegmentJoin", words, i64([[1, 1], [1, 0], [1, 0]]), 2)
    for ids in ([0, 0, 4], [0, -1, 0], [0, 0]):
        c.op_fails("UnsortedSegmentJoin", words, ids, 4)
    for dtype in FLOATS:
        c.op("CumulativeLogsumexp", c.random([2, 3, 2], dtype), 1, check=CLOSE)
    for flag in ("exclusive", "reverse"):
        c.op("CumulativeLogsumexp", f32([-np.inf, -np.inf, 1, 900]), -1, check=CLOSE, **{flag: True})
    for k in (0, 1, 2, 7, 19, 20):
        c.op("TopKV2", c.random([3, 20], tf.int64), k, sorted=False)
    c.op_fails("CumulativeLogsumexp", f32([1]), 1)


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (add_crosses, add_ragged_crosses, add_sparse_layers, add_counts, add_reductions):
        add(c)
