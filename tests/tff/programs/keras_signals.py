"""FedAvg on one-dimensional convolutions, pooling and attention."""

import tensorflow as tf
import toy

layers = tf.keras.layers


def build() -> tf.keras.Model:
    signal = tf.keras.Input((12, 2))
    x = layers.Conv1D(3, 3, padding="causal", dilation_rate=2, activation="swish")(signal)
    x = layers.SeparableConv1D(3, 2, activation="selu")(layers.ZeroPadding1D()(x))
    x = layers.Conv1DTranspose(2, 2, strides=2)(layers.MaxPool1D(3)(layers.Cropping1D((1, 0))(x)))
    x = layers.LocallyConnected1D(2, 2)(layers.AveragePooling1D(2)(layers.UpSampling1D()(x)))
    attended = [layers.Attention(use_scale=True)([x, x]), layers.AdditiveAttention()([x, x])]
    pooled = [layers.GlobalMaxPooling1D()(attended[0]), layers.GlobalAveragePooling1D()(attended[1])]
    return tf.keras.Model(signal, layers.Dense(1)(layers.Concatenate()(pooled)))


toy.fit(build, toy.normal(12, 2))
