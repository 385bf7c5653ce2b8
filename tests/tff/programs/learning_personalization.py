"""Each client fine-tunes the global model, and does better for it."""

import collections
from typing import Any

import numpy as np
import recorded
import tensorflow as tf
import tensorflow_federated as tff
import toy


@tf.function
def evaluate(model: Any, data: tf.data.Dataset) -> Any:
    return collections.OrderedDict(
        loss=data.batch(4).reduce(0.0, lambda total, b: total + model.forward_pass(b, False).loss)
    )


@tf.function
def fine_tune(model: Any, train: tf.data.Dataset, test: tf.data.Dataset, context: Any = None) -> Any:
    for batch in train.repeat(3).batch(4):
        with tf.GradientTape() as tape:
            loss = model.forward_pass(batch).loss
        variables = model.trainable_variables
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(0.05 * gradient)
    return evaluate(model, test)


model_fn, data = toy.regression()
personalize = tff.learning.algorithms.build_personalization_eval_computation(
    model_fn, collections.OrderedDict(tuned=lambda: fine_tune), evaluate
)
inputs = [collections.OrderedDict(train_data=d.unbatch(), test_data=d.unbatch()) for d in data]
metrics = personalize(tff.learning.models.ModelWeights.from_model(model_fn()), inputs)
assert (metrics["tuned"]["loss"] < metrics["baseline_metrics"]["loss"]).all(), metrics
# The clients' metrics are a sample, which comes in a random order.
recorded.check(metrics=tf.nest.map_structure(np.sort, metrics))
