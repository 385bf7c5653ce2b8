"""Dense hash tables, and destroying tables and queues."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from dtypes import f32, i32, i64, strings
from recorder import EXACT, Cases

from families.state import call, in_order

Build = Callable[..., Any]


def using_dense(op: str = "AnonymousMutableDenseHashTable", **attrs: Any) -> Build:
    def build(special: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> Any:
        def make(**more: Any) -> tf.Tensor:
            options = {"value_dtype": values.dtype, "value_shape": values.shape[1:], "initial_num_buckets": 4}
            return call(op, special[0], special[1], **options | attrs | more)

        def export(table: tf.Tensor) -> Any:
            return call("LookupTableExportV2", table, Tkeys=keys.dtype, Tvalues=values.dtype)

        table = make()
        call("LookupTableInsertV2", table, keys[:3], values[:3])
        call("LookupTableRemoveV2", table, keys[1::3])
        early = export(table)
        call("LookupTableInsertV2", table, keys[2:], values[:-2])
        copy = make() if op.startswith("Anonymous") else make(shared_name="copy")
        call("LookupTableImportV2", copy, *export(table))
        return early, export(copy), call("LookupTableSizeV2", copy), call("LookupTableFindV2", copy, keys, values[-1])

    return in_order(build)


def add_dense(c: Cases) -> None:
    numbers = [5, 9, 2, 13, -7, 77, 2, 21]
    c.graph("numbers", using_dense(), i64([-1, -2]), i64(numbers), c.random([8]))
    c.graph("rows", using_dense("MutableDenseHashTableV2"), i32([0, 1]), i32(numbers), c.random([8, 2], tf.int32))
    c.graph("words", using_dense(max_load_factor=0.3), ["", "$"], strings([f"w{n}" for n in numbers]), c.random([8]))
    c.graph("pairs", using_dense(), i64([[0, 0], [0, 1]]), c.random([8, 2], tf.int64, 1, 9), c.random([8], tf.bool))
    inputs = i64([-1, -2]), i64(numbers), c.random([8])
    for attrs in ({"initial_num_buckets": 6}, {"max_load_factor": 1.0}):
        c.graph_fails("dense table", using_dense(**attrs), *inputs, known_shapes=True)
    for special in ([5, 0], [0, 9], [0, 0]):
        c.graph_fails("special keys", using_dense(), i64(special), *inputs[1:], known_shapes=True)


def add_destruction(c: Cases) -> None:
    def table(op: str = "MutableHashTableV2", **attrs: Any) -> Build:
        def make(x: tf.Tensor) -> tf.Tensor:
            handle = call(op, key_dtype=tf.int64, value_dtype=tf.float32, **attrs)
            call("LookupTableInsertV2", handle, tf.cast(x, tf.int64), x)
            return handle

        return make

    def queue(x: tf.Tensor) -> tf.Tensor:
        handle = call("FIFOQueueV2", component_types=[tf.float32], shared_name="doomed")
        call("QueueEnqueueV2", handle, [x])
        return handle

    def destroying(make: Build, size: str, afresh: bool = False, twice: bool = False) -> Build:
        def build(x: tf.Tensor) -> Any:
            handle = make(x)
            for _ in range(1 + twice):
                call("DestroyResourceOp", handle, ignore_lookup_error=False)
            if not afresh:
                return tf.constant(0) if twice else call(size, handle)
            with tf.control_dependencies(tf.compat.v1.get_default_graph().get_operations()[-1:]):
                return call(size, make(x + 1))

        return in_order(build)

    for make, size in ((table(shared_name="doomed"), "LookupTableSizeV2"), (queue, "QueueSizeV2")):
        c.graph("made afresh", destroying(make, size, afresh=True), f32([1]))
        c.graph_fails("destroyed", destroying(make, size), f32([1]))
        c.graph_fails("destroyed twice", destroying(make, size, twice=True), f32([1]))
    c.graph("anonymous", destroying(table("AnonymousMutableHashTable"), "LookupTableSizeV2"), f32([1]))


def add_filling(c: Cases) -> None:
    def from_dataset(keys: tf.Tensor, values: tf.Tensor) -> Any:
        table = tf.raw_ops.AnonymousHashTable(key_dtype=tf.string, value_dtype=tf.int64)
        entries = tf.data.experimental.to_variant(tf.data.Dataset.from_tensor_slices((keys, values)))
        with tf.control_dependencies([tf.raw_ops.InitializeTableFromDataset(table_handle=table, dataset=entries)]):
            return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=["b", "z"], default_value=i64(-1))

    c.graph("from a dataset", from_dataset, strings(["a", "b", "a"]), i64([4, 5, 4]))
    c.graph_fails("a key with two values", from_dataset, strings(["a", "a"]), i64([4, 5]), known_shapes=True)


def add_cases(c: Cases) -> None:
    c.check = EXACT
    add_dense(c)
    add_destruction(c)
    add_filling(c)
