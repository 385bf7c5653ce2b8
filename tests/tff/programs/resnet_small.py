"""FedAvg on a two-block residual network with group normalisation and global average pooling."""

import tensorflow as tf
import tensorflow_federated as tff
import training

layers = tf.keras.layers


def conv_norm(x: tf.Tensor, filters: int, size: int, strides: int = 1) -> tf.Tensor:
    x = layers.Conv2D(filters, size, strides, padding="same", use_bias=False, kernel_initializer="he_normal")(x)
    return layers.GroupNormalization(groups=2)(x)


def block(x: tf.Tensor, filters: int, strides: int) -> tf.Tensor:
    shortcut = x if strides == 1 else conv_norm(x, filters, 1, strides)
    x = layers.ReLU()(conv_norm(x, filters, 3, strides))
    return layers.ReLU()(layers.Add()([shortcut, conv_norm(x, filters, 3)]))


def build() -> tf.keras.Model:
    image = layers.Input((7, 7, 1))
    x = layers.ReLU()(conv_norm(image, 4, 3))
    x = block(block(x, 4, strides=1), 8, strides=2)
    return tf.keras.Model(image, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


tf.keras.utils.set_random_seed(7)
clients = [data.map(training.to_image, num_parallel_calls=tf.data.AUTOTUNE).batch(12)
           for data in training.fashion_mnist(7)]
process = tff.learning.algorithms.build_weighted_fed_avg(
    training.classifier(build, clients), tff.learning.optimizers.build_sgdm(0.05))
_, losses = training.train(process, clients)

assert losses[-1] < losses[0], losses
