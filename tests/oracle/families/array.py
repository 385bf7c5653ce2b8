"""Ops that shape, fill, join, slice, reorder, pad, gather and scatter."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import ALL, EACH_SIZE, INDICES, REALS, array, extremes, f32, i32, i64, supported
from recorder import CLOSE, EXACT, Cases

NONE = i32([])


def shapes(c: Cases) -> None:
    for shape in ([], [3], [2, 0, 4]):
        for op in ("Shape", "Size"):
            c.op(op, c.random(shape))
            c.op(op, c.random(shape, tf.string), out_type=tf.int64)
        c.op("Rank", c.random(shape))
    c.op("ShapeN", [c.random([2, 3]), c.random([]), c.random([0])])
    c.op("ShapeN", [c.random([2])], out_type=tf.int64)
    c.op_fails("Shape", np.zeros([0, 2**31], np.float32))

    reshapes: list[tuple[list[int], Any]] = [([2, 3], [3, 2]), ([2, 3], [-1]), ([2, 3], [1, -1, 2]), ([1, 1], [])]
    reshapes += [([], [1, -1]), ([0, 6], [0, -1, 2]), ([0, 6], [-1, 3]), ([0, 5], [0, -1, 2]), ([2, 3], 6)]
    for shape, wanted in reshapes:
        c.op("Reshape", c.random(shape), i32(wanted))
    c.op("Reshape", c.random([4], tf.string), i64([2, 2]))
    for wanted in ([4], [-1, 4], [-1, -1], [-2, -3], [[6]], [0, -1], [2**40, 2**40, -1]):
        c.op_fails("Reshape", c.random([2, 3]), i64(wanted))

    for dim in (0, 1, 2, -1, -3, [1]):
        c.op("ExpandDims", c.random([2, 3]), dim)
    for dim in (3, -4, [0, 1]):
        c.op_fails("ExpandDims", c.random([2, 3]), dim)
    c.op("Squeeze", c.random([1, 2, 1, 0]))
    for dims in ([0], [-2], [0, 2], [2, -2]):
        c.op("Squeeze", c.random([1, 2, 1, 3]), squeeze_dims=dims)
    for dims in ([1], [4], [-5]):
        c.op_fails("Squeeze", c.random([1, 2, 1, 3]), squeeze_dims=dims)

    for op in ("BroadcastArgs", "BroadcastGradientArgs"):
        for a, b in itertools.product([[], [1], [2, 3], [1, 3], [2, 1], [1, 1, 3], [0, 1, 1]], repeat=2):
            c.op(op, i32(a), i32(b))
        c.op(op, i64([5, 1]), i64([4]))
        c.op_fails(op, [2, 3], [2])
        c.op_fails(op, 2, [2])
    c.op("ConcatOffset", -2, [[2, 2, 7], [2, 3, 7], [2, 5, 7]])
    c.op("ConcatOffset", 0, [i64([2]), i64([3])])
    c.op_fails("ConcatOffset", 0, [[2, 2], [2, 3]])
    c.op_fails("ConcatOffset", 0, [[2, 2], [2]])
    c.op_fails("ConcatOffset", 2, [[2, 2], [2, 2]])
    c.op("UnravelIndex", [0, 7, 23], [2, 3, 4])
    c.op("UnravelIndex", i64(5), i64([2, 3]))
    c.op_fails("UnravelIndex", [6], [2, 3])
    c.op_fails("UnravelIndex", [0], [2, 0])


def fills(c: Cases) -> None:
    for dtype in ALL:
        c.op("Fill", [2, 5], c.random([], dtype))
        c.op("ZerosLike", c.random([3, 6], dtype))
    for dtype in supported("OnesLike"):
        c.op("OnesLike", c.random([3], dtype))
    for dims in (NONE, [0, 2], i64([3]), 2):
        c.op("Fill", dims, 1.5)
    c.op("Fill", [2], [1.5])
    c.op_fails("Fill", [2, -1], 1.5)
    c.op_fails("Fill", [[2]], 1.5)
    c.op_fails("Fill", [2], [1.5, 2.5])
    c.op_fails("Fill", i64([2**40, 2**40]), 1.5)

    for dtype in supported("Range", "Tidx"):
        for bounds in ([0, 5, 1], [3, 18, 4], [5, -4, -3], [2, 2, 1], [2, 2, -1]):
            c.op("Range", *(array(bound, dtype) for bound in bounds))
        for bounds in ([0, 5, 0], [0, 5, -1], [5, 0, 1]):
            c.op_fails("Range", *(array(bound, dtype) for bound in bounds))
    c.op("Range", 0.1, 9.0, 0.1)
    c.op("Range", i32(2**31 - 5), i32(2**31 - 1), 3)
    c.op("Range", [0], [3], [1])
    c.op_fails("Range", 0.0, np.inf, 1.0)
    c.op_fails("Range", 0.0, np.nan, 1.0)
    c.op_fails("Range", [0, 1], 3, 1)

    for dtype in EACH_SIZE:
        c.op("BroadcastTo", c.random([3, 1], dtype), [2, 3, 4])
        c.op("Tile", c.random([2, 3], dtype), [2, 2])
        c.op("OneHot", [[0, 2], [-1, 3]], 3, c.random([], dtype), c.random([], dtype))
    for shape, full in (([], [2, 2]), ([3], [3]), ([1, 3], [0, 3]), ([2, 1, 2], [2, 3, 2]), ([], [])):
        c.op("BroadcastTo", c.random(shape), i64(full))
    for full in ([3], [2, 1], [4, 3], [-1, 3]):
        c.op_fails("BroadcastTo", c.random([2, 3]), full)
    for shape, times in (([], []), ([1, 1], [4, 3]), ([2, 1, 2], [1, 3, 2]), ([2, 3], [0, 2]), ([2, 3], [1, 1])):
        c.op("Tile", c.random(shape), i64(times))
    for times in ([2], [1, -1], [[1, 1]], [2**62, 2**62]):
        c.op_fails("Tile", c.random([2, 3]), i64(times))
    for axis, dtype in enumerate([tf.uint8, tf.int8, tf.int64]):
        c.op("OneHot", c.random([2, 3], dtype, -1, 5), 4, 1.0, 0.0, axis=axis)
    c.op("OneHot", 1, 3, 1.0, 0.0)
    c.op("OneHot", [1], 0, 1.0, 0.0)
    c.op("OneHot", np.zeros([2, 0], np.int32), 3, 1.0, 0.0, axis=1)
    c.op_fails("OneHot", [1], -1, 1.0, 0.0)
    c.op_fails("OneHot", [1], 2, [1.0], 0.0)
    for axis in (2, -2):
        c.op_fails("OneHot", [1], 2, 1.0, 0.0, axis=axis)


def joins(c: Cases) -> None:
    for dtype in EACH_SIZE:
        c.op("ConcatV2", [c.random([2, n, 2], dtype) for n in (1, 0, 3)], 1)
        c.op("Pack", [c.random([2, 3], dtype) for _ in range(2)], axis=1)
        c.op("Unpack", c.random([2, 3], dtype), num=2)
        c.op("Split", -1, c.random([2, 6], dtype), num_split=3)
    for axis in (0, -1, 2):
        c.op("ConcatV2", [c.random([2, 2, 3]) for _ in range(3)], i64(axis))
        c.op("Pack", [c.random([2, 3]) for _ in range(3)], axis=axis)
        c.op("Unpack", c.random([3, 2, 3]), num=3, axis=axis)
        c.op("SplitV", c.random([6, 2, 6]), i64([1, -1, 0]), axis, num_split=3)
    c.op("Concat", 1, [c.random([2, 1]), c.random([2, 2])])
    c.op("ConcatV2", [c.random([0, 2]), c.random([0, 1])], 1)
    c.op_fails("ConcatV2", [1.0, 2.0], 0)
    c.op_fails("ConcatV2", [c.random([2, 1]), c.random([3, 1])], 1)
    c.op_fails("ConcatV2", [c.random([2, 1]), c.random([2])], 0)
    c.op_fails("ConcatV2", [c.random([2]), c.random([2])], 1)
    c.op("Pack", [1, 2, 3])
    c.op("Pack", [c.random([2, 3])], axis=-2)
    c.op("Pack", [c.random([0]), c.random([0])])
    c.op_fails("Pack", [c.random([2]), c.random([3])])
    c.op_fails("Pack", [c.random([2]), c.random([2])], axis=2)
    c.op("Unpack", c.random([2, 0]), num=2)
    c.op_fails("Unpack", c.random([2, 3]), num=3)
    c.op_fails("Unpack", 1.0, num=1)
    c.op("Split", 0, c.random([4, 3]), num_split=1)
    c.op("Split", 0, c.random([0, 3]), num_split=2)
    c.op_fails("Split", 0, c.random([4]), num_split=3)
    c.op_fails("Split", 1, c.random([4]), num_split=2)
    c.op("SplitV", c.random([7], tf.string), i32([2, 5]), 0, num_split=2)
    for sizes in ([2, 4], [2, 6], [-1, -1], [8, -1], [-2, 9], [7]):
        c.op_fails("SplitV", c.random([7]), i64(sizes), 0, num_split=2)


def encode_slice(entries: tuple[Any, ...]) -> tuple[list[Any], dict[str, int]]:
    """The begin, end and strides of a Python subscript, and its masks."""
    spans = [e if isinstance(e, slice) else slice(e, e + 1) if isinstance(e, int) else slice(0, 0) for e in entries]
    tests = {
        "begin_mask": [s.start is None for s in spans],
        "end_mask": [s.stop is None for s in spans],
        "ellipsis_mask": [e is Ellipsis for e in entries],
        "new_axis_mask": [e is None for e in entries],
        "shrink_axis_mask": [isinstance(e, int) for e in entries],
    }
    bounds = [[s.start or 0 for s in spans], [s.stop or 0 for s in spans], [s.step or 1 for s in spans]]
    masks = {name: sum(bit << i for i, bit in enumerate(bits)) for name, bits in tests.items() if any(bits)}
    return [i64(bound) for bound in bounds], masks


def slices(c: Cases) -> None:
    s = np.s_
    subscripts: list[Any] = [(), s[1,], s[-1, 2, -5], s[1:,], s[:, 1:3], s[..., ::2], s[::-1, ..., 3:0:-2], s[None, 1]]
    subscripts += [s[..., None], s[:, None, ..., 1, None], s[5:,], s[2:1,], s[-9:9, 9:-9:-1], s[:, :, :], s[..., 0]]
    subscripts += [s[-9::-1,], s[:: 2**40, :: -(2**40)], s[0, ..., 1, 2]]
    for subscript in subscripts:
        x = c.random([3, 4, 5], tf.int8)
        bounds, masks = encode_slice(subscript)
        c.op("StridedSlice", x, *bounds, **masks)
        c.op("StridedSliceGrad", i64(x.shape), *bounds, x[subscript], **masks)
        c.op("TensorStridedSliceUpdate", x, *bounds, c.random(x[subscript].shape, tf.int8), **masks)
    for dtype in EACH_SIZE:
        c.op("StridedSlice", c.random([3, 4], dtype), [2, 0], [0, 4], [-1, 3])
        c.op("Slice", c.random([3, 4], dtype), [1, 1], [2, -1])
    c.op("StridedSlice", c.random([0, 2]), [0], [0], [-1], begin_mask=1, end_mask=1)
    c.op("StridedSlice", 1.0, [0], [0], [1], new_axis_mask=1)
    c.op("StridedSlice", c.random([4]), [2], [0], [1], begin_mask=1, shrink_axis_mask=1)
    c.op("StridedSlice", c.random([4]), [1], [2], [1], new_axis_mask=1, shrink_axis_mask=1)
    c.op("TensorStridedSliceUpdate", c.random([3, 4]), [1], [3], [1], c.random([4]))
    c.op("TensorStridedSliceUpdate", c.random([3, 4]), [1], [3], [1], c.random([1, 2, 1]))
    c.op_fails("TensorStridedSliceUpdate", c.random([3, 4]), [1], [3], [1], c.random([3]))
    c.op_fails("StridedSliceGrad", [4], [0], [2], [1], c.random([3]))
    vector = c.random([4])
    c.op_fails("StridedSlice", vector, [0], [1], [0])
    c.op_fails("StridedSlice", vector, [0, 0], [1, 1], [1, 1])
    c.op_fails("StridedSlice", vector, [0, 0], [1], [1])
    c.op_fails("StridedSlice", vector, [0, 0], [0, 0], [1, 1], ellipsis_mask=3)
    for begin, step in ((4, 1), (-5, 1), (1, -1)):
        c.op_fails("StridedSlice", vector, [begin], [begin + 1], [step], shrink_axis_mask=1)
    for start, size in (([0, 0], [-1, -1]), ([1, 0], [2, 4]), ([3, 4], [0, -1])):
        c.op("Slice", c.random([3, 4]), i64(start), i64(size))
    for start, size in (([0], [1]), ([-1, 0], [1, 1]), ([2, 0], [2, 1]), ([0, 5], [1, -1]), ([0, 0], [1, -2])):
        c.op_fails("Slice", c.random([3, 4]), start, size)


def reorders(c: Cases) -> None:
    for dtype in EACH_SIZE:
        c.op("Transpose", c.random([2, 3], dtype), [1, 0])
        c.op("ConjugateTranspose", c.random([2, 3], dtype), [1, 0])
        c.op("ReverseV2", c.random([2, 3], dtype), [-1])
        c.op("Roll", c.random([2, 3], dtype), 1, 1)
        c.op("ReverseSequence", c.random([3, 4], dtype), i64([0, 2, 4]), seq_dim=1)
    for order in itertools.permutations(range(4)):
        c.op("Transpose", c.random([2, 3, 1, 4], tf.int8), i64(order))
    c.op("Transpose", c.random([19, 35], tf.int8), [1, 0])
    c.op("Transpose", c.random([2, 2, 2, 3, 2], tf.int8), [4, 2, 0, 3, 1])
    c.op("Transpose", c.random([0, 2]), [1, 0])
    c.op("Transpose", 1.0, NONE)
    c.op("ConjugateTranspose", c.random([4], tf.complex64), [0])
    for bad in ([0], [0, 0], [0, 2], [[0, 1]]):
        c.op_fails("Transpose", c.random([2, 3]), bad)
    for dtype in INDICES:
        c.op("InvertPermutation", array([3, 4, 0, 2, 1], dtype))
    c.op("InvertPermutation", NONE)
    for bad in ([1], [0, 0], [-1, 0], [[0]]):
        c.op_fails("InvertPermutation", bad)
    for axes in ([], [0], [2, 0], [0, 1, 2]):
        c.op("ReverseV2", c.random([2, 3, 2]), i64(axes))
    c.op("ReverseV2", c.random([0, 2]), [0])
    c.op("ReverseV2", 1.0, NONE)
    for bad in ([2], [1, -1], [[0]]):
        c.op_fails("ReverseV2", c.random([2, 3]), bad)
    c.op("ReverseSequence", c.random([4, 2, 3]), i32([1, 4, 3]), seq_dim=0, batch_dim=2)
    for lengths in ([1], [1, 4], [-1, 0]):
        c.op_fails("ReverseSequence", c.random([2, 3]), i64(lengths), seq_dim=1)
    c.op_fails("ReverseSequence", c.random([2, 3]), i64([1, 1]), seq_dim=0)
    c.op_fails("ReverseSequence", c.random([2, 3]), i64([1, 1]), seq_dim=2)
    c.op("Roll", c.random([3, 4, 2]), i64([-7, 2, 9]), [0, -2, 1])
    c.op("Roll", c.random([0, 2]), [1], [0])
    c.op_fails("Roll", c.random([3]), [1], [1])
    c.op_fails("Roll", c.random([3]), [1, 1], [0])
    c.op_fails("Roll", 1.0, 1, 0)


def pads(c: Cases) -> None:
    for dtype in EACH_SIZE:
        c.op("Pad", c.random([2, 2], dtype), [[1, 0], [2, 1]])
        c.op("PadV2", c.random([2, 2], dtype), i64([[0, 1], [0, 0]]), c.random([], dtype))
        c.op("MirrorPad", c.random([2, 3], dtype), [[1, 0], [2, 1]], mode="REFLECT")
        c.op("SpaceToDepth", c.random([1, 2, 4, 2], dtype), block_size=2)
        c.op("DepthToSpace", c.random([1, 2, 1, 8], dtype), block_size=2)
    c.op("Pad", c.random([0, 2]), [[1, 1], [0, 1]])
    c.op("Pad", c.random([2]), [[0, 0]])
    c.op("Pad", 1.0, np.zeros([0, 2], np.int32))
    for bad in ([[1, -1]], [1, 1], [[1, 1], [1, 1]]):
        c.op_fails("Pad", c.random([2]), bad)
    c.op_fails("PadV2", c.random([2]), [[1, 1]], [0.0])
    for mode, most in (("REFLECT", 2), ("SYMMETRIC", 3)):
        margins = [[most, 1], [0, 0], [1, most]]
        c.op("MirrorPad", c.random([3, 2, 3], tf.int8), margins, mode=mode)
        c.op("MirrorPadGrad", c.random([4 + most, 2, 4 + most], tf.int32), margins, mode=mode)
        c.op_fails("MirrorPad", c.random([3]), [[0, most + 1]], mode=mode)
        c.op_fails("MirrorPadGrad", c.random([4 + most]), [[0, most + 1]], mode=mode)
    c.op("MirrorPadGrad", c.random([7]), [[2, 2]], mode="REFLECT", check=CLOSE)
    c.op_fails("MirrorPadGrad", c.random([3]), [[2, 2]], mode="REFLECT")

    c.op("SpaceToBatchND", c.random([2, 3, 4, 2], tf.int8), [2, 3], [[1, 0], [1, 1]])
    c.op("SpaceToBatchND", c.random([1, 4]), i64([2]), i64([[0, 0]]))
    c.op("BatchToSpaceND", c.random([12, 2, 2, 2], tf.int8), [2, 3], [[1, 0], [1, 1]])
    c.op("BatchToSpaceND", c.random([2, 2]), [2], [[1, 3]])
    for op in ("SpaceToBatchND", "BatchToSpaceND"):
        c.op_fails(op, c.random([3, 3]), [2], [[0, 0]])
        c.op_fails(op, c.random([2, 2]), [0], [[0, 0]])
        c.op_fails(op, c.random([2, 2]), [2], [[-2, 0]])
        c.op_fails(op, c.random([4, 2]), [2, 2], [[0, 0], [0, 0]])
    c.op_fails("BatchToSpaceND", c.random([2, 2]), [2], [[3, 3]])
    for op in ("SpaceToDepth", "DepthToSpace"):
        c.op(op, c.random([2, 3, 3, 9], tf.int8), block_size=3)
        c.op_fails(op, c.random([1, 3, 2, 2]), block_size=2)
        c.op_fails(op, c.random([2, 2, 4]), block_size=2)
        c.op_fails(op, c.random([1, 4, 2, 4]), block_size=2, data_format="NCHW")


def gathers(c: Cases) -> None:
    for dtype in EACH_SIZE:
        c.op("Gather", c.random([4], dtype), [3, 0, 3])
        c.op("GatherV2", c.random([2, 4, 3], dtype), i64([[3], [1]]), 1)
        c.op("GatherNd", c.random([2, 3, 2], dtype), [[1, 2], [0, 0]])
        c.op("DynamicPartition", c.random([4, 2], dtype), [2, 0, 2, 0], num_partitions=3)
    cube = c.random([2, 3, 4], tf.int8)
    c.op("GatherV2", cube, array(2, tf.int16), i64(-1))
    c.op("GatherV2", cube, NONE, 1)
    for shape, axis, batch_dims in (([2, 2], 1, 1), ([2, 2], 2, 1), ([2, 3, 2], 2, 2), ([2, 3], 2, 2), ([2, 5], 1, -1)):
        c.op("GatherV2", cube, c.random(shape, tf.int32, 0, 3), axis, batch_dims=batch_dims)
    for index in (2, -1):
        c.op_fails("GatherV2", cube, [0, index], 0)
        c.op_fails("GatherNd", cube, [[index, 0]])
    c.op_fails("GatherV2", cube, [0], 3)
    c.op_fails("GatherV2", cube, [0], [0])
    c.op_fails("GatherV2", cube, [[0], [0]], 0, batch_dims=1)
    c.op_fails("GatherV2", cube, [[0]], 1, batch_dims=1)
    c.op_fails("GatherV2", cube, [0, 0], 2, batch_dims=2)
    c.op_fails("Gather", 1.0, [0])
    for shape in ([3], [2, 2, 1], [2, 0], [0, 2]):
        c.op("GatherNd", cube, c.random(shape, tf.int64, 0, 2))
    c.op_fails("GatherNd", cube, [[0, 0, 0, 0]])
    c.op_fails("GatherNd", cube, 0)
    c.op_fails("GatherNd", c.random([2, 0]), [[0]])
    c.op("DynamicPartition", c.random([2]), 1, num_partitions=2)
    c.op("DynamicPartition", c.random([2, 2]), [[0, 1], [1, 1]], num_partitions=2)
    for bad in ([0, 2], [0, -1], [0]):
        c.op_fails("DynamicPartition", c.random([2]), bad, num_partitions=2)


def scatters(c: Cases) -> None:
    updates = [f"TensorScatter{kind}" for kind in ("Update", "Add", "Sub", "Min", "Max")]
    for op in updates:
        for dtype in supported(op):
            c.op(op, c.random([3, 2], dtype), [[2], [0], [2]], c.random([3, 2], dtype))
    for dtype in supported("ScatterNd"):
        c.op("ScatterNd", i64([[1, 0], [0, 2], [1, 0]]), c.random([3], dtype), i64([2, 3]))
    for dtype in (d for d in REALS if d.size < 4 and d.is_integer):
        edge = extremes(dtype)
        c.op("TensorScatterAdd", edge, np.arange(len(edge))[:, None], edge)
    c.op("TensorScatterAdd", c.random([2, 3]), c.random([2, 2, 2], tf.int64, 0, 2), c.random([2, 2]))
    c.op("TensorScatterAdd", c.random([2, 3]), np.zeros([0, 1], np.int32), c.random([0, 3]))
    c.op("TensorScatterUpdate", c.random([0]), np.zeros([0, 1], np.int32), c.random([0]))
    c.op("ScatterNd", np.zeros([0, 2], np.int32), f32([]), [2, 2])
    bad_updates: list[tuple[Any, list[int]]] = [([[2]], [1, 3]), ([[-1]], [1, 3]), ([[0]], [1, 2]), ([[0]], [2, 3])]
    for indices, shape in [*bad_updates, ([[0, 0, 0]], [1]), ([0, 1], [2, 3]), (0, [3])]:
        c.op_fails("TensorScatterAdd", c.random([2, 3]), indices, c.random(shape))
        c.op_fails("ScatterNd", indices, c.random(shape), [2, 3])
    c.op_fails("ScatterNd", [[0]], [1.0], [0])

    for op in ("DynamicStitch", "ParallelDynamicStitch"):
        c.op(op, [3, [0, 2], [[1], [4]]], [c.random([2]), c.random([2, 2]), c.random([2, 1, 2])])
        c.op_fails(op, [[0], [1]], [c.random([1, 2]), c.random([1, 3])])
        c.op_fails(op, [[0, 1]], [c.random([3])])
    c.op("DynamicStitch", [[0, 1, 2], [1]], [c.random([3], tf.string), c.random([1], tf.string)])
    c.op("DynamicStitch", [NONE], [c.random([0, 2])])
    c.op_fails("DynamicStitch", [[1, -1]], [c.random([2])])


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (shapes, fills, joins, slices, reorders, pads, gathers, scatters):
        add(c)
