"""FedAvg on a CNN with dropout and flipped images; training is random and evaluation is not."""

import collections
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import training


def augment(index: tf.Tensor, example: Mapping[str, tf.Tensor]) -> collections.OrderedDict:
    image = tf.image.stateless_random_flip_left_right(example["x"], seed=tf.stack([index, 6]))
    return training.batch(image, example["y"])


def build() -> tf.keras.Model:
    return tf.keras.Sequential([
        tf.keras.layers.Input((14, 14, 1)),
        tf.keras.layers.Conv2D(4, 3, activation="relu"),
        tf.keras.layers.Conv2D(6, 3, activation="relu"),
        tf.keras.layers.MaxPool2D(2),
        tf.keras.layers.Dropout(0.25),
        tf.keras.layers.Flatten(),
        tf.keras.layers.Dense(24, activation="relu"),
        tf.keras.layers.Dropout(0.5),
        tf.keras.layers.Dense(10),
    ])


tf.keras.utils.set_random_seed(6)
images = [data.map(training.to_image) for data in training.fashion_mnist(14)]
clients = [data.repeat(4).enumerate().map(augment).batch(16) for data in images]
test_clients = [data.enumerate().map(augment).batch(16) for data in images]
model_fn = training.classifier(build, clients)

process = tff.learning.algorithms.build_weighted_fed_avg(model_fn, tff.learning.optimizers.build_sgdm(0.15))
evaluation = tff.learning.algorithms.build_fed_eval(model_fn)
before = training.evaluate(evaluation, process.get_model_weights(process.initialize()), test_clients)
weights, _ = training.train(process, clients, repeatable=False)
after = training.evaluate(evaluation, weights, test_clients, repeatable=False)

assert after["loss"] < before["loss"], (before, after)

# No recording can hold weights that follow from the draws, so Keras says what their loss is.
model = build()
weights.assign_weights_to(model)
loss = tf.keras.metrics.SparseCategoricalCrossentropy(from_logits=True)
for data in test_clients:
    for batch in data:
        loss.update_state(batch["y"], model(batch["x"], training=False))
np.testing.assert_allclose(after["loss"], loss.result(), rtol=1e-5)
