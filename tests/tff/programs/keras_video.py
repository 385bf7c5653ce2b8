"""FedAvg on three-dimensional convolutions and pooling, and a convolutional LSTM."""

import tensorflow as tf
import toy

layers = tf.keras.layers


def build() -> tf.keras.Model:
    return toy.stack(
        [4, 4, 4, 1],
        layers.Conv3D(2, 2, padding="same", activation="tanh"),
        layers.MaxPool3D((1, 2, 2)),
        layers.Conv3DTranspose(2, 2),
        layers.AveragePooling3D((2, 1, 1)),
        layers.ConvLSTM2D(2, 2),
    )


toy.fit(build, toy.normal(4, 4, 4, 1), rate=0.1)
