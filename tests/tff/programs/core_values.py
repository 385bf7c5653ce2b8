"""Passes every kind of unplaced value through graphs, lambdas, closures and higher-order calls."""

import collections

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
from numpy.testing import assert_array_equal

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, np.float32, np.float64]
COMPLEX = [np.complex64, np.complex128]
BFLOAT16 = tf.bfloat16.as_numpy_dtype


def samples(dtype: type) -> np.ndarray:
    """Six values of a dtype, its extremes among them."""
    if dtype in INTEGERS:
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 7, 100], dtype)
    if dtype in FLOATS:
        return np.array([-1.5, 0.25, -0.0, np.inf, -np.inf, np.nan], dtype)
    if dtype in COMPLEX:
        return np.array([1 + 2j, -0.5j, 0, 3, -4 - 4j, 0.25 + 8j], dtype)
    return np.array([-1.5, 0.25, 0, 1, 0, 96]).astype(dtype)


def every_dtype() -> None:
    for dtype in [np.bool_, *INTEGERS, *FLOATS, BFLOAT16, *COMPLEX]:
        matrix = samples(dtype).reshape(2, 3)
        types = tff.TensorType(dtype), tff.TensorType(dtype), tff.TensorType(dtype, [2, 3])

        @tff.tensorflow.computation(*types)
        def rearrange(first, second, x):
            return second, first, tf.transpose(x), tf.constant(matrix), tf.constant(matrix[0, 1])  # noqa: B023

        got = rearrange(matrix[0, 0], matrix[0, 1], matrix)
        for actual, expected in zip(got, [matrix[0, 1], matrix[0, 0], matrix.T, matrix, matrix[0, 1]], strict=True):
            assert np.asarray(actual).dtype == dtype
            assert np.asarray(actual).tobytes() == expected.tobytes()


def arithmetic_in_every_dtype() -> None:
    for dtype in [*INTEGERS, *FLOATS, BFLOAT16, *COMPLEX]:

        @tff.tensorflow.computation(tff.TensorType(dtype, [3]), tff.TensorType(dtype))
        def scale_and_shift(x, y):
            return x * y + x

        got = scale_and_shift(np.array([1, 2, 3]).astype(dtype), dtype(4))
        assert got.tolist() == [5, 10, 15]


def empty_and_unsized_tensors() -> None:
    @tff.tensorflow.computation(tff.TensorType(np.float32, [None, 3]))
    def describe(x):
        return x + 1.0, tf.shape(x), tf.reduce_sum(x, axis=0), tf.zeros([2, 0], tf.int64)

    for rows in (0, 2):
        shifted, shape, total, empty = describe(np.ones([rows, 3], np.float32))
        assert_array_equal(shifted, np.full([rows, 3], 2.0))
        assert_array_equal(shape, [rows, 3])
        assert_array_equal(total, [rows] * 3)
        assert empty.shape == (2, 0)

    @tff.tensorflow.computation(tff.TensorType(np.int32, [1, 2, 1, 2, 3]))
    def reverse_axes(x):
        return tf.transpose(x)

    block = np.arange(12, dtype=np.int32).reshape(1, 2, 1, 2, 3)
    assert_array_equal(reverse_axes(block), block.T)


def strings() -> None:
    @tff.tensorflow.computation(np.str_, tff.TensorType(np.str_, [None]))
    def prefix(head, words):
        return head, tf.strings.join([head, words]), tf.strings.length(words), tf.constant([["a", ""], ["b", "cd"]])

    head, joined, lengths, table = prefix("é-".encode(), np.array([b"one", b"", "日本".encode()]))
    assert head == "é-".encode()
    assert list(joined) == [word.encode() for word in ("é-one", "é-", "é-日本")]
    assert_array_equal(lengths, [3, 0, 6])
    assert table.tolist() == [[b"a", b""], [b"b", b"cd"]]

    head, joined, lengths, _ = prefix("", np.array([], np.str_))
    assert head == b"" and joined.shape == lengths.shape == (0,)


