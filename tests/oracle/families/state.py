"""Variables, optimisers, lookup tables and queues."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import EACH_SIZE, f32, i32, i64, strings, supported
from recorder import CLOSE, EXACT, Cases, close
from tensorflow.python.framework import op_def_registry

ops = tf.raw_ops
Build = Callable[..., Any]


def in_order(build: Build) -> Build:
    return tf.function(build, autograph=False)  # type: ignore[no-any-return]


def handle(dtype: tf.DType = tf.float32, name: str = "v", **attrs: Any) -> tf.Tensor:
    return ops.VarHandleOp(dtype=dtype, shape=None, shared_name=name, **attrs)


def variable(value: tf.Tensor, name: str = "v", **attrs: Any) -> tf.Tensor:
    resource = handle(value.dtype, name, **attrs)
    ops.AssignVariableOp(resource=resource, value=value)
    return resource


def read(resource: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
    return ops.ReadVariableOp(resource=resource, dtype=dtype)


def call(op: str, *inputs: Any, **attrs: Any) -> Any:
    names = [argument.name for argument in op_def_registry.get(op).input_arg]
    return getattr(ops, op)(**dict(zip(names, inputs, strict=True)), **attrs)


def updating(op: str, **attrs: Any) -> Build:
    """Reads a variable before and after the op, to show that an update leaves earlier reads alone."""

    def build(initial: tf.Tensor, *inputs: tf.Tensor) -> Any:
        resource = variable(initial)
        before = read(resource, initial.dtype)
        call(op, resource, *inputs, **attrs)
        return before, read(resource, initial.dtype)

    return in_order(build)


def reading(op: str, **attrs: Any) -> Build:
    return in_order(lambda initial, *inputs: call(op, variable(initial), *inputs, **attrs))


def add_lifetimes(c: Cases) -> None:
    def life(x: tf.Tensor) -> Any:
        resource = handle()
        states = [ops.VarIsInitializedOp(resource=resource)]
        ops.AssignVariableOp(resource=resource, value=x)
        ops.DisableCopyOnRead(resource=resource)
        states.append(ops.VarIsInitializedOp(resource=resource))
        ops.DestroyResourceOp(resource=resource)
        ops.DestroyResourceOp(resource=resource)
        return *states, ops.VarIsInitializedOp(resource=resource)

    def sharing(x: tf.Tensor) -> Any:
        anonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
        handles = [variable(x, anonymous), variable(x + 1, anonymous), variable(x + 2, container="a")]
        handles.append(variable(x + 3, container="b"))
        with tf.control_dependencies([read(resource) for resource in handles]):
            return [read(resource) for resource in (*handles, handle(container="a"))]

    def destroy_nothing() -> Any:
        ops.DestroyResourceOp(resource=handle(), ignore_lookup_error=False)
        return 0

    c.graph("life of a variable", in_order(life), f32(1))
    c.graph("names", in_order(sharing), f32([1, 2]))
    c.graph_fails("read before assignment", lambda: read(handle()))
    c.graph_fails("destroy nothing", in_order(destroy_nothing))
    c.graph("shape", reading("VariableShape"), c.random([2, 0, 3]))
    c.graph("shape as int64", reading("VariableShape", out_type=tf.int64), f32(1))


def add_assignments(c: Cases) -> None:
    for dtype in EACH_SIZE:
        c.graph(f"assign {dtype.name}", updating("AssignVariableOp"), c.random([5], dtype), c.random([2, 3], dtype))
    c.graph_fails("assign another shape", updating("AssignVariableOp", validate_shape=True), f32([1]), f32([1, 2]))
    for op in ("AssignAddVariableOp", "AssignSubVariableOp"):
        for dtype in supported(op, "dtype"):
            c.graph(f"{op} {dtype.name}", updating(op), c.random([2, 5], dtype), c.random([2, 5], dtype))
        c.graph_fails(f"{op} does not broadcast", updating(op), f32([1, 2]), f32(1))
    slices = updating("ResourceStridedSliceAssign", shrink_axis_mask=1, end_mask=2)
    for dtype in EACH_SIZE:
        bounds = i32([1, 3]), i32([2, 0]), i32([1, -2])
        c.graph(f"slice of {dtype.name}", slices, c.random([3, 4], dtype), *bounds, c.random([2], dtype))
    c.graph_fails("slice of another shape", slices, c.random([3, 4]), *bounds, c.random([3]))


def add_indexing(c: Cases) -> None:
    for dtype in EACH_SIZE:
        c.graph("gather", reading("ResourceGather", dtype=dtype), c.random([4, 2], dtype), i32([[3, 0], [1, 1]]))
        c.graph("update", updating("ResourceScatterUpdate"), c.random([4], dtype), i64([3, 0]), c.random([2], dtype))
    batched = reading("ResourceGather", dtype=tf.float32, batch_dims=1)
    c.graph("gather in batches", batched, c.random([2, 3, 2]), i64([[2], [0]]))
    c.graph("gather at", reading("ResourceGatherNd", dtype=tf.float32), c.random([2, 3, 2]), i32([[1, 2], [0, 0]]))
    c.graph_fails("gather out of range", reading("ResourceGather", dtype=tf.float32), c.random([2]), i32([2]))
    for mode in ("Update", "Add", "Sub", "Min", "Max"):
        rows, points = updating(f"ResourceScatter{mode}"), updating(f"ResourceScatterNd{mode}")
        for dtype in (tf.float32, tf.int64):
            table = c.random([4, 3], dtype)
            c.graph(f"{mode} rows", rows, table, i32([2, 0, 2]), c.random([3, 3], dtype))
            c.graph(f"{mode} points", points, table, i64([[2, 1], [0, 0]]), c.random([2], dtype))
        c.graph(f"{mode} with a scalar", rows, c.random([4, 3]), i32([[1], [3]]), f32(2))
        c.graph_fails(f"{mode} out of range", rows, c.random([4]), i32([-1]), f32([2]))


def add_scaling(c: Cases) -> None:
    for mode in ("Mul", "Div"):
        rows = updating(f"ResourceScatter{mode}")
        for dtype in (tf.float32, tf.float16, tf.int32, tf.int64, tf.uint8, tf.complex64):
            inputs = c.random([4, 3], dtype, -99, 99), i32([2, 0, 2]), c.random([3, 3], dtype, 1, 4)
            c.graph(f"{mode} rows", rows, *inputs, check=CLOSE)
    c.graph_fails("division by zero", updating("ResourceScatterDiv"), i32([1, 2]), i32([0]), i32([0]))


def add_references(c: Cases) -> None:
    def reference() -> tf.Tensor:
        return ops.VariableV2(shape=tf.TensorShape(None), dtype=tf.float32)

    def chain(x: tf.Tensor) -> Any:
        ref = reference()
        before = ops.IsVariableInitialized(ref=ref)
        with tf.control_dependencies([before]):
            assigned = ops.Assign(ref=ref, value=x, validate_shape=False)
        lowered = ops.AssignSub(ref=ops.AssignAdd(ref=assigned, value=x * x), value=x + 1)
        with tf.control_dependencies([lowered]):
            return before, ops.IsVariableInitialized(ref=ref), ops.Mul(x=ref, y=x), lowered

    def scatter(op: str) -> Build:
        return lambda x, *inputs: call(op, ops.Assign(ref=reference(), value=x + 0, validate_shape=False), *inputs)

    def reshape(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return ops.Assign(ref=ops.Assign(ref=reference(), value=x, validate_shape=False), value=y)

    c.graph("references", chain, f32([1, 2, 3]))
    for mode in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
        c.graph(f"reference {mode}", scatter(f"Scatter{mode}"), c.random([3]), i32([2, 0]), c.random([2]))
    for mode in ("Update", "Add", "Sub", "Min", "Max"):
        c.graph(f"points {mode}", scatter(f"ScatterNd{mode}"), c.random([3, 2]), i32([[2, 1]]), c.random([1]))
    c.graph("slice", scatter("StridedSliceAssign"), c.random([5]), i32([4]), i32([0]), i32([-2]), c.random([2]))
    c.graph_fails("reference keeps its shape", reshape, f32([1]), f32([1, 2]))
    c.graph_fails("reference read before assignment", lambda: ops.Neg(x=reference()))


def optimizing(op: str, **attrs: Any) -> Build:
    """Takes two steps."""

    def build(*inputs: tf.Tensor) -> Any:
        count = sum(argument.type == tf.resource for argument in op_def_registry.get(op).input_arg)
        resources = [variable(value, f"v{i}") for i, value in enumerate(inputs[:count])]
        for _ in range(2):
            call(op, *resources, *inputs[count:], **attrs)
        return inputs[0], [read(resource, inputs[0].dtype) for resource in resources]

    return in_order(build)


def optimizing_references(op: str) -> Build:
    def build(*inputs: tf.Tensor) -> Any:
        count = sum(argument.is_ref for argument in op_def_registry.get(op).input_arg)
        empty = [ops.VariableV2(shape=value.shape, dtype=value.dtype) for value in inputs[:count]]
        references = [ops.Assign(ref=ref, value=value + 0) for ref, value in zip(empty, inputs, strict=False)]
        updated = call(op, *references, *inputs[count:])
        with tf.control_dependencies([updated]):
            return updated, [ops.Neg(x=reference) for reference in references[1:]]

    return build


def optimizer_inputs(c: Cases, op: str, dtype: tf.DType) -> list[Any]:
    def value(argument: Any) -> Any:
        if argument.name == "indices":
            return i32([2, 0, 2])
        if argument.name in ("grad", "delta"):
            return c.random([3, 7], dtype, -1, 1)
        if argument.name == "lr_power":
            return c.random([], dtype, -0.6, -0.3)
        if argument.name == "global_step":
            return i64(3)
        if argument.name == "mg":
            return c.random([3, 7], dtype, 0, 0.1)
        is_variable = argument.type == tf.resource or argument.is_ref
        return c.random([3, 7], dtype, 1, 2) if is_variable else c.random([], dtype, 0.3, 0.6)

    return [value(argument) for argument in op_def_registry.get(op).input_arg]


def not_finite(inputs: list[Any]) -> list[Any]:
    """Gives each matrix a column of its own with infinities and NaN."""
    inputs = [np.array(value) for value in inputs]
    for column, matrix in enumerate(value for value in inputs if value.ndim == 2):
        matrix[:, column] = [np.inf, -np.inf, np.nan]
    return inputs


def add_optimizers(c: Cases) -> None:
    both = ["Momentum", "KerasMomentum", "AdagradV2", "Adadelta", "RMSProp", "CenteredRMSProp", "Ftrl", "FtrlV2"]
    both += ["Adagrad", "AdagradDA", "ProximalAdagrad", "ProximalGradientDescent"]
    dense = ["GradientDescent", "Adam", "AdamWithAmsgrad", "AdaMax", *both]
    for op in [f"ResourceApply{name}" for name in dense] + [f"ResourceSparseApply{name}" for name in both]:
        for dtype in [tf.float32] if "Sparse" in op else supported(op):
            c.graph(f"{op} {dtype.name}", optimizing(op), *optimizer_inputs(c, op, dtype), check=close(2))
        if op_def_registry.get(older := op.removeprefix("Resource")):
            c.graph(older, optimizing_references(older), *optimizer_inputs(c, older, tf.float32), check=close(2))
        c.graph(f"{op} not finite", optimizing(op), *not_finite(optimizer_inputs(c, op, tf.float32)), check=close(2))
        for attr in op_def_registry.get(op).attr:
            if attr.name in ("use_nesterov", "update_slots", "multiply_linear_by_lr"):
                flipped = optimizing(op, **{attr.name: not attr.default_value.b})
                c.graph(f"{op} {attr.name}", flipped, *optimizer_inputs(c, op, tf.float32), check=CLOSE)
    descent, sparse = optimizing("ResourceApplyGradientDescent"), optimizing("ResourceSparseApplyAdagradV2")
    x = f32([1, 2])
    c.graph("no weights", descent, f32([]), f32(1), f32([]))
    c.graph_fails("gradient of another shape", descent, x, f32(1), f32([1]))
    c.graph_fails("rate is a vector", descent, x, x, x)
    c.graph_fails("slot of another shape", sparse, x, f32([1]), f32(1), f32(1), x, i32([0, 0]))
    c.graph_fails("row out of range", sparse, x, x, f32(1), f32(1), x, i32([0, 2]))
    c.graph_fails("too few rows", sparse, x, x, f32(1), f32(1), x, i32([0]))


def table(op: str, keys: tf.Tensor, values: tf.Tensor, **attrs: Any) -> tf.Tensor:
    return call(op, key_dtype=keys.dtype, value_dtype=values.dtype, **attrs)


def immutable(op: str = "HashTableV2", fill: str = "LookupTableImportV2") -> Build:
    def build(keys: tf.Tensor, values: tf.Tensor, wanted: tf.Tensor, default: tf.Tensor) -> Any:
        resource = table(op, keys, values)
        for _ in range(2):
            call(fill, resource, keys, values)
        return call("LookupTableFindV2", resource, wanted, default), call("LookupTableSizeV2", resource)

    return in_order(build)


def mutable(op: str, **attrs: Any) -> Build:
    def build(keys: tf.Tensor, values: tf.Tensor, default: tf.Tensor) -> Any:
        resource = table(op, keys, values, **attrs)
        results = [call("LookupTableFindV2", resource, keys, default)]
        call("LookupTableInsertV2", resource, keys[:2], values[2:])
        call("LookupTableInsertV2", resource, keys[1:], values[1:])
        call("LookupTableRemoveV2", resource, tf.stack([keys[1], keys[1]]))
        results += [call("LookupTableFindV2", resource, keys, default), call("LookupTableSizeV2", resource)]
        call("LookupTableImportV2", resource, keys[3:], values[:1])
        return results, list(call("LookupTableExportV2", resource, Tkeys=keys.dtype, Tvalues=values.dtype))

    return in_order(build)


def exported(keys: tf.Tensor) -> Any:
    values = tf.range(tf.size(keys), dtype=tf.float32)
    resource = table("MutableHashTableV2", keys, values)
    call("LookupTableInsertV2", resource, keys, values)
    call("LookupTableRemoveV2", resource, keys[::3])
    return list(call("LookupTableExportV2", resource, Tkeys=keys.dtype, Tvalues=values.dtype))


def add_tables(c: Cases) -> None:
    words, numbers = strings(["", "a", "a key of more than sixteen bytes", "b"]), i64([5, -1, 2**40, 0])
    for keys, dtype in ((words, tf.int64), (words, tf.bool), (numbers, tf.string), (i32([1, 2, 3, 4]), tf.float32)):
        values, default = c.random([4], dtype), c.random([], dtype)
        c.graph("find", immutable(), keys[:3], values[:3], keys.reshape(2, 2), default)
        c.graph("mutate", mutable("MutableHashTableV2"), keys, values, default)
    many = c.random([70], tf.int32, -999, 999)
    for keys in (many[:5], many, i64(many), strings(many.astype(str))):
        c.graph("order of export", in_order(exported), keys)
    c.graph("initialise", immutable("AnonymousHashTable", "InitializeTableV2"), words, numbers, words[1:2], i64(0))
    c.graph("a default a key", mutable("AnonymousMutableHashTable"), words, numbers, i64([9, 8, 7, 6]))
    for op in ("MutableHashTableOfTensorsV2", "AnonymousMutableHashTableOfTensors"):
        c.graph("vectors", mutable(op, value_shape=[2]), numbers, c.random([4, 2]), c.random([2]))
    c.graph_fails("a key with two values", immutable(), i64([1, 1]), i64([2, 3]), i64(1), i64(0))
    c.graph_fails("too few values", immutable(), i64([1, 2]), i64([2]), i64(1), i64(0))
    c.graph_fails("default of another shape", immutable(), i64([1]), i64([2]), i64(1), i64([0, 0]))
    c.graph_fails("not initialised", lambda x: call("LookupTableFindV2", table("HashTableV2", x, x), x, x), i64(1))
    c.graph_fails("not mutable", mutable("HashTableV2"), numbers, numbers, i64(0))


def add_queues(c: Cases) -> None:
    dtypes = [tf.float32, tf.string]

    def fifo(numbers: tf.Tensor, words: tf.Tensor) -> Any:
        queue = tf.queue.FIFOQueue(5, dtypes, [[2], []], shared_name="q")
        steps: list[Callable[[], Any]] = [
            lambda: queue.enqueue_many([numbers, words]),
            lambda: queue.enqueue([numbers[0], words[1]]),
            *(queue.size, queue.dequeue, lambda: queue.dequeue_many(0), lambda: queue.dequeue_many(2)),
            *(queue.is_closed, queue.close, queue.is_closed, lambda: queue.dequeue_up_to(9)),
        ]
        return one_by_one(steps)

    def shuffled(x: tf.Tensor) -> Any:
        queue = tf.queue.RandomShuffleQueue(9, 2, [tf.int32], [[]], seed=1)
        first, size, rest = one_by_one(
            [lambda: queue.enqueue_many([x]), lambda: queue.dequeue_many(4), queue.size, queue.close]
            + [lambda: queue.dequeue_many(2)]
        )
        return tf.sort(tf.concat([first, rest], 0)), size

    def padded(short: tf.Tensor, long: tf.Tensor) -> Any:
        queue = tf.queue.PaddingFIFOQueue(5, [short.dtype], [[None, None]])
        steps: list[Callable[[], Any]] = [functools.partial(queue.enqueue, [x]) for x in (long, short, long)]
        return one_by_one([*steps, queue.dequeue, lambda: queue.dequeue_many(2), lambda: queue.dequeue_many(0)])

    def prioritized(priorities: tf.Tensor, x: tf.Tensor) -> Any:
        queue = tf.queue.PriorityQueue(5, [x.dtype], [[]])
        return one_by_one([lambda: queue.enqueue_many([priorities, x]), queue.dequeue, lambda: queue.dequeue_many(3)])

    def misuse(*steps: Callable[[Any, tf.Tensor], Any]) -> Build:
        def build(x: tf.Tensor) -> Any:
            queue = tf.queue.FIFOQueue(5, [tf.int32], [[]])
            return one_by_one([*(functools.partial(step, queue, x) for step in steps), queue.size])

        return build

    c.graph("first in, first out", fifo, c.random([4, 2]), c.random([4], tf.string))
    c.graph("shuffled", shuffled, i32(np.arange(6)))
    for dtype in dtypes:
        c.graph("padded", padded, c.random([1, 3], dtype), c.random([2, 2], dtype))
    c.graph("by priority", prioritized, i64([5, -1, 9, 0]), c.random([4]))
    c.graph_fails("closed and empty", misuse(lambda q, _: q.close(), lambda q, _: q.dequeue()), i32(0))
    c.graph_fails("add when closed", misuse(lambda q, _: q.close(), lambda q, x: q.enqueue(x)), i32(0))
    c.graph_fails("element of another shape", misuse(lambda q, x: q.enqueue(x)), i32([0]))
    c.graph_fails("batch of another shape", misuse(lambda q, x: q.enqueue_many([x])), i32([[0]]))
    c.graph_fails("negative count", misuse(lambda q, x: q.dequeue_many(x)), i32(-1))


def add_accumulators(c: Cases) -> None:
    def accumulating(reduction: str) -> Build:
        def build(x: tf.Tensor) -> Any:
            total = tf.compat.v1.ConditionalAccumulator(x.dtype, [None], reduction_type=reduction)
            steps: list[Callable[[], Any]] = [lambda: total.set_global_step(2)]
            steps += [functools.partial(total.apply_grad, x * step, step) for step in (1, 2, 3)]
            steps += [total.num_accumulated, lambda: total.take_grad(1), lambda: total.apply_grad(x, 2)]
            return one_by_one([*steps, total.num_accumulated])

        return build

    for reduction in ("MEAN", "SUM"):
        c.graph(f"accumulate {reduction}", accumulating(reduction), c.random([3]))
    c.graph_fails("gradient of another rank", accumulating("SUM"), f32(1))


def one_by_one(steps: list[Callable[[], Any]]) -> list[Any]:
    """The results of the steps that have any. Each step waits for the one before."""
    done: list[Any] = []
    for step in steps:
        with tf.control_dependencies(tf.nest.flatten(done[-1:])):
            done.append(step())
    return [result for result in done if not isinstance(result, tf.Operation)]


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (add_lifetimes, add_assignments, add_indexing, add_references, add_optimizers, add_tables, add_queues):
        add(c)
    add_scaling(c)
    add_accumulators(c)
