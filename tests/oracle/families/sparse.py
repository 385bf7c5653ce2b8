"""Sparse tensors, sets and ragged tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import EACH_SIZE, INDICES, Array, array, f32, i32, i64, strings, supported
from recorder import CLOSE, EXACT, Cases, close

NO_INDICES = np.zeros([0, 2], np.int64)


def sparse(c: Cases, shape: Sequence[int], dtype: tf.DType = tf.float32) -> list[Array]:
    """The ordered indices, the values and the shape of a tensor that is about half full."""
    indices = np.argwhere(c.random(shape, tf.bool))
    return [indices, c.random([len(indices)], dtype, -4, 5), i64(shape)]


def layouts(c: Cases) -> None:
    for dtype in EACH_SIZE:
        indices, values, shape = sparse(c, [4, 3], dtype)
        c.op("SparseToDense", indices, shape, values, c.random([], dtype))
        c.op("SparseReorder", c.rng.permutation(indices), values, shape)
        c.op("SparseFillEmptyRows", i64([[3, 1], [1, 2], [3, 0]]), c.random([3], dtype), [5, 3], c.random([], dtype))
    c.op("SparseToDense", 1, [3], 2.0, 0.0)
    c.op("SparseToDense", [0, 2], [3], 2.0, -1.0)
    c.op("SparseToDense", NO_INDICES, i64([2, 0]), f32([]), 0.0)
    for unordered in ([2, 0], [1, 1]):
        c.op("SparseToDense", unordered, [3], [1.0, 2.0], 0.0, validate_indices=False)
        c.op_fails("SparseToDense", unordered, [3], [1.0, 2.0], 0.0)
    for index in (3, -1):
        c.op_fails("SparseToDense", [index], [3], 1.0, 0.0, validate_indices=False)
    c.op_fails("SparseToDense", [[0, 0]], [3], 1.0, 0.0)
    c.op_fails("SparseToDense", [0], [3], [1.0, 2.0], 0.0)
    c.op_fails("SparseToDense", [0], [3], 1.0, [0.0])
    c.op("SparseReorder", NO_INDICES, f32([]), [2, 2])
    c.op_fails("SparseReorder", [0], [1.0], [2])

    indices, _, shape = sparse(c, [2, 3, 4])
    for wanted in ([24], [-1, 4], [2, 3, 4], [3, 2, -1, 2]):
        c.op("SparseReshape", indices, shape, wanted)
    c.op("SparseReshape", NO_INDICES, [0, 3], [-1, 1])
    c.op_fails("SparseReshape", NO_INDICES, [0, 3], [-1, 0])
    for wanted in ([23], [-1, 5], [-1, -1], [-2, -12], [0, -1]):
        c.op_fails("SparseReshape", indices, shape, wanted)

    for dim, shapes in ((0, [[2, 3], [1, 3]]), (-1, [[3, 2], [3, 0], [3, 3]])):
        c.op("SparseConcat", *zip(*(sparse(c, each, tf.string) for each in shapes), strict=True), concat_dim=dim)
    c.op_fails("SparseConcat", *zip(sparse(c, [2, 3]), sparse(c, [2, 2]), strict=True), concat_dim=0)
    for start, size in (([0, 0], [4, 5]), ([1, 2], [2, 9]), ([5, 0], [1, 1])):
        c.op("SparseSlice", *sparse(c, [4, 5]), start, size)
    c.op_fails("SparseSlice", *sparse(c, [4, 5]), [0], [1])

    c.op("SparseFillEmptyRows", *sparse(c, [5, 1, 2]), 7.0)
    c.op("SparseFillEmptyRows", [[0, 0], [1, 1]], [1.0, 2.0], [2, 2], 7.0)
    for rows in (0, 2):
        c.op("SparseFillEmptyRows", NO_INDICES, f32([]), [rows, 2], 7.0)
        c.op_fails("SparseFillEmptyRows", [[2, 0]], [1.0], [rows, 2], 7.0)
    c.op("SparseFillEmptyRowsGrad", [3, 0], c.random([5]), check=CLOSE)
    c.op_fails("SparseFillEmptyRowsGrad", [5], c.random([5]))


def arithmetic(c: Cases) -> None:
    c.check = CLOSE
    for dtype in supported("SparseAdd"):
        for least in (0, 3):
            c.op("SparseAdd", *sparse(c, [4, 4], dtype), *sparse(c, [4, 4], dtype), array(least, dtype.real_dtype))
    c.op("SparseAdd", NO_INDICES, f32([]), [2, 3], *sparse(c, [2, 3]), 0.0)
    c.op_fails("SparseAdd", *sparse(c, [2, 3]), *sparse(c, [3, 2]), 0.0)
    c.op_fails("SparseAdd", [[0]], [1.0, 2.0], [2], [[0]], [1.0], [2], 0.0)

    for op in ("SparseReduceSum", "SparseReduceMax"):
        for dtype in supported(op):
            c.op(op, *sparse(c, [4, 2], dtype), [1])
        for axes in ([], [0], -1, [2, 0], [0, 1, 2]):
            c.op(op, *sparse(c, [2, 3, 2]), i32(axes))
            c.op(op, *sparse(c, [2, 3, 2]), i32(axes), keep_dims=True)
        c.op(op, NO_INDICES, f32([]), [2, 3], [0])
        c.op_fails(op, *sparse(c, [2, 3]), [2])

    for dtype in supported("SparseTensorDenseAdd"):
        c.op("SparseTensorDenseAdd", *sparse(c, [2, 3], dtype), c.random([2, 3], dtype))
    c.op("SparseTensorDenseAdd", i32([[1], [1]]), [1.0, 2.0], i32([2]), c.random([2]))
    c.op("SparseTensorDenseAdd", NO_INDICES, f32([]), i64([2, 3]), c.random([2, 3]))
    c.op_fails("SparseTensorDenseAdd", *sparse(c, [2, 3]), c.random([3, 2]))
    c.op_fails("SparseTensorDenseAdd", [[2]], [1.0], [2], c.random([2]))

    for op in ("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv"):
        for dtype, shape in ((tf.float32, []), (tf.int32, [3, 1]), (tf.float64, [4])):
            c.op(op, *sparse(c, [3, 4], dtype), c.random(shape, dtype, 1, 4))
        c.op_fails(op, *sparse(c, [3, 4]), c.random([3]))

    product = "SparseTensorDenseMatMul"
    for dtype in supported(product):
        c.op(product, *sparse(c, [2, 3], dtype), c.random([3, 2], dtype, 0, 2))
    c.op(product, *sparse(c, [3, 2], tf.complex64), c.random([3, 4], tf.complex64), adjoint_a=True)
    c.op(product, *sparse(c, [2, 3], tf.complex64), c.random([4, 3], tf.complex64), adjoint_b=True)
    c.op(product, i32([[1, 0]]), [2.0], [2, 2], c.random([2, 3]))
    c.op(product, NO_INDICES, f32([]), [2, 2], c.random([2, 3]))
    c.op_fails(product, *sparse(c, [2, 3]), c.random([2, 2]))
    c.op_fails(product, i64([[0, 2]]), [2.0], [2, 2], c.random([2, 3]))
    c.check = EXACT


def sets(c: Cases) -> None:
    for operation in ("a-b", "b-a", "intersection", "union"):
        for dtype in (tf.int32, tf.string):
            dense = c.random([2, 2, 4], dtype, -4, 5)
            c.op("DenseToDenseSetOperation", dense, c.random([2, 2, 5], dtype, -4, 5), set_operation=operation)
            other = sparse(c, [2, 2, 8], dtype)
            c.op("DenseToSparseSetOperation", dense, *other, set_operation=operation)
            c.op("SparseToSparseSetOperation", *sparse(c, [2, 2, 7], dtype), *other, set_operation=operation)
    for dtype in supported("DenseToDenseSetOperation"):
        c.op("DenseToDenseSetOperation", c.random([1, 4], dtype), c.random([1, 0], dtype), set_operation="union")
        c.op("SetSize", *sparse(c, [3, 9], dtype))
    c.op("DenseToDenseSetOperation", [[1], [2]], [[1], [2]], set_operation="a-b")
    c.op_fails("DenseToDenseSetOperation", [1], [1], set_operation="union")
    c.op_fails("DenseToDenseSetOperation", [[1]], [[1], [2]], set_operation="union")
    c.op_fails("DenseToSparseSetOperation", [[1]], [[0, 1], [0, 0]], [1, 2], [1, 2], set_operation="union")


def ragged_to_dense(c: Cases) -> None:
    op, unknown = "RaggedTensorToTensor", i64(-1)
    by_splits: dict[str, Any] = {"row_partition_types": ["ROW_SPLITS"]}
    by_ids: dict[str, Any] = {"row_partition_types": ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]}
    splits, ids = [i64([0, 2, 2, 5])], [i64(4), i64([0, 0, 2, 2, 2])]
    for dtype in EACH_SIZE:
        c.op(op, unknown, c.random([5], dtype), c.random([], dtype), splits, **by_splits)
    for shape in ([-1, -1, -1], [2, 2, 2], [5, 4, -1], [0, -1, 2]):
        c.op(op, i32(shape), c.random([5, 2], tf.int8), c.random([2], tf.int8), splits, **by_splits)
        c.op(op, i64(shape), c.random([5, 2], tf.int8), c.random([], tf.int8), ids, **by_ids)
    c.op(op, unknown, f32([]), 1.0, [i32([0, 0])], **by_splits)
    c.op(op, i64([-1, 2]), f32([]), 1.0, [i64(2), i64([])], **by_ids)
    for shape in ([-1, -1, -1], [1, 1, 4], [3, 3, 1]):
        values = c.random([5], tf.int32)
        c.op(op, i64(shape), values, 0, [i64([0, 2, 3]), *splits], row_partition_types=["ROW_SPLITS"] * 2)
        kinds = ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]
        c.op(op, i64(shape), values, 0, [i64(2), i64([0, 0, 1]), ids[1]], row_partition_types=kinds)
        kinds = ["ROW_SPLITS", "VALUE_ROWIDS"]
        c.op(op, i64(shape), values, 0, [i64([0, 2, 3]), ids[1]], row_partition_types=kinds)
    c.op_fails(op, i64(3), f32([1, 2, 3, 4, 5]), 0.0, splits, **by_splits)
    c.op_fails(op, i64([-1]), c.random([5]), 0.0, splits, **by_splits)
    c.op_fails(op, i64([-1, -1, 3]), c.random([5, 2]), 0.0, splits, **by_splits)
    c.op_fails(op, unknown, c.random([5, 2]), c.random([3]), splits, **by_splits)
    c.op_fails(op, unknown, c.random([2]), 0.0, [i64(1), i64([0, 1])], **by_ids)


def ragged(c: Cases) -> None:
    for dtype in INDICES:
        nested = [array([0, 2, 3], dtype), array([0, 2, 2, 5], dtype)]
        c.op("RaggedTensorToSparse", nested, c.random([5], tf.string))
        c.op("RaggedTensorToSparse", nested[1:], c.random([5, 2, 2], tf.int8))
        c.op("RaggedGather", nested, c.random([5, 2]), array([1, 0, 1], dtype), OUTPUT_RAGGED_RANK=2)
        c.op("RaggedGather", nested[1:], c.random([5], tf.string), [[[2], [1]], [[0], [2]]], OUTPUT_RAGGED_RANK=3)
    c.op("RaggedTensorToSparse", [i64([0])], strings([]))
    for bad in ([], [1, 2], [0, 3], [0, 3, 2]):
        c.op_fails("RaggedTensorToSparse", [i64(bad)], c.random([2]))
    c.op("RaggedGather", [i64([0, 2])], c.random([2]), i32([]), OUTPUT_RAGGED_RANK=1)
    c.op_fails("RaggedGather", [i64([0, 2])], c.random([2]), [1], OUTPUT_RAGGED_RANK=1)
    c.op_fails("RaggedGather", [i64([0, 3])], c.random([2]), [0], OUTPUT_RAGGED_RANK=1)

    for dtype in supported("RaggedRange"):
        c.op("RaggedRange", array([0, 5, 8, 3], dtype), array([3, 3, 1, 3], dtype), array([2, 1, -3, 1], dtype))
    c.op("RaggedRange", 0.1, [0.75, 2.0], 0.1, Tsplits=tf.int32)
    c.op("RaggedRange", 0, 3, 1)
    c.op("RaggedRange", 0, i32([]), 1)
    c.op_fails("RaggedRange", 0, 3, 0)
    c.op_fails("RaggedRange", [0], [1, 2], 1)
    c.op_fails("RaggedRange", [[0]], 3, 1)


def sparse_counts(c: Cases) -> None:
    values, weights, none = i64([3, 1, 3, 0, 7, 7]), f32([1, 2, 3, 4, 5, -5]), i32([])
    indices = i64([[0, 0], [0, 1], [0, 2], [2, 0], [2, 1], [2, 3]])
    options: list[dict[str, Any]] = [{}, {"minlength": 12}, {"maxlength": 4}, {"maxlength": 9}, {"maxlength": 0}]
    for attrs in [*options, {"binary_output": True}]:
        attrs = {"binary_output": False} | attrs
        for given in (weights, none):
            c.op("DenseCountSparseOutput", i32(values), given, **attrs)
            c.op("DenseCountSparseOutput", values.reshape(2, 3), given.reshape(2, -1 if given.size else 0), **attrs)
            c.op("RaggedCountSparseOutput", [0, 3, 3, 6], values, given, **attrs)
            c.op("SparseCountSparseOutput", indices, values, [4, 4], given, **attrs)
    c.op("DenseCountSparseOutput", i64([]), none, binary_output=False)
    c.op("SparseCountSparseOutput", i64([[0], [2]]), values[:2], [3], none, binary_output=False)
    for wrong, given in [(-values, none), (values, weights[1:]), (values.reshape(1, 2, 3), none)]:
        c.op_fails("DenseCountSparseOutput", wrong, given, binary_output=False)
    c.op_fails("RaggedCountSparseOutput", [0, 3], values, none, binary_output=False)
    for shape in ([2, 4], [4, 3]):
        c.op_fails("SparseCountSparseOutput", indices, values, shape, none, binary_output=False)


def ctc(c: Cases) -> None:
    def labels(*rows: list[int]) -> list[Array]:
        indices = [[i, j] for i, row in enumerate(rows) for j in range(len(row))]
        return [i64(indices).reshape(-1, 2), i32([label for row in rows for label in row])]

    for dtype in (tf.float32, tf.float64):
        logits = c.random([6, 3, 4], dtype, -2, 2)
        for flag in ("preprocess_collapse_repeated", "ctc_merge_repeated"):
            for value in (False, True):
                # TensorFlow adds logarithms in float32, whatever the dtype.
                attrs: dict[str, Any] = {flag: value, "check": close(1 if dtype == tf.float32 else 1e7)}
                c.op("CTCLoss", logits, *labels([0, 1, 1, 2], [2], [0, 0, 3]), [6, 4, 5], **attrs)
        for merge, blank in [(False, -1), (True, -1), (True, 0), (False, -3)]:
            c.op("CTCGreedyDecoder", logits, [6, 0, 4], merge_repeated=merge, blank_index=blank, check=CLOSE)
    logits = c.random([3, 2, 4], low=-2, high=2)
    c.op("CTCLoss", logits, *labels([1, 1], [0]), [2, 1], check=CLOSE)  # The first row has no path.
    c.op_fails("CTCLoss", logits, *labels([], [0]), [2, 3])
    c.op("CTCLoss", logits, *labels([0, 1, 2], [0]), [2, 3], ignore_longer_outputs_than_inputs=True, check=CLOSE)
    for rows, lengths in [([0, 1, 2], [2, 3]), ([3, 0], [3, 3]), ([-1], [3, 3]), ([0], [4, 3]), ([0], [3])]:
        c.op_fails("CTCLoss", logits, *labels(rows, [0]), lengths)
    c.op_fails("CTCLoss", logits, [[1, 0], [0, 0]], [0, 1], [3, 3])
    c.op_fails("CTCGreedyDecoder", logits, [4, 3])
    c.op_fails("CTCGreedyDecoder", logits, [3, 3], blank_index=4)


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (layouts, arithmetic, sets, ragged_to_dense, ragged):
        add(c)
    sparse_counts(c)
    ctc(c)
