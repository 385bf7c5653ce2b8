"""Weighted FedAvg on the usual two-convolution, max-pooled image classifier."""

import tensorflow as tf
import tensorflow_federated as tff
import training


def build() -> tf.keras.Model:
    return tf.keras.Sequential([
        tf.keras.layers.Input((14, 14, 1)),
        tf.keras.layers.Conv2D(4, 5, padding="same", activation="relu"),
        tf.keras.layers.MaxPool2D(2, padding="same"),
        tf.keras.layers.Conv2D(8, 3, padding="same", activation="relu"),
        tf.keras.layers.MaxPool2D(2, padding="same"),
        tf.keras.layers.Flatten(),
        tf.keras.layers.Dense(16, activation="relu"),
        tf.keras.layers.Dense(10, activation="softmax"),
    ])


tf.keras.utils.set_random_seed(1)
clients = [data.batch(8).map(training.to_image).prefetch(2) for data in training.fashion_mnist(14)]
model_fn = training.classifier(build, clients, from_logits=False)

process = tff.learning.algorithms.build_weighted_fed_avg(model_fn, tff.learning.optimizers.build_sgdm(0.1))
weights, losses = training.train(process, clients)
metrics = training.evaluate(tff.learning.algorithms.build_fed_eval(model_fn), weights, clients)

assert metrics["loss"] < losses[0] and losses[-1] < losses[0], (metrics, losses)
