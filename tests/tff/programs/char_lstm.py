"""Next-character prediction with an LSTM, from raw strings, with padding masked out of the loss and accuracy."""

import collections

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import training

LETTERS = list("abcdefghijklmnopqrstuvwxyz ,.")
PAD, TOKENS, LENGTH = 0, len(LETTERS) + 2, 12  # Besides the letters: padding and one unknown token.
WORDS = "The tide rose, and the small boats turned toward home. Who saw them?".split()


class MaskedAccuracy(tf.keras.metrics.SparseCategoricalAccuracy):
    """Accuracy over the positions that are not padding."""

    def __init__(self, name: str = "masked_accuracy", dtype: tf.DType = tf.float32) -> None:
        super().__init__(name, dtype)

    def update_state(self, y_true: tf.Tensor, y_pred: tf.Tensor,
                     sample_weight: tf.Tensor | None = None) -> tf.Operation:
        return super().update_state(y_true, y_pred, tf.cast(tf.not_equal(y_true, PAD), tf.float32))


def preprocess(lines: tf.data.Dataset) -> tf.data.Dataset:
    table = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(LETTERS, tf.range(1, TOKENS - 1, dtype=tf.int64)), TOKENS - 1)

    def tokenize(line: tf.Tensor) -> tf.Tensor:
        ids = table.lookup(tf.strings.bytes_split(tf.strings.lower(line)))
        return tf.pad(ids, [[0, -tf.size(ids) % (LENGTH + 1)]])

    def shift(ids: tf.Tensor) -> collections.OrderedDict:
        return training.batch(ids[:, :-1], ids[:, 1:])

    return lines.map(tokenize).unbatch().batch(LENGTH + 1, drop_remainder=True).batch(4).map(shift)


def model_fn() -> tff.learning.models.VariableModel:
    model = tf.keras.Sequential([
        tf.keras.layers.Embedding(TOKENS, 8, input_length=LENGTH, mask_zero=True),
        tf.keras.layers.LSTM(16, return_sequences=True),
        tf.keras.layers.Dense(TOKENS),
    ])
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=PAD)
    return tff.learning.models.from_keras_model(model, loss, spec, metrics=[MaskedAccuracy()])


tf.keras.utils.set_random_seed(8)
rng = np.random.default_rng(8)
lines = np.array([" ".join(WORDS[start:start + 5]) for start in rng.integers(len(WORDS) - 2, size=17)])
clients = [preprocess(data) for data in training.partition(lines, (5, 8, 4))]
spec = clients[0].element_spec

process = tff.learning.algorithms.build_weighted_fed_avg(model_fn, tff.learning.optimizers.build_sgdm(1.0))
_, losses = training.train(process, clients)

assert losses[-1] < losses[0], losses
