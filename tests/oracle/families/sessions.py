"""What only graphs in TensorFlow 1's style have: references in loops, tensor arrays, named iterators, remote calls."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from dtypes import f32, i32, i64, strings
from recorder import CLOSE, EXACT, Cases
from tensorflow.python.data.ops.from_generator_op import _GeneratorDataset

from families.control import with_frames
from families.state import one_by_one

ops = tf.raw_ops
v1 = tf.compat.v1
Build = Callable[..., Any]
HERE = "/job:localhost/replica:0/task:0/device:CPU:0"
NUMBERS = {"output_types": [tf.int64], "output_shapes": [[]]}


def reference(x: tf.Tensor, op: Build = ops.VariableV2) -> tf.Tensor:
    return ops.Assign(ref=op(shape=x.shape, dtype=x.dtype), value=x + 0)


def add_references(c: Cases) -> None:
    def branch(x: tf.Tensor, flag: tf.Tensor) -> Any:
        ref = reference(x)
        return tf.cond(flag, lambda: v1.assign_add(ref, x) + 0, lambda: ref * 3)

    def updated_in_a_loop(x: tf.Tensor) -> Any:
        ref = reference(x)

        def step(i: tf.Tensor) -> tf.Tensor:
            with tf.control_dependencies([v1.assign_add(ref, x)]):
                return i + 1

        with tf.control_dependencies(tf.nest.flatten(tf.while_loop(lambda i: i < 4, step, [0]))):
            return ops.Neg(x=ref)

    def carried(x: tf.Tensor) -> Any:
        entered = ops.RefEnter(data=reference(x), frame_name="loop")
        merged = ops.RefMerge(inputs=[entered, entered])[0]
        limit = ops.Enter(data=x * 5, frame_name="loop", is_constant=True)
        done, going = ops.RefSwitch(data=merged, pred=ops.LoopCond(input=merged < limit))
        step = ops.Enter(data=x, frame_name="loop", is_constant=True)
        again = ops.RefNextIteration(data=ops.AssignAdd(ref=ops.RefIdentity(input=going), value=step))
        merged.op._update_input(1, again)
        return ops.Neg(x=ops.RefExit(data=done))

    def counting(limit: int) -> Build:
        def build(x: tf.Tensor) -> Any:
            ref = reference(x, ops.Variable)
            resource = ops.VarHandleOp(dtype=x.dtype, shape=[], shared_name="counter")
            steps = [lambda: ops.CountUpTo(ref=ref, limit=limit)] * 2
            steps += [lambda: ops.AssignVariableOp(resource=resource, value=x)]
            return one_by_one(steps + [lambda: ops.ResourceCountUpTo(resource=resource, limit=limit, T=x.dtype)] * 2)

        return build

    def temporary(x: tf.Tensor) -> Any:
        ref = reference(x, functools.partial(ops.TemporaryVariable, var_name="sum"))
        return ops.DestroyTemporaryVariable(ref=ops.AssignAdd(ref=ref, value=x), var_name="sum")

    for flag in (True, False):
        c.graph("reference in a branch", with_frames(branch), f32([1, 2]), flag)
    c.graph("reference updated in a loop", with_frames(updated_in_a_loop), f32([1, 2]))
    c.graph("reference carried by a loop", carried, f32(2))
    c.graph("count", counting(5), i64(3))
    c.graph_fails("count too far", counting(4), i32(3), known_shapes=True)
    c.graph("temporary", temporary, f32([1, 2]))


def with_gradient(program: Build) -> Build:
    def build(x: tf.Tensor) -> Any:
        y = program(x)
        return y, tf.convert_to_tensor(tf.gradients(tf.reduce_sum(y * y), x)[0])

    return with_frames(build)


def add_tensor_arrays(c: Cases) -> None:
    def nested(x: tf.Tensor) -> tf.Tensor:
        def outer(i: tf.Tensor, y: tf.Tensor) -> Any:
            inner = tf.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, tf.sin(z) * x), (0, y))[1]
            return i + 1, tf.cond(i > 1, lambda: inner * x, lambda: inner + x)

        return tf.while_loop(lambda i, _: i < 4, outer, (0, x))[1]

    def pieces(x: tf.Tensor) -> tf.Tensor:
        array = tf.TensorArray(x.dtype, 3, infer_shape=False, clear_after_read=False).split(x, i64([1, 0, 3]))
        return tf.concat([array.concat(), array.read(2)], 0)

    def growing(x: tf.Tensor) -> Any:
        array = tf.TensorArray(x.dtype, 0, dynamic_size=True).write(2, x)
        return one_by_one([array.size, lambda: array.gather([2, 0]), array.close, lambda: tf.identity(x)])

    def stack(x: tf.Tensor, size: int = 2) -> Any:
        handle = ops.StackV2(max_size=size, elem_type=x.dtype)
        pushes = [functools.partial(ops.StackPushV2, handle=handle, elem=item) for item in (x, -x)]
        pops = [lambda: ops.StackPopV2(handle=handle, elem_type=x.dtype)] * 2
        return one_by_one([*pushes, *pops, lambda: ops.StackCloseV2(handle=handle), lambda: tf.identity(x)])

    def read_twice(x: tf.Tensor) -> Any:
        array = tf.TensorArray(x.dtype, 1).write(0, x)
        return one_by_one([lambda: array.read(0)] * 2)

    programs = {"map": lambda x: tf.map_fn(tf.tanh, x), "scan": lambda x: tf.scan(tf.multiply, x)}
    for title, program in (programs | {"nested loops": nested, "split and concat": pieces}).items():
        c.graph(title, with_gradient(program), c.random([4, 2], low=-1, high=1), check=CLOSE)
    c.graph("growing", with_frames(growing), f32([1, 2]))
    c.graph("strings", with_frames(lambda x: tf.map_fn(tf.strings.upper, x)), strings(["a", "bc"]))
    c.graph("stack", stack, f32([1, 2]))
    c.graph_fails("stack overflows", functools.partial(stack, size=1), f32(1))
    c.graph_fails("read twice", with_frames(read_twice), f32(1))
    misuses: dict[str, Build] = {
        "write twice": lambda array, x: array.write(0, x).write(0, x).read(0),
        "write past the end": lambda array, x: array.write(2, x).read(0),
        "read the unwritten": lambda array, _: array.read(1),
        "write when closed": lambda array, x: one_by_one([array.close, lambda: array.write(0, x).flow]),
    }
    for title, misuse in misuses.items():
        c.graph_fails(title, with_frames(lambda x, misuse=misuse: misuse(tf.TensorArray(x.dtype, 2), x)), f32(1))


def remote(target: Any, function: Build, *arguments: tf.Tensor, results: list[tf.DType]) -> Any:
    concrete = tf.function(function, autograph=False).get_concrete_function(*map(tf.TensorSpec.from_tensor, arguments))
    return ops.RemoteCall(target=target, args=list(arguments), Tout=results, f=concrete)


def next_of(handle: tf.Tensor, op: Build = ops.IteratorFromStringHandleV2) -> tf.Tensor:
    return ops.IteratorGetNext(iterator=op(string_handle=handle, **NUMBERS), **NUMBERS)[0]


def add_iterators(c: Cases) -> None:
    def one_shot(reads: int) -> Build:
        def build() -> Any:
            iterator = v1.data.make_one_shot_iterator(v1.data.Dataset.range(5, 8))
            remotely = functools.partial(remote, HERE, next_of, iterator.string_handle(), results=[tf.int64])
            return one_by_one([iterator.get_next, remotely, iterator.get_next, remotely][:reads])

        return build

    def initialised(make: Build) -> Build:
        def build(limit: tf.Tensor) -> Any:
            iterator = make(**NUMBERS)
            wrapped = ops.WrapDatasetVariant(input_handle=tf.data.Dataset.range(limit)._variant_tensor)
            start = functools.partial(
                ops.MakeIterator, dataset=ops.UnwrapDatasetVariant(input_handle=wrapped), iterator=iterator
            )
            handle = ops.IteratorToStringHandle(resource_handle=iterator)
            reads = [functools.partial(next_of, handle), lambda: next_of(handle, ops.IteratorFromStringHandle)]
            return one_by_one([start, *reads, start, *reads])

        return build

    def other_type() -> Any:
        handle = v1.data.make_one_shot_iterator(v1.data.Dataset.range(3)).string_handle()
        return v1.data.Iterator.from_string_handle(handle, tf.float32, []).get_next()

    c.graph("one shot", one_shot(3))
    c.graph_fails("past the end", one_shot(4))
    for op in (ops.Iterator, ops.IteratorV2):
        c.graph("initialised twice", initialised(functools.partial(op, shared_name="i", container="")), i64(4))
    c.graph("anonymous", initialised(ops.AnonymousIterator), i64(4))
    c.graph_fails("made-up handle", next_of, strings("iterator"))
    c.graph_fails("handle of another type", other_type)


def add_generators(c: Cases) -> None:
    def generating(count: int) -> Build:
        def build(limit: tf.Tensor) -> Any:
            source = v1.data.make_initializable_iterator(v1.data.Dataset.range(limit))
            finishes = ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name="finishes")

            def finish(_: tf.Tensor) -> tf.Tensor:
                with tf.control_dependencies([ops.AssignAddVariableOp(resource=finishes, value=i64(1))]):
                    return tf.constant(0, tf.int64)

            elements = _GeneratorDataset(
                source.string_handle(),
                tf.identity,
                lambda handle: remote(HERE, next_of, handle, results=[tf.int64])[0],
                finish,
                tf.TensorSpec([], tf.int64),
            )
            with tf.control_dependencies([source.initializer, ops.AssignVariableOp(resource=finishes, value=i64(0))]):
                total = elements.take(count).reduce(i64(0), lambda a, b: 10 * a + b)
            with tf.control_dependencies([total]):
                return total, ops.ReadVariableOp(resource=finishes, dtype=tf.int64)

        return build

    c.graph("generator, to its end", generating(-1), i64(5))
    c.graph("generator, cut short", generating(3), i64(5))


def add_remote_calls(c: Cases) -> None:
    def call(target: tf.Tensor, x: tf.Tensor, word: tf.Tensor) -> Any:
        return remote(target, lambda a, b: (a * a, b + b), x, word, results=[x.dtype, tf.string])

    def mapped(target: tf.Tensor) -> Any:
        squares = tf.data.Dataset.range(4).map(lambda x: remote(target, tf.square, x, results=[tf.int64])[0])
        return squares.batch(4).get_single_element()

    for target in (HERE, "/job:localhost/replica:0/task:0/cpu:0", "/cpu:0"):
        c.graph("remote call", call, strings(target), f32([2, 3]), strings("ab"))
    c.graph("remote call in a map", mapped, strings(HERE))
    for target in ("/job:elsewhere/replica:0/task:0/cpu:0", "/gpu:0", "/cpu:one"):
        c.graph_fails("no such device", call, strings(target), f32(1), strings(""))


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (add_references, add_tensor_arrays, add_iterators, add_generators, add_remote_calls):
        add(c)
