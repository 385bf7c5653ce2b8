"""Tiny data sets, and the checks that the programs share."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import recorded
import tensorflow as tf
import tensorflow_federated as tff

EXAMPLES = 12
rng = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    """An array of this shape for each example."""
    return rng.normal(size=(EXAMPLES, *shape)).astype(np.float32)


def integers(limit: int, *shape: int) -> Any:
    return rng.integers(limit, size=(EXAMPLES, *shape), dtype=np.int32)


def clients(x: Any, y: Any) -> list[tf.data.Dataset]:
    """Two clients, with seven examples and five, in batches of four."""
    data = collections.OrderedDict(x=x, y=y)
    parts = (tf.nest.map_structure(lambda a, rows=rows: a[rows], data) for rows in (slice(7), slice(7, None)))
    return [tf.data.Dataset.from_tensor_slices(part).batch(4) for part in parts]


def keras_model(
    build: Callable[[], tf.keras.Model],
    data: Sequence[tf.data.Dataset],
    loss: Any = None,
    metrics: Callable[[], list[Any]] = list,
) -> Callable[[], tff.learning.models.VariableModel]:
    """The loss is the mean squared error unless another is given."""
    tf.keras.utils.set_random_seed(1)
    spec, loss = data[0].element_spec, loss or tf.keras.losses.MeanSquaredError()
    return lambda: tff.learning.models.from_keras_model(build(), loss, spec, metrics=metrics())


def stack(shape: Sequence[int | None], *layers: tf.keras.layers.Layer, dtype: Any = None) -> tf.keras.Model:
    """The layers, and then one output."""
    head = [tf.keras.layers.Flatten(), tf.keras.layers.Dense(1)]
    return tf.keras.Sequential([tf.keras.Input(shape, dtype=dtype), *layers, *head])


def regression() -> tuple[Callable[[], tff.learning.models.VariableModel], list[tf.data.Dataset]]:
    x = normal(3)
    data = clients(x, x @ np.float32([[1], [-2], [0.5]]))
    return keras_model(lambda: stack([3]), data), data


def assert_learns(
    process: tff.learning.templates.LearningProcess, data: Sequence[Any], rounds: int = 3, repeatable: bool = True
) -> Any:
    """Checks that the training loss falls, and gives the last round's output.

    Each round's metrics and the last weights must be TFF's, unless random draws keep the training from repeating.
    """
    state, losses = process.initialize(), []
    for _ in range(rounds):
        output = process.next(state, data)
        state = output.state
        losses.append(output.metrics["client_work"]["train"]["loss"])
        if repeatable:
            recorded.check(metrics=output.metrics)
    if repeatable:
        recorded.check(weights=process.get_model_weights(state))
    assert losses[-1] < losses[0], losses
    return output


def fit(
    build: Callable[[], tf.keras.Model],
    x: Any,
    y: Any = None,
    rate: float = 0.01,
    repeatable: bool = True,
    **options: Any,
) -> Any:
    """Checks FedAvg with `assert_learns`. Without `y`, the model has one output, and learns to make it 1."""
    data = clients(x, np.ones([EXAMPLES, 1], np.float32) if y is None else y)
    model_fn = keras_model(build, data, **options)
    process = tff.learning.algorithms.build_weighted_fed_avg(model_fn, tff.learning.optimizers.build_sgdm(rate))
    return assert_learns(process, data, repeatable=repeatable)


def assert_same(actual: Any, expected: Any) -> None:
    pairs = zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True)
    for index, (a, b) in enumerate((np.asarray(a), np.asarray(b)) for a, b in pairs):
        assert a.shape == b.shape, (index, a.shape, b.shape)
        if b.dtype.kind in "fc":
            np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4, err_msg=f"result {index}")
        else:
            np.testing.assert_array_equal(a.astype(object), b.astype(object), err_msg=f"result {index}")


def tensor_type(like: tf.Tensor | tf.TensorSpec) -> tff.TensorType:
    return tff.TensorType(np.str_ if like.dtype == tf.string else like.dtype.as_numpy_dtype, like.shape.as_list())


def assert_clients_match_tensorflow(function: Callable[[Any], Any], *members: Any) -> None:
    """Maps the function over clients, and checks each result against TensorFlow's in this process."""
    if isinstance(members[0], tf.data.Dataset):
        member_type = tff.SequenceType(tensor_type(members[0].element_spec))
    else:
        member_type = tensor_type(tf.constant(members[0]))
    work = tff.tensorflow.computation(function, member_type)

    @tff.federated_computation(tff.FederatedType(member_type, tff.CLIENTS))
    def run(values: Any) -> Any:
        return tff.federated_map(work, values)

    for result, member in zip(run(list(members)), members, strict=True):
        assert_same(result, function(member if isinstance(member, tf.data.Dataset) else tf.constant(member)))
