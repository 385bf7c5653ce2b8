"""Tensor lists and optionals."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from dtypes import EACH_SIZE, f32, i32, i64
from recorder import CLOSE, EXACT, Cases
from tensorflow.python.ops import list_ops

raw = tf.raw_ops
ANY = -1
FLOAT = {"element_dtype": tf.float32}


def reserve(length: Any, shape: Any = ANY, dtype: tf.DType = tf.float32) -> tf.Tensor:
    return raw.TensorListReserve(element_shape=shape, num_elements=length, element_dtype=dtype)


def empty(shape: Any = ANY, capacity: Any = -1, dtype: tf.DType = tf.float32) -> tf.Tensor:
    return raw.EmptyTensorList(element_shape=shape, max_num_elements=capacity, element_dtype=dtype)


def rows(x: tf.Tensor, shape: Any = ANY) -> tf.Tensor:
    return raw.TensorListFromTensor(tensor=x, element_shape=shape)


def push(items: tf.Tensor, *values: tf.Tensor) -> tf.Tensor:
    for value in values:
        items = raw.TensorListPushBack(input_handle=items, tensor=value)
    return items


def pop(items: tf.Tensor, shape: Any = ANY, dtype: tf.DType = tf.float32) -> Any:
    return raw.TensorListPopBack(input_handle=items, element_shape=shape, element_dtype=dtype)


def put(items: tf.Tensor, index: Any, value: tf.Tensor, **attrs: Any) -> tf.Tensor:
    return raw.TensorListSetItem(input_handle=items, index=index, item=value, **attrs)


def get(items: tf.Tensor, index: Any, shape: Any = ANY, dtype: tf.DType = tf.float32) -> tf.Tensor:
    return raw.TensorListGetItem(input_handle=items, index=index, element_shape=shape, element_dtype=dtype)


def stack(items: tf.Tensor, shape: Any = ANY, dtype: tf.DType = tf.float32, **attrs: Any) -> tf.Tensor:
    return raw.TensorListStack(input_handle=items, element_shape=shape, element_dtype=dtype, **attrs)


def gather(items: tf.Tensor, indices: Any, shape: Any = ANY) -> tf.Tensor:
    return raw.TensorListGather(input_handle=items, indices=indices, element_shape=shape, **FLOAT)


def scatter(x: tf.Tensor, indices: Any, length: Any) -> tf.Tensor:
    return raw.TensorListScatterV2(tensor=x, indices=indices, element_shape=ANY, num_elements=length)


def split(x: tf.Tensor, lengths: Any, shape: Any = ANY) -> tf.Tensor:
    return raw.TensorListSplit(tensor=x, element_shape=shape, lengths=lengths)


def concat(items: tf.Tensor, shape: Any = ANY, leading: Any = (), dtype: tf.DType = tf.float32) -> Any:
    return raw.TensorListConcatV2(
        input_handle=items, element_shape=shape, leading_dims=i64(leading), element_dtype=dtype
    )


def resize(items: tf.Tensor, length: Any) -> tf.Tensor:
    return raw.TensorListResize(input_handle=items, size=length)


def describe(items: tf.Tensor) -> Any:
    shapes = [raw.TensorListElementShape(input_handle=items, shape_type=t) for t in (tf.int32, tf.int64)]
    return raw.TensorListLength(input_handle=items), shapes


def old_and_new(x: tf.Tensor) -> Any:
    """A list that is read after it was changed must be as it was."""
    old = rows(x)
    changed = [put(old, 1, -x[0]), push(old, x[1]), pop(old)[0], resize(old, 1)]
    changed.append(raw.TensorListScatterIntoExistingList(input_handle=old, tensor=x, indices=[3, 0, 2]))
    new = [stack(items) for items in changed]
    with tf.control_dependencies(new):
        return new, stack(old)


def nested(x: tf.Tensor) -> Any:
    outer = push(empty(i32([]), dtype=tf.variant), rows(x), rows(x[:1]))
    total, last = pop(tf.add_n([outer, outer, raw.ZerosLike(x=outer)]), dtype=tf.variant)
    return stack(last), stack(get(total, 0, dtype=tf.variant))


def some(*values: tf.Tensor) -> tf.Tensor:
    return raw.OptionalFromValue(components=list(values))


def value_of(optional: tf.Tensor, *dtypes: tf.DType, shape: Any = None) -> Any:
    return raw.OptionalGetValue(optional=optional, output_types=dtypes, output_shapes=[shape] * len(dtypes))


def has_value(optional: tf.Tensor) -> tf.Tensor:
    return raw.OptionalHasValue(optional=optional)


# Each runs on a float32[3,2] whose shape the graph does not know.
WORKING: dict[str, Callable[[tf.Tensor], Any]] = {
    "describe": lambda x: [
        describe(items) for items in (empty(), reserve(2, [-1, 3]), rows(x, i64([2])), empty(i32([])))
    ],
    "push and pop": lambda x: (pop(push(empty([-1], 2), x[0], x[1, :1]))[1], stack(pop(rows(x))[0])),
    "pop what is unset": lambda x: pop(reserve(1, [-1, 2]), tf.shape(x))[1],
    "get": lambda x: [get(rows(x), i) for i in range(3)],
    "get what is unset": lambda x: (get(reserve(2, [2]), 1), get(put(reserve(2), 0, x), 1)),
    "set past the end": lambda x: stack(put(reserve(1), 3, x, resize_if_index_out_of_bounds=True)),
    "stack what is unset": lambda x: (stack(put(reserve(3), 1, x), num_elements=3), stack(reserve(2, [-1]), [3])),
    "stack nothing": lambda x: (stack(empty(tf.shape(x))), stack(rows(x[:0]), [2]), describe(rows(x[:, :0]))),
    "gather": lambda x: (gather(resize(rows(x), 5), [2, 4, 2, 0]), gather(rows(x), i32([]), [2])),
    "scatter": lambda x: (stack(scatter(x, [4, 0, 2], -1)), stack(scatter(x, [1, 1, 0], 4))),
    "split": lambda x: [get(split(x, i64([2, 0, 1]), [-1, 2]), i) for i in range(3)],
    "concat": lambda x: (concat(split(x, i64([1, 0, 2]))), concat(empty(), [-1, 2])),
    "concat what is unset": lambda x: (
        concat(put(reserve(3), 1, x)),
        concat(put(reserve(2), 1, x), [-1, 2], [1, 3]),
        concat(reserve(2), [2, 1]),
        concat(put(put(reserve(3), 0, x), 2, x[:1]), leading=[3, 2, 1]),
        concat(put(reserve(3), 0, x[:1]), leading=[3, 2, 1]),
        concat(put(reserve(3), 0, x[:1]), leading=[3, 2]),
        concat(reserve(2), [2, 1], [1, 3]),
    ),
    "old and new": old_and_new,
    "add": lambda x: stack(tf.add_n([rows(x), put(reserve(3), 1, x[0]), rows(x, [2])])),
    "zeros": lambda x: (stack(raw.ZerosLike(x=put(reserve(2), 1, x))), describe(raw.ZerosLike(x=empty([4])))),
    "nested": nested,
    "optional": lambda x: (value_of(some(x, tf.shape(x)), tf.float32, tf.int32), has_value(some(x))),
    "none": lambda _: has_value(raw.ZerosLike(x=tf.add_n([raw.OptionalNone(), raw.OptionalNone()]))),
    "add optionals": lambda x: value_of(tf.add_n([some(x), raw.ZerosLike(x=some(x)), some(x * x)]), tf.float32),
}


def hidden(value: Any) -> tf.Tensor:
    """Keeps a value or a list from shape inference, which would refuse a bad case before it runs."""
    tensor = tf.convert_to_tensor(value)
    return raw.PlaceholderWithDefault(input=tensor, shape=None)


FAILING: dict[str, Callable[[tf.Tensor], Any]] = {
    "negative length": lambda _: describe(reserve(hidden(-1))),
    "negative size": lambda x: describe(resize(rows(x), hidden(-1))),
    "scalar shape": lambda _: describe(empty(hidden(2))),
    "full": lambda x: describe(push(empty(capacity=1), x, x)),
    "push another shape": lambda x: describe(push(empty([2]), x)),
    "push another dtype": lambda x: describe(push(hidden(empty(dtype=tf.int32)), x)),
    "pop nothing": lambda _: pop(empty())[1],
    "pop an unknown shape": lambda _: pop(reserve(1))[1],
    "get past the end": lambda x: get(rows(x), 3),
    "get before the start": lambda x: get(rows(x), -1),
    "get an unknown shape": lambda _: get(reserve(1, [-1]), 0),
    "get another dtype": lambda x: get(hidden(rows(x)), 0, dtype=tf.int32),
    "set past the end": lambda x: describe(put(reserve(1), 1, x)),
    "set another shape": lambda x: describe(put(reserve(1, [3]), 0, x)),
    "rows of a scalar": lambda x: describe(rows(hidden(x[0, 0]))),
    "rows of another shape": lambda x: describe(rows(x, [3])),
    "stack unevenly": lambda x: stack(push(empty(), x, x[0])),
    "stack an unknown shape": lambda _: stack(empty([-1])),
    "stack another length": lambda x: stack(rows(x), num_elements=2),
    "gather past the end": lambda x: gather(rows(x), [3]),
    "scatter past the end": lambda x: describe(scatter(x, [0, 1, 5], 5)),
    "scatter before the start": lambda x: describe(scatter(x, [0, 1, -1], -1)),
    "scatter too few": lambda x: describe(scatter(x, [0], -1)),
    "split too few": lambda x: describe(split(x, i64([1, 1]))),
    "split too many": lambda x: describe(split(x, i64([2, 2]))),
    "split negative": lambda x: describe(split(x, i64([-1, 4]))),
    "concat scalars": lambda x: concat(rows(x[0])),
    "concat unevenly": lambda x: concat(push(empty(), x, x[:, :1])),
    "concat an unknown length": lambda _: concat(reserve(1), [-1, 2]),
    "add another length": lambda x: describe(tf.add_n([rows(x), reserve(2)])),
    "add another shape": lambda x: describe(tf.add_n([rows(x), rows(x[:, :1])])),
    "length of an optional": lambda x: describe(hidden(some(x))),
    "value of none": lambda _: value_of(raw.OptionalNone(), tf.float32),
    "value of another dtype": lambda x: value_of(some(x), tf.int32),
    "value of another shape": lambda x: value_of(some(x), tf.float32, shape=[2]),
    "add none": lambda x: has_value(tf.add_n([some(x), raw.OptionalNone()])),
}


@tf.function
def gradient_through_loops(x: tf.Tensor) -> Any:
    """Gradients keep a loop's values in lists, an inner loop's in lists of lists, and a branch's in optionals."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = tf.TensorArray(tf.float32, tf.shape(x)[0])
        state = x[0]
        for i in tf.range(tf.shape(x)[0]):
            for _ in tf.range(i + 1):
                state = tf.tanh(state * x[i])
            if i % 2 == 0:
                state = state * tf.exp(state)
            outputs = outputs.write(i, state)
        loss = tf.reduce_sum(outputs.stack()) + tf.reduce_sum(outputs.read(1))
    return loss, tape.gradient(loss, x)


@tf.function
def ragged_rows(lengths: tf.Tensor) -> Any:
    rows = tf.ragged.range(lengths)
    squares = tf.map_fn(tf.ragged.range, rows, fn_output_signature=tf.RaggedTensorSpec([None, None], tf.int64))
    return tf.map_fn(lambda row: row[::-1], rows), tf.map_fn(tf.reduce_sum, rows, fn_output_signature=tf.int64), squares


def add_cases(c: Cases) -> None:
    c.check = EXACT
    x = f32([[1, 2], [3, 4], [5, 6]])
    for title, build in WORKING.items():
        c.graph(title, build, x, known_shapes=False)
    for title, build in FAILING.items():
        c.graph_fails(title, build, x)

    def moved(x: tf.Tensor) -> Any:
        items = list_ops.tensor_list_from_tensor(x, [2])
        return stack(push(items, x[0]), dtype=x.dtype), concat(items, dtype=x.dtype)

    for dtype in EACH_SIZE:
        c.graph("each size", moved, c.random([3, 2], dtype))
    c.graph("map_fn over ragged rows", ragged_rows, i64([2, 0, 3]))
    c.graph("gradient through loops", gradient_through_loops, x / 4, check=CLOSE)
