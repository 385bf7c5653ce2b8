"""FedAvg on GRU, simple, bidirectional and stacked recurrent layers, over masked and padded tokens."""

import tensorflow as tf
import toy

layers = tf.keras.layers


def build() -> tf.keras.Model:
    return toy.stack(
        [4],
        layers.Embedding(6, 3, mask_zero=True),
        layers.Bidirectional(layers.GRU(2, return_sequences=True)),
        layers.TimeDistributed(layers.Dense(3, activation="softsign")),
        layers.SimpleRNN(3, go_backwards=True),
        layers.RepeatVector(2),
        layers.RNN([layers.LSTMCell(2), layers.GRUCell(2, reset_after=False)], unroll=True),
        dtype=tf.int32,
    )


toy.fit(build, toy.integers(6, 4), rate=0.1)
