"""FedSGD on multinomial logistic regression, which must match full-batch gradient descent."""

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import training

RATE = 0.5


def build() -> tf.keras.Model:
    return tf.keras.Sequential([tf.keras.layers.Dense(3, input_shape=(6,), kernel_initializer="zeros")])


examples = training.blobs(features=6, classes=3)
clients = [data.batch(8) for data in examples]
process = tff.learning.algorithms.build_fed_sgd(
    training.classifier(build, clients), server_optimizer_fn=tff.learning.optimizers.build_sgdm(RATE))
weights, losses = training.train(process, clients)

rows = [row for data in examples for row in data.as_numpy_iterator()]
x, y = np.array([row["x"] for row in rows]), np.eye(3)[[row["y"] for row in rows]]
kernel, bias = np.zeros((6, 3)), np.zeros(3)
for _ in losses:
    odds = np.exp(x @ kernel + bias)
    error = (odds / odds.sum(1, keepdims=True) - y) / len(x)
    kernel, bias = kernel - RATE * x.T @ error, bias - RATE * error.sum(0)

np.testing.assert_allclose(weights.trainable[0], kernel, atol=1e-5)
assert losses[-1] < losses[0], losses
