"""Functions of TensorFlow 1, whose updates run though no result needs them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from recorder import EXACT, Cases
from tensorflow.python.framework import function

from families.control import with_frames

Add = Callable[[Any], Any]


def plain(add: Add, x: tf.Tensor) -> Any:
    add(x)
    return x + 1


def branches(add: Add, x: tf.Tensor) -> Any:
    return tf.cond(x > 0, lambda: plain(add, x), lambda: plain(add, 10 * x))


def loop(add: Add, x: tf.Tensor) -> Any:
    return tf.while_loop(lambda i: i < x, lambda i: plain(add, i), [0])


def unread_loop(add: Add, x: tf.Tensor) -> Any:
    loop(add, x)
    return x + 1


def nested(add: Add, x: tf.Tensor) -> Any:
    def body(i: tf.Tensor) -> Any:
        unread_loop(lambda j: branches(add, j - 1), i)
        return i + 1

    return tf.cond(x > 0, lambda: tf.while_loop(lambda i: i < x, body, [0]), lambda: [x])


def total_after(body: Callable[[Add, tf.Tensor], Any], as_branch: bool) -> Callable[..., Any]:
    """The function's result, and the sum of all that it added to a variable."""

    def build(x: tf.Tensor) -> Any:
        total = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[], shared_name="total")

        @function.Defun(tf.resource, tf.int32)
        def called(handle: tf.Tensor, y: tf.Tensor) -> Any:
            return body(lambda term: (tf.raw_ops.AssignAddVariableOp(resource=handle, value=term), term)[1], y)

        with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=total, value=0)]):
            if as_branch:
                called.add_to_graph(tf.compat.v1.get_default_graph())
                (result,) = tf.raw_ops.If(
                    cond=True, input=[total, x], Tout=[tf.int32], then_branch=called, else_branch=called
                )
            else:
                result = called(total, x)
        with tf.control_dependencies([result]):
            return result, tf.raw_ops.ReadVariableOp(resource=total, dtype=tf.int32)

    return with_frames(build)


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for body in (plain, branches, loop, unread_loop, nested):
        for as_branch in (False, True):
            for x in (5, -2):
                c.graph(body.__name__, total_after(body, as_branch), x)
