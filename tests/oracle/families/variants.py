"""Serialized tensors, and datasets whose constants or elements are ragged, sparse or other datasets."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from dtypes import ALL, i64, strings
from recorder import EXACT, Cases

from families.datasets import collect, handle, load, ragged_parts, serialize, sparse_parts, wrap
from families.parsing import example

Dataset = tf.data.Dataset


def add_tensors(c: Cases) -> None:
    for dtype in ALL:
        for shape in ([], [2, 3], [0, 2]):
            values = c.random(shape, dtype)
            c.op("SerializeTensor", values)
            c.op("ParseTensor", tf.io.serialize_tensor(tf.constant(values, dtype)).numpy(), out_type=dtype)
    c.op_fails("ParseTensor", tf.io.serialize_tensor(1).numpy(), out_type=tf.float32)
    c.op_fails("ParseTensor", b"not a tensor", out_type=tf.float32)


def add_constants(c: Cases) -> None:
    """Each is loaded from a graph that TensorFlow wrote, as a client sends it, and from one that the kernels wrote."""
    nested = tf.ragged.constant([[[1], []], [], [[2, 3]]])
    words = tf.ragged.constant([["a", "b"], [], ["c"]], row_splits_dtype=tf.int32)
    sparse = tf.sparse.from_dense([[1.0, 0], [0, 0], [2, 3]])
    sources: dict[str, tuple[Callable[[], Dataset], Callable[..., Any]]] = {
        "ragged rows": (lambda: Dataset.from_tensor_slices(nested), ragged_parts),
        "plain rows": (lambda: Dataset.from_tensor_slices(words), lambda row: row),
        "batched rows": (lambda: Dataset.from_tensor_slices(words).batch(2), ragged_parts),
        "ragged": (lambda: Dataset.from_tensors(words), ragged_parts),
        "sparse rows": (lambda: Dataset.from_tensor_slices(sparse).batch(2), sparse_parts),
        "sparse": (lambda: Dataset.from_tensors(sparse), sparse_parts),
        "optional": (lambda: Dataset.from_tensors(tf.experimental.Optional.from_value(3)), lambda x: x.get_value()),
        "datasets": (lambda: Dataset.from_tensor_slices([Dataset.range(2), Dataset.range(3)]), Dataset.cardinality),
    }
    for title, (source, parts) in sources.items():
        sent = source()

        def read(graph: tf.Tensor, spec: Any = sent.element_spec, parts: Any = parts) -> Any:
            return collect(load(graph, spec).map(parts))

        def reread(graph: tf.Tensor, spec: Any = sent.element_spec, read: Any = read) -> Any:
            return read(serialize(load(graph, spec)))

        c.graph(title, read, serialize(sent).numpy())
        c.graph(f"{title}, written again", reread, serialize(sent).numpy())


def add_arrays(c: Cases) -> None:
    def rearranged(move: Callable[..., Any]) -> Callable[..., Any]:
        def build(n: tf.Tensor) -> Any:
            stack = tf.stack([handle(Dataset.range(n + i)) for i in range(4)])
            return [wrap(one).cardinality() for one in tf.unstack(tf.reshape(move(stack), [-1]), 4)]

        return build

    c.graph("gather", rearranged(lambda x: tf.gather(x, [3, 0, 0, 1])), i64(2))
    c.graph("stack", rearranged(lambda x: tf.stack([x[2:], x[1::-1]], 1)), i64(2))
    c.graph("axes", rearranged(lambda x: tf.reshape(x, [2, 1, 2])[::-1, 0]), i64(2))
    c.graph_fails("gather", rearranged(lambda x: tf.gather(x, [4, 0, 0, 1])), i64(2))


def add_stages(c: Cases) -> None:
    def grouped(n: tf.Tensor) -> Any:
        reducer = tf.data.experimental.Reducer(
            lambda key: (key * n, 0.0), lambda state, x: (state[0] + x, state[1] + 1), lambda a, b: (b, a - n)
        )
        return collect(Dataset.range(n).apply(tf.data.experimental.group_by_reducer(lambda x: -(x % 3), reducer)))

    def sparse_batches(shape: list[int | None]) -> Callable[..., Any]:
        return lambda n: collect(
            Dataset.range(n).map(lambda i: tf.fill([i, 2], i)).sparse_batch(2, shape).map(sparse_parts)
        )

    def parsed(examples: tf.Tensor) -> Any:
        features = {
            "s": tf.io.VarLenFeature(tf.string),
            "i": tf.io.FixedLenFeature([], tf.int64, 5),
            "f": tf.io.RaggedFeature(tf.float32),
        }
        rows = Dataset.from_tensor_slices(examples).batch(2).apply(tf.data.experimental.parse_example_dataset(features))
        return collect(rows.map(lambda x: (sparse_parts(x["s"]), x["i"], ragged_parts(x["f"]))))

    for n in (0, 8):
        c.graph("group by reducer", grouped, i64(n))
    for shape in ([None, None], [6, 3]):
        c.graph("sparse batches", sparse_batches(shape), i64(5))
    for shape in ([3, 2], [9]):
        c.graph_fails("sparse batches", sparse_batches(shape), i64(5))
    c.graph("parsed", parsed, strings([example(f=[1, 2], s=[b"a"]), example(i=[3]), example(s=[b"b", b"c"])]))
    c.graph_fails("parsed", parsed, strings([example(i=[1, 2])]), known_shapes=True)


def add_ragged_gradients(c: Cases) -> None:
    def of_rows(values: tf.Tensor) -> tf.Tensor:
        rows = tf.RaggedTensor.from_row_splits(values, [0, 2, 2, 5], validate=False)
        return tf.gradients(tf.map_fn(tf.square, rows).flat_values, values)[0]

    def of_shared_rows(values: tf.Tensor) -> tf.Tensor:
        packed = tf.RaggedTensor.from_row_splits(values, [0, 2, 2, 5], validate=False)._to_variant()
        a, b = (tf.RaggedTensor._from_variant(packed, tf.float32, 1, row_splits_dtype=tf.int64) for _ in range(2))
        return tf.gradients(tf.square(a.flat_values) + b.flat_values, values)[0]

    def of_whole(values: tf.Tensor) -> tf.Tensor:
        rows = tf.RaggedTensor.from_row_splits(values, [0, 2, 2, 5], validate=False)
        back = tf.RaggedTensor._from_variant(rows._to_variant(), tf.float32, 1, row_splits_dtype=tf.int64)
        return tf.gradients(tf.square(back.flat_values), values)[0]

    for shape in ([5], [5, 2]):
        c.graph("gradient of mapped rows", of_rows, c.random(shape))
        c.graph("gradient of rows that are read twice", of_shared_rows, c.random(shape))
        c.graph("gradient of a packed tensor", of_whole, c.random(shape))


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (add_tensors, add_constants, add_arrays, add_stages):
        add(c)
    add_ragged_gradients(c)
