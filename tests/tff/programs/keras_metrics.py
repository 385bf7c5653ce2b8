"""Federated evaluation with Keras's metrics gives what Keras gives on the pooled data."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import toy

m = tf.keras.metrics
KERNEL = toy.normal(3)[:4]


def metrics() -> list[Any]:
    return [
        *(m.AUC(20), m.AUC(20, curve="PR", name="pr"), m.AUC(9, multi_label=True, num_labels=3, name="labels")),
        *(m.Precision(top_k=1), m.Recall([0.2, 0.5]), m.TruePositives(), m.FalseNegatives()),
        *(m.PrecisionAtRecall(0.5, 20), m.SensitivityAtSpecificity(0.5, 20), m.OneHotMeanIoU(3), m.BinaryIoU()),
        *(m.BinaryAccuracy(), m.CategoricalAccuracy(), m.TopKCategoricalAccuracy(2), m.CosineSimilarity()),
        *(m.RootMeanSquaredError(), m.MeanAbsolutePercentageError(), m.KLDivergence(), m.LogCoshError()),
    ]


def build() -> tf.keras.Model:
    kernel = tf.keras.initializers.Constant(KERNEL)
    return tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(3, "softmax", kernel_initializer=kernel)])


x, y = toy.normal(4), np.eye(3, dtype=np.float32)[toy.integers(3)]
data = toy.clients(x, y)
evaluation = tff.learning.algorithms.build_fed_eval(toy.keras_model(build, data, metrics=metrics))
reported = evaluation.next(evaluation.initialize(), data).metrics["client_work"]["eval"]["current_round_metrics"]
for metric in metrics():
    metric.update_state(y, build()(x))
    name = next(name for name in reported if name.rstrip("_0123456789") == metric.name.rstrip("_0123456789"))
    toy.assert_same(reported[name], metric.result())
