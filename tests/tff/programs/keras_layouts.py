"""Layers with their channels first, sparse encodings, and gradients of CTC and of crops, against eager TensorFlow."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

layers = tf.keras.layers
IMAGES = np.random.default_rng(0).normal(size=[2, 6, 8, 3]).astype(np.float32)

Function = Callable[[tf.Tensor], tf.Tensor]


def network(layout: str) -> Function:
    def apply(x: tf.Tensor) -> tf.Tensor:
        first = layout == "channels_first"
        weights = tf.keras.initializers.GlorotUniform(seed=1)
        x = tf.transpose(x, [0, 3, 1, 2]) if first else x
        for layer in [
            layers.Conv2D(4, (3, 2), (1, 2), "same", layout, activation="relu", kernel_initializer=weights),
            layers.BatchNormalization(axis=1 if first else 3),
            layers.MaxPool2D((2, 1), data_format=layout),
            layers.DepthwiseConv2D(2, padding="same", data_format=layout, depthwise_initializer=weights),
            layers.AveragePooling2D((1, 2), data_format=layout),
        ]:
            x = layer(x)
        return tf.transpose(x, [0, 2, 3, 1]) if first else x

    return apply


def encoded(x: tf.Tensor) -> tf.Tensor:
    bins = tf.cast(tf.abs(x[:, 0, :, 0]), tf.int64)
    return tf.sparse.to_dense(layers.CategoryEncoding(6, "count", sparse=True)(bins)) * x[0, 0, 0, 0]


def ctc(x: tf.Tensor) -> tf.Tensor:
    probabilities = tf.nn.softmax(x[..., 0])
    return tf.keras.backend.ctc_batch_cost([[1, 1, 4], [2, 0, 0]], probabilities, [[6], [5]], [[3], [2]])


def cropped(x: tf.Tensor) -> tf.Tensor:
    boxes = tf.sigmoid(tf.reshape(x, [-1, 4])[:2])
    return tf.quantization.quantize_and_dequantize_v2(x[0, 0, 0, 0], -9.0, 9.0, range_given=True) * (
        tf.image.crop_and_resize(x, boxes, [1, 0], [3, 3])
    )


def with_gradient(function: Function, x: tf.Tensor) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = tf.nn.l2_loss(y)
    return [y, tape.gradient(loss, x)]


def check(function: Function, reference: Function) -> None:
    run = tff.tensorflow.computation(lambda x: with_gradient(function, x), tff.TensorType(np.float32, IMAGES.shape))
    for got, expected in zip(run(IMAGES), with_gradient(reference, tf.constant(IMAGES)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    check(network("channels_first"), network("channels_last"))
    for each in (encoded, ctc, cropped):
        check(each, each)
