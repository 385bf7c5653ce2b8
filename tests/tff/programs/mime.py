"""Mime Lite with momentum and with Adam as the base optimiser."""

import tensorflow as tf
import tensorflow_federated as tff
import training

tf.keras.utils.set_random_seed(4)
clients = [data.batch(8) for data in training.blobs(features=8, classes=3)]
model_fn = training.classifier(lambda: training.mlp(8, 12, 3), clients)

for optimizer in (tff.learning.optimizers.build_sgdm(0.05, momentum=0.9),
                  tff.learning.optimizers.build_adam(0.01, epsilon=1e-2)):
    process = tff.learning.algorithms.build_weighted_mime_lite(model_fn, base_optimizer=optimizer)
    _, losses = training.train(process, clients)
    assert losses[-1] < losses[0], losses
