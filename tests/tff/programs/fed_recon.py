"""Federated Reconstruction for matrix factorisation: item vectors are shared and user vectors stay local."""

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import training

ITEMS, FACTORS = 15, 4


class UserVector(tf.keras.layers.Layer):
    """The embedding of the one user that a client holds."""

    def build(self, input_shape: tf.TensorShape) -> None:
        self.vector = self.add_weight("vector", (1, FACTORS), initializer=tf.keras.initializers.Constant(0.1))

    def call(self, items: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(items * self.vector, axis=-1, keepdims=True)


def model_fn() -> tff.learning.models.ReconstructionModel:
    item = tf.keras.layers.Input((1,), dtype=tf.int64)
    items = tf.keras.layers.Embedding(ITEMS, FACTORS, tf.keras.initializers.RandomNormal(0.3, 0.3, seed=10))
    user = UserVector()
    model = tf.keras.Model(item, user(tf.keras.layers.Flatten()(items(item))))
    return tff.learning.models.ReconstructionModel.from_keras_model_and_layers(
        model, global_layers=[items], local_layers=[user], input_spec=spec)


rng = np.random.default_rng(10)
item_vectors, clients = rng.uniform(0, 1, (ITEMS, FACTORS)), []
for size in training.CLIENT_SIZES:
    rated = rng.integers(ITEMS, size=(size, 1))
    ratings = (item_vectors[rated] @ rng.uniform(0.5, 2, FACTORS)).astype(np.float32)
    clients.append(tf.data.Dataset.from_tensor_slices(training.batch(rated, ratings)).batch(4))
spec = clients[0].element_spec

shared = dict(
    loss_fn=tf.keras.losses.MeanSquaredError,
    metrics_fn=lambda: [tf.keras.metrics.MeanAbsoluteError()],
    reconstruction_optimizer_fn=tff.learning.optimizers.build_sgdm(0.2),
    dataset_split_fn=tff.learning.models.ReconstructionModel.build_dataset_split_fn(recon_epochs=2, split_dataset=True))
process = tff.learning.algorithms.build_fed_recon(
    model_fn, client_optimizer_fn=tff.learning.optimizers.build_sgdm(0.1), **shared)
weights, losses = training.train(process, clients)
metrics = training.evaluate(tff.learning.algorithms.build_fed_recon_eval(model_fn, **shared), weights, clients)

assert losses[-1] < losses[0] and metrics["loss"] < losses[0], (losses, metrics)
