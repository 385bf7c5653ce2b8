"""Layers that Grappler fuses before the worker sees them, placed on a device and not, and a sampled loss."""

import contextlib

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

layers = tf.keras.layers
IMAGES = np.random.default_rng(0).normal(size=[2, 6, 6, 4]).astype(np.float32)


def features(x: tf.Tensor) -> list[tf.Tensor]:
    def weights(*shape: int) -> tf.Tensor:
        return tf.constant(np.random.default_rng(1).normal(0, 0.3, shape), tf.float32)

    rows, bias = tf.reshape(x, [-1, 4]), weights(4)
    products = [
        lambda: tf.matmul(rows, weights(4, 4)),
        lambda: tf.nn.conv2d(x, weights(3, 3, 4, 4), 1, "SAME"),
        lambda: tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 1), [1] * 4, "VALID"),
    ]
    activations = [tf.nn.relu, tf.tanh, lambda y: tf.nn.gelu(y, True), lambda y: y * tf.sigmoid(y)]
    return [
        *(
            activate(tf.nn.bias_add(product(), bias + i))
            for product in products
            for i, activate in enumerate(activations)
        ),
        tf.nn.relu(tf.compat.v1.nn.fused_batch_norm(x, bias, bias)[0]),
        tf.exp(tf.sin(tf.abs(x))),
        tf.cast(layers.Hashing(50)(tf.cast(9 * x, tf.int64)), tf.float32),
        tf.quantization.fake_quant_with_min_max_vars(x, -1.0, 2.0, num_bits=4),
    ]


def fused_layers(device: str | None) -> None:
    @tff.tensorflow.computation(tff.TensorType(np.float32, IMAGES.shape))
    def run(x: tf.Tensor) -> list[tf.Tensor]:
        with tf.device(device) if device else contextlib.nullcontext():
            return [tf.identity(y) for y in features(x)]

    for got, expected in zip(run(IMAGES), features(tf.constant(IMAGES)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def sampled_softmax() -> None:
    @tff.tensorflow.computation(tff.TensorType(np.float32, [8, 4]))
    def loss(inputs: tf.Tensor) -> tf.Tensor:
        labels = tf.range(8, dtype=tf.int64)[:, tf.newaxis]
        return tf.nn.sampled_softmax_loss(tf.zeros([50, 4]), tf.zeros([50]), labels, inputs, 10, 50)

    losses = loss(IMAGES.reshape(-1, 4)[:8])
    assert np.all((losses > 1) & (losses < 6)), losses


if __name__ == "__main__":
    fused_layers(None)
    fused_layers("/cpu:0")
    sampled_softmax()
