"""Adaptive server optimisers (Adam, Yogi, Adagrad) with client momentum and learning-rate schedules."""

import tensorflow as tf
import tensorflow_federated as tff
import training

optimizers = tff.learning.optimizers
tf.keras.utils.set_random_seed(2)
clients = [data.batch(8) for data in training.blobs(features=10, classes=4)]
model_fn = training.classifier(lambda: training.mlp(10, 12, 4), clients)

processes = {
    "adam": tff.learning.algorithms.build_weighted_fed_avg(
        model_fn, optimizers.build_sgdm(0.05, momentum=0.9), optimizers.build_adam(0.03, epsilon=1e-3)),
    "yogi, client schedule": tff.learning.algorithms.build_weighted_fed_avg_with_optimizer_schedule(
        model_fn,
        client_learning_rate_fn=tf.keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5),
        client_optimizer_fn=lambda rate: optimizers.build_sgdm(rate, momentum=0.5),
        server_optimizer_fn=optimizers.build_yogi(0.03)),
    "adagrad, server schedule": tff.learning.algorithms.build_unweighted_fed_avg(
        model_fn, optimizers.build_sgdm(0.05),
        optimizers.schedule_learning_rate(
            optimizers.build_adagrad(0.5), tf.keras.optimizers.schedules.CosineDecay(0.5, 10))),
}
for name, process in processes.items():
    print(name)
    _, losses = training.train(process, clients)
    assert losses[-1] < losses[0], (name, losses)
