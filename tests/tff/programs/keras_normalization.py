"""FedAvg with normalisation layers, regularisers and the layers that merge branches."""

import tensorflow as tf
import toy

layers = tf.keras.layers


def build() -> tf.keras.Model:
    image = tf.keras.Input((4, 4, 2))
    x = layers.Normalization(mean=0.1, variance=2.0)(layers.Rescaling(0.5, 0.1)(image))
    x = layers.BatchNormalization()(layers.Conv2D(3, 2, kernel_regularizer=tf.keras.regularizers.L1L2(0.01, 0.01))(x))
    x = layers.Permute((2, 1))(layers.Reshape((9, 3))(tf.nn.local_response_normalization(x)))
    a = layers.EinsumDense("abc,cd->abd", (3, 2), activation="mish", kernel_initializer="orthogonal")(x)
    b = layers.UnitNormalization()(layers.BatchNormalization()(layers.Dense(2, activation="hard_sigmoid")(x)))
    merges = (layers.Subtract, layers.Multiply, layers.Average, layers.Maximum, layers.Minimum)
    merged = layers.Concatenate()([merge()([a, b]) for merge in merges] + [layers.Dot(2, normalize=True)([a, b])])
    return tf.keras.Model(image, layers.Dense(1)(layers.Flatten()(merged)))


toy.fit(build, toy.normal(4, 4, 2), rate=0.005)
