"""Weighted FedAvg on a Keras MLP over Fashion-MNIST, followed by federated evaluation."""

import collections
from collections.abc import Mapping

import tensorflow as tf
import tensorflow_federated as tff
import training


def flatten(example: Mapping[str, tf.Tensor]) -> collections.OrderedDict:
    return training.batch(tf.reshape(tf.cast(example["pixels"], tf.float32) / 255.0, [49]), example["label"])


def build() -> tf.keras.Model:
    return tf.keras.Sequential([
        tf.keras.layers.Input((49,)),
        tf.keras.layers.Dense(24, activation="relu", kernel_initializer=tf.keras.initializers.GlorotUniform(1)),
        tf.keras.layers.Dense(10, kernel_initializer=tf.keras.initializers.GlorotUniform(2)),
        tf.keras.layers.Softmax(),
    ])


clients = [data.map(flatten).shuffle(16, seed=7).batch(8).repeat(2) for data in training.fashion_mnist(7)]
test_clients = [data.map(flatten).batch(16) for data in training.fashion_mnist(7, start=500, sizes=(30, 19, 41))]
model_fn = training.classifier(build, clients, from_logits=False)

process = tff.learning.algorithms.build_weighted_fed_avg(
    model_fn,
    client_optimizer_fn=tff.learning.optimizers.build_sgdm(0.2),
    server_optimizer_fn=tff.learning.optimizers.build_sgdm(1.0))
weights, losses = training.train(process, clients)
metrics = training.evaluate(tff.learning.algorithms.build_fed_eval(model_fn), weights, test_clients)

assert losses[-1] < losses[0], losses
assert metrics["num_examples"] == 90 and metrics["loss"] < losses[0], metrics
