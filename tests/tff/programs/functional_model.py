"""FedAvg on variable-free FunctionalModels: one written by hand and one converted from Keras."""

import collections

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import training


@tf.function
def predict(model_weights: tuple, x: tf.Tensor, training: bool = True) -> tf.Tensor:
    (hidden, output, bias), _ = model_weights
    return tf.nn.relu(x @ hidden) @ output + bias


def cross_entropy(output: tf.Tensor, label: tf.Tensor, sample_weight: tf.Tensor | None = None) -> tf.Tensor:
    return -tf.reduce_mean(tf.reduce_sum(tf.one_hot(label, 3) * tf.nn.log_softmax(output), axis=-1))


def metrics() -> collections.OrderedDict:
    return collections.OrderedDict(
        loss=tf.keras.metrics.SparseCategoricalCrossentropy(from_logits=True),
        accuracy=tf.keras.metrics.SparseCategoricalAccuracy())


tf.keras.utils.set_random_seed(5)
rng = np.random.default_rng(5)
clients = [data.map(lambda example: (example["x"], example["y"])).batch(8) for data in training.blobs(6, 3)]
spec = clients[0].element_spec

by_hand = tff.learning.models.FunctionalModel(
    initial_weights=(tuple(rng.normal(0, 0.3, s).astype(np.float32) for s in [(6, 10), (10, 3), (3,)]), ()),
    predict_on_batch_fn=predict,
    loss_fn=cross_entropy,
    metrics_fns=tff.learning.metrics.create_functional_metric_fns(metrics),
    input_spec=spec)
from_keras = tff.learning.models.functional_model_from_keras(
    lambda: training.mlp(6, 10, 3), tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True), spec, metrics)

for model, loop in ((by_hand, tff.learning.LoopImplementation.DATASET_ITERATOR),
                    (from_keras, tff.learning.LoopImplementation.DATASET_REDUCE)):
    process = tff.learning.algorithms.build_weighted_fed_avg(
        model, tff.learning.optimizers.build_sgdm(0.1), loop_implementation=loop)
    weights, losses = training.train(process, clients)
    assert losses[-1] < losses[0], losses

evaluation = training.evaluate(tff.learning.algorithms.build_fed_eval(from_keras), weights, clients)
assert evaluation["loss"] < losses[0], evaluation
