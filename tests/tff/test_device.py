"""Rounds of Keras models on a device agree with the CPU's. A step that the device could not run would be an error."""

import contextlib
import os

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import muster

DEVICE = os.environ.get("MUSTER_TEST_DEVICE", "opencl")
BATCH, CLASSES, LENGTH = 4, 7, 5
layers = tf.keras.layers


def convolutional():
    return tf.keras.Sequential([
        layers.Input((8, 8, 3)), layers.Conv2D(4, 3, padding="same", use_bias=False), layers.BatchNormalization(),
        layers.ReLU(), layers.MaxPool2D(3, 2, "same"), layers.DepthwiseConv2D(2), layers.GroupNormalization(2),
        layers.Dropout(0.25), layers.GlobalAveragePooling2D(), layers.Dense(CLASSES),
    ])  # fmt: skip


def recurrent():
    return tf.keras.Sequential([
        layers.Input((LENGTH,), dtype="int32"), layers.Embedding(CLASSES, 3, mask_zero=True),
        layers.LSTM(4, return_sequences=True), layers.GRU(4), layers.Dense(CLASSES),
    ])  # fmt: skip


def transformer():
    tokens = layers.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(CLASSES, 8)(tokens)
    normed = layers.LayerNormalization(epsilon=1e-5)(x)
    x += layers.MultiHeadAttention(2, 4)(normed, normed, use_causal_mask=True)
    return tf.keras.Model(tokens, layers.Dense(CLASSES)(layers.Dense(8, activation="gelu")(x)[:, -1]))


def make_clients(model):
    random = np.random.default_rng(0)

    def client(rows):
        if model is convolutional:
            x = random.random((rows, 8, 8, 3), np.float32)
        else:
            x = random.integers(CLASSES, size=(rows, LENGTH), dtype=np.int32)
        return tf.data.Dataset.from_tensor_slices((x, random.integers(CLASSES, size=rows, dtype=np.int32))).batch(BATCH)

    return [client(BATCH * batches) for batches in (2, 1, 3)]


def flat(weights):
    return np.concatenate([np.ravel(weight) for weight in tf.nest.flatten(list(weights))])


@contextlib.contextmanager
def on_muster(**options):
    with contextlib.closing(muster.tff.create_context(seed=1, **options)) as context:
        with tff.framework.get_context_stack().install(context):
            yield


@pytest.mark.parametrize("model", [convolutional, recurrent, transformer])
def test_a_model(model):
    clients = make_clients(model)
    process = tff.learning.algorithms.build_weighted_fed_avg(
        lambda: tff.learning.models.from_keras_model(
            model(),
            tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            clients[0].element_spec,
            metrics=[tf.keras.metrics.SparseCategoricalAccuracy()],
        ),
        client_optimizer_fn=tff.learning.optimizers.build_sgdm(0.1, 0.9 if model is convolutional else None),
    )

    def train(**options):
        with on_muster(**options):
            state = process.initialize()
            output = process.next(state, clients)
            weights = [flat(process.get_model_weights(each)) for each in (state, output.state)]
        return weights[1] - weights[0], output.metrics["client_work"]["train"]

    (wanted, wanted_metrics), (got, metrics) = train(), train(device=DEVICE)
    assert np.linalg.norm(got - wanted) < 1e-3 * np.linalg.norm(wanted)
    assert dict(metrics) == pytest.approx(dict(wanted_metrics), rel=1e-4)


def test_keras_optimizers_update_the_rows_that_a_batch_used():
    table = np.random.default_rng(0).normal(size=(CLASSES, 3)).astype(np.float32)
    new, legacy = tf.keras.optimizers, tf.keras.optimizers.legacy

    @tff.tensorflow.computation(tff.SequenceType(tff.TensorType(np.int32, [4])))
    def train(batches):
        optimizers = [new.Adam(0.1, jit_compile=False), legacy.Adam(0.1), legacy.Adagrad(0.1), legacy.RMSprop(0.1)]
        tables = [tf.Variable(table) for _ in optimizers]

        def step(count, rows):
            for optimizer, variable in zip(optimizers, tables, strict=True):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(tf.square(tf.gather(variable, rows) - 1))
                optimizer.apply_gradients([(tape.gradient(loss, variable), variable)])
            return count + 1

        with tf.control_dependencies([tf.function(lambda: batches.reduce(0, step))()]):
            return [variable.read_value() for variable in tables]

    batches = tf.data.Dataset.from_tensor_slices(np.int32([[0, 2, 2, 0], [3, 1, 0, 2], [5, 5, 5, 5]]))
    with on_muster():
        wanted = train(batches)
    with on_muster(device=DEVICE):
        got = train(batches)
    assert np.abs(np.array(wanted) - table).max(axis=(1, 2)).min() > 0.01
    np.testing.assert_allclose(got, wanted, atol=1e-5)