def structs() -> None:
    record_type = tff.to_type(collections.OrderedDict(
        z=np.int32, a=(np.float32, collections.OrderedDict(flag=np.bool_, name=np.str_)), nothing=()))
    record = collections.OrderedDict(z=3, a=(0.5, collections.OrderedDict(flag=True, name="x")), nothing=())

    @tff.tensorflow.computation(record_type)
    def in_graph(r):
        return collections.OrderedDict(y=[r["a"][1]["name"], r["z"] + 1], nothing=(), b=(r["a"][0], r["a"][0]))

    assert in_graph(record) == {"y": [b"x", 4], "nothing": (), "b": (0.5, 0.5)}

    @tff.federated_computation(record_type)
    def by_selection(r):
        return collections.OrderedDict(inner=r.a[1], again=(r.z, (r.z, r.nothing)))

    assert by_selection(record) == {"inner": {"flag": True, "name": b"x"}, "again": (3, (3, ()))}

    assert tff.tensorflow.computation(lambda: ())() == ()
    assert tff.federated_computation(lambda: ((), ()))() == ((), ())
    assert tff.tensorflow.computation(lambda _: 5, tff.to_type(()))(()) == 5
    assert tff.federated_computation(lambda x: x, tff.to_type(()))(()) == ()


def sparse_and_ragged() -> None:
    @tff.tensorflow.computation(tff.TensorType(np.int32, [None]))
    def split(x):
        ragged = tf.RaggedTensor.from_row_lengths(x, [1, 0, 2], validate=False)
        sparse = ragged.to_sparse()
        return ragged.to_tensor(), sparse.indices, tf.sparse.to_dense(sparse, -1)

    padded, indices, dense = split([4, 5, 6])
    assert padded.tolist() == [[4, 0], [0, 0], [5, 6]]
    assert_array_equal(indices, [[0, 0], [2, 0], [2, 1]])
    assert dense.tolist() == [[4, -1], [-1, -1], [5, 6]]


def no_argument_functions() -> None:
    answer = tff.tensorflow.computation(lambda: tf.constant(6) * 7)
    assert answer() == 42
    assert tff.federated_computation(lambda: (answer(), answer()))() == (42, 42)
    assert tff.federated_computation(lambda: 10)() == 10
    assert tff.federated_computation(lambda: (1.5, "text", True))()[::2] == (1.5, True)


def lambdas_and_closures() -> None:
    add = tff.tensorflow.computation(lambda x, y: x + y, np.int32, np.int32)
    double = tff.tensorflow.computation(lambda x: 2 * x, np.int32)
    unary = tff.FunctionType(np.int32, np.int32)

    assert tff.federated_computation(lambda x: x, np.int32)(9) == 9
    assert tff.federated_computation(lambda x, y: (y, x), np.int32, np.float32)(1, 2.5) == (2.5, 1)
    assert tff.federated_computation(lambda x: double(add(x, double(x))), np.int32)(5) == 30

    @tff.federated_computation(unary, np.int32)
    def twice(f, x):
        return f(f(x))

    assert tff.federated_computation(lambda x: twice(double, x), np.int32)(3) == 12

    @tff.federated_computation(np.int32, np.int32)
    def add_twice(step, start):
        add_step = tff.federated_computation(lambda x: add(x, step), np.int32)
        return twice(add_step, start)

    assert add_twice(10, 1) == 21

    @tff.federated_computation(np.int32)
    def make_adder(step):
        return tff.federated_computation(lambda x: add(x, step), np.int32)

    @tff.federated_computation(np.int32)
    def two_adders(x):
        add_x, add_hundred = make_adder(x), make_adder(100)
        return add_x(1), add_hundred(add_x(2)), twice(add_x, 0)

    assert two_adders(7) == (8, 109, 14)

    @tff.federated_computation(np.int32)
    def deferred(x):
        thunk = tff.federated_computation(lambda: double(x))
        return add(thunk(), thunk())

    assert deferred(4) == 16


if __name__ == "__main__":
    every_dtype()
    arithmetic_in_every_dtype()
    empty_and_unsized_tensors()
    strings()
    structs()
    sparse_and_ragged()
    no_argument_functions()
    lambdas_and_closures()
