"""FedAvg on a one-block causal transformer that learns to continue counting sequences."""

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import training

layers = tf.keras.layers
TOKENS, LENGTH, WIDTH = 12, 8, 16


class PositionEmbedding(layers.Layer):
    """Adds a learnt vector for each position."""

    def __init__(self) -> None:
        super().__init__()
        self.positions = layers.Embedding(LENGTH, WIDTH)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.positions(tf.range(tf.shape(x)[1]))


def build() -> tf.keras.Model:
    tokens = layers.Input((LENGTH,), dtype=tf.int32)
    x = PositionEmbedding()(layers.Embedding(TOKENS, WIDTH, embeddings_initializer="glorot_normal")(tokens))
    normed = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(num_heads=2, key_dim=8)(normed, normed, use_causal_mask=True)
    hidden = layers.Dense(2 * WIDTH, activation="gelu")(layers.LayerNormalization(epsilon=1e-6)(x))
    x += layers.Dense(WIDTH)(hidden)
    return tf.keras.Model(tokens, layers.Dense(TOKENS)(x))


tf.keras.utils.set_random_seed(9)
rng, count = np.random.default_rng(9), sum(training.CLIENT_SIZES)
starts, steps = rng.integers(TOKENS, size=(count, 1)), rng.integers(1, 3, size=(count, 1))
sequences = ((starts + steps * np.arange(LENGTH + 1)) % TOKENS).astype(np.int32)
clients = [data.batch(8).map(lambda ids: training.batch(ids[:, :-1], ids[:, 1:]))
           for data in training.partition(sequences)]

process = tff.learning.algorithms.build_weighted_fed_avg(
    training.classifier(build, clients),
    client_optimizer_fn=tff.learning.optimizers.build_sgdm(0.1),
    server_optimizer_fn=tff.learning.optimizers.build_adam(0.02, epsilon=1e-2))
_, losses = training.train(process, clients)

assert losses[-1] < losses[0], losses
