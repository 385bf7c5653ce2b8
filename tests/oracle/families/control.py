"""Calls, branches and loops, functional and lowered, and the ops that check or only pass on."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import FLOATS, array, f32, f64, i32, strings
from recorder import EXACT, SHAPE_ONLY, Cases
from tensorflow.python.framework import convert_to_constants

Program = Callable[..., Any]


@contextlib.contextmanager
def version_1_control_flow() -> Iterator[None]:
    tf.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf.compat.v1.enable_control_flow_v2()


def with_frames(program: Program) -> Program:
    """Builds branches and loops from Switch, Merge and Enter, as TensorFlow 1 did."""

    def build(*inputs: tf.Tensor) -> Any:
        with version_1_control_flow():
            return program(*inputs)

    return build


def lowered(program: Program) -> Program:
    """Has Grappler inline the calls and lower the control flow, as TensorFlow Federated does."""

    def build(*inputs: tf.Tensor) -> Any:
        function = tf.function(program, autograph=False).get_concrete_function(*map(tf.TensorSpec.from_tensor, inputs))
        graph = convert_to_constants._run_inline_graph_optimization(function, True, True)
        feeds = {parameter.name: value for parameter, value in zip(function.inputs, inputs, strict=True)}
        return tf.graph_util.import_graph_def(graph, feeds, [result.name for result in function.outputs])

    return build


def called(program: Program) -> Program:
    return tf.function(program, autograph=False)


def branch(p: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.cond(p, lambda: (x + 1, x), lambda: (x * 2, tf.ones([3])))


def constant_branches(p: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.cond(p, lambda: tf.constant(1.0), lambda: tf.constant(2.0)) + x


def nested_branches(p: tf.Tensor, x: tf.Tensor) -> Any:
    def inner(y: tf.Tensor) -> Any:
        return tf.cond(x[0] > 0, lambda: y - 5, lambda: -y)

    return tf.cond(p, lambda: inner(x * 3), lambda: inner(inner(x)))


def fault_on_untaken_branch(p: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.cond(p, lambda: tf.gather(x, tf.cast(~p, tf.int32) * 9), lambda: tf.gather(x, tf.cast(p, tf.int32) * 9))


def loop_in_branch(p: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.cond(p, lambda: power(tf.constant(3), x), lambda: x)


def branch_gradient(p: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.gradients(tf.cond(p, lambda: tf.tanh(x * x) * x, lambda: tf.exp(x / 9) * x), x)


def choice(n: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.switch_case(n, [lambda: x + 1, lambda: tf.zeros_like(x), lambda: x * x])


def power(n: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * x), (0, tf.ones_like(x)))[1]


def swapping_loop(n: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.while_loop(lambda i, *_: i < n, lambda i, a, b, _: (i + 1, b, a + b, b), (0, x, x, x))


def growing_loop(n: tf.Tensor, x: tf.Tensor) -> Any:
    shapes = (tf.TensorShape([]), tf.TensorShape([None]))
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, tf.concat([y, x], 0)), (0, x), shapes)


def nested_loops(n: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y + power(i, x)), (0, x))


def branch_in_loop(n: tf.Tensor, x: tf.Tensor) -> Any:
    def step(i: tf.Tensor, y: tf.Tensor) -> Any:
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: y + power(i, x), lambda: choice(i // 2, y))

    return tf.while_loop(lambda i, _: i < n, step, (0, x))


def loop_in_condition(n: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.while_loop(lambda i, _: power(i, tf.constant(2)) < n, lambda i, y: (i + 1, y + x), (0, x))


def loop_gradient(n: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.gradients(branch_in_loop(n, x / 9)[1], x)


def scan(n: tf.Tensor, x: tf.Tensor) -> Any:
    return tf.scan(lambda total, item: total * x + item, tf.range(tf.cast(n, tf.float32) + 1), x)


def new_variable(value: tf.Tensor) -> tf.Tensor:
    handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name="v")
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    return handle


def effects(n: tf.Tensor, x: tf.Tensor) -> Any:
    """Only the order of stateful ops ties these steps together."""
    handle = new_variable(x)

    def read() -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype)

    def add(amount: tf.Tensor) -> tf.Tensor:
        tf.raw_ops.AssignAddVariableOp(resource=handle, value=amount)
        return tf.constant(0)

    def step(i: tf.Tensor) -> Any:
        tf.cond(i > 0, lambda: add(read()), lambda: tf.constant(1))
        tf.switch_case(i, [lambda: add(x), lambda: add(x * x)])
        return (i + 1,)

    before = read()
    tf.while_loop(lambda i: i < n, step, (0,))
    between = read()
    called(add)(x)
    return before, between, read()


def asserting_loop(n: tf.Tensor, x: tf.Tensor) -> Any:
    def step(i: tf.Tensor) -> Any:
        tf.debugging.Assert(i < 2, ["too far", i])
        return (i + 1,)

    tf.while_loop(lambda i: i < n, step, (0,))
    return x + 1


def control_flow(c: Cases) -> None:
    x = f32([1.5, -2.0])
    every_form = (called, lowered, with_frames)

    def add(program: Program, forms: tuple[Program, ...], selectors: list[Any]) -> None:
        for form in forms:
            for selector in selectors:
                c.graph(f"{program.__name__}, {form.__name__}", form(program), selector, x)

    for conditional in (branch, constant_branches, nested_branches, fault_on_untaken_branch, loop_in_branch):
        add(conditional, every_form, [True, False])
    add(branch_gradient, every_form, [True, False])
    add(choice, every_form, [0, 1, 2, 3, -1])
    for loop in (power, swapping_loop, growing_loop, nested_loops, branch_in_loop, loop_in_condition):
        add(loop, every_form, [0, 5])
    for loop in (loop_gradient, scan, effects):
        add(loop, (called, lowered), [0, 4])
    add(asserting_loop, (called, lowered), [2])
    c.graph_fails("a branch on a vector", called(branch), [False, False], x)
    c.graph_fails("a loop on a vector", called(power), [1, 2], x)
    for form in (called, lowered):
        c.graph_fails(f"asserting_loop, {form.__name__}", form(asserting_loop), 3, x)


def raw_control_flow(c: Cases) -> None:
    def if_on_any_tensor(condition: tf.Tensor) -> Any:
        yes, no = (called(lambda n=n: tf.constant(n)).get_concrete_function() for n in (1, 0))
        return tf.raw_ops.StatelessIf(cond=condition, input=[], Tout=[tf.int32], then_branch=yes, else_branch=no)

    for condition in (0, 2, 0.0, -0.5, "", "a", i32([]), i32([0])):
        c.graph("truth", if_on_any_tensor, condition)

    def with_stand_in(p: tf.Tensor, x: tf.Tensor) -> Any:
        return tf.cond(p, lambda: x + 1, lambda: tf.raw_ops.FakeParam(dtype=tf.float32, shape=[2]))

    c.graph("stand-in", with_stand_in, True, c.random([2]))
    c.op("FakeParam", dtype=tf.float32, shape=tf.TensorShape([2, 3]), check=SHAPE_ONLY)

    def merged(p: tf.Tensor, x: tf.Tensor) -> Any:
        off, on = tf.raw_ops.Switch(data=x, pred=p)
        return tf.raw_ops.Merge(inputs=[off - 1, on + 1])

    for taken in (True, False):
        c.graph("merge", merged, taken, 1.0)
    c.graph_fails("a predicate that is no scalar", merged, [True, True], 1.0)
    c.graph_fails("a result on the untaken side", lambda p: tf.raw_ops.Switch(data=p, pred=p)[0], True)


def calls(c: Cases) -> None:
    @called
    def both(a: tf.Tensor, b: tf.Tensor) -> Any:
        return b, a + b, b, tf.constant(3)

    c.graph("calls in calls", called(lambda a, b: both(*both(a, b)[:2])), c.random([5]), c.random([5]))
    c.graph("an argument that is not used", lambda a: called(lambda unused, y: y)(a * 2, a), c.random([5]))

    def with_default(x: tf.Tensor) -> Any:
        with tf.control_dependencies([tf.no_op()]):
            return tf.raw_ops.PlaceholderWithDefault(input=x, shape=None)

    c.graph("default", with_default, 2.0)
    c.graph_fails("not fed", lambda x: x + tf.compat.v1.placeholder(tf.float32), 1.0)


def simple_ops(c: Cases) -> None:
    c.check = EXACT
    for op in ("Identity", "Snapshot", "StopGradient", "PreventGradient"):
        c.op(op, c.random([5]))
    c.op("IdentityN", [c.random([5]), strings(["a"]), i32(3)])
    for dtype in FLOATS:
        c.op("CheckNumerics", c.random([3], dtype), message="x")
        for bad in (np.nan, -np.inf):
            c.op_fails("CheckNumerics", array([1, bad], dtype), message="x")
    for shape in ([2, 3], [None, 3], None):
        c.op("EnsureShape", c.random([2, 3]), shape=tf.TensorShape(shape))
    for shape in ([3, 2], [None]):
        c.op_fails("EnsureShape", c.random([2, 3]), shape=tf.TensorShape(shape))
    c.op("Timestamp", check=SHAPE_ONLY)

    def after(make_op: Program) -> Program:
        def build(x: tf.Tensor) -> Any:
            with tf.control_dependencies([make_op(x)]):
                return tf.constant(f64(1))

        return build

    checked = after(lambda p: tf.raw_ops.Assert(condition=p, data=["message", p]))
    c.graph("assert", checked, True)
    c.graph_fails("assert", checked, False)
    c.graph_fails("assert on a matrix", checked, [[True, True]])
    c.graph("print", after(lambda text: tf.raw_ops.PrintV2(input=text, output_stream="log(info)")), "text")


def add_cases(c: Cases) -> None:
    for add in (control_flow, raw_control_flow, calls, simple_ops):
        add(c)
