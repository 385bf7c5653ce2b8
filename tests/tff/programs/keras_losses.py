"""FedAvg on a model with an output for each Keras loss."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import toy

losses = tf.keras.losses
LOSSES = [
    losses.BinaryCrossentropy(label_smoothing=0.1),
    losses.BinaryFocalCrossentropy(),
    losses.CategoricalCrossentropy(),
    losses.CategoricalFocalCrossentropy(),
    losses.CategoricalHinge(),
    losses.CosineSimilarity(),
    losses.Hinge(),
    losses.Huber(0.3),
    losses.KLDivergence(),
    losses.LogCosh(),
    losses.MeanAbsoluteError(),
    losses.MeanSquaredLogarithmicError(),
    losses.Poisson(),
    losses.SquaredHinge(),
]


def build() -> tf.keras.Model:
    x = tf.keras.Input((4,))
    return tf.keras.Model(x, [tf.keras.layers.Dense(3, activation="softmax")(x) for _ in LOSSES])


def model_fn() -> Any:
    return tff.learning.models.from_keras_model(build(), LOSSES, spec, loss_weights=[0.5] * len(LOSSES))


tf.keras.utils.set_random_seed(1)
data = toy.clients(toy.normal(4), (np.eye(3, dtype=np.float32)[toy.integers(3)],) * len(LOSSES))
spec = data[0].element_spec
toy.assert_learns(
    tff.learning.algorithms.build_weighted_fed_avg(model_fn, tff.learning.optimizers.build_sgdm(0.1)), data
)
