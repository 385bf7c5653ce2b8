"""Clients run Keras's lookup and vectorisation layers, and sparse embeddings."""

from typing import Any

import tensorflow as tf
import toy

layers = tf.keras.layers
WORDS = ["the", "cat", "sat"]
EMBEDDINGS = toy.normal(2)


def encode(lines: tf.Tensor) -> Any:
    ids = layers.TextVectorization(vocabulary=WORDS, output_sequence_length=5)(lines)
    bags = tf.sparse.from_dense(ids)
    table = tf.constant(EMBEDDINGS)
    with tf.GradientTape() as tape:
        tape.watch(table)
        pooled = [tf.nn.safe_embedding_lookup_sparse(table, bags, combiner=c) for c in ("sum", "mean", "sqrtn")]
    return [
        *(ids, *pooled, tf.convert_to_tensor(tape.gradient(pooled, table))),
        layers.TextVectorization(vocabulary=[*WORDS, "the cat"], ngrams=2)(lines),
        layers.StringLookup(vocabulary=WORDS, invert=True)(ids),
        layers.IntegerLookup(vocabulary=[2, 3], num_oov_indices=2)(ids),
    ]


toy.assert_clients_match_tensorflow(encode, ["The cat sat.", ""], ["a dog", "the cat, the mat"])
