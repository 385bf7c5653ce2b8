"""Bag-of-words tagging in which a client fetches and updates only the rows of its commonest words."""

import numpy as np
import recorded
import tensorflow as tf
import tensorflow_federated as tff
import training

WORDS, TAGS, KEYS, LENGTH = 40, 3, 8, 5

rng = np.random.default_rng(11)
tags = rng.integers(TAGS, size=sum(training.CLIENT_SIZES))
words = (TAGS * np.minimum(rng.geometric(0.4, (len(tags), LENGTH)), 12) + tags[:, None]).astype(np.int32)
clients = [data.batch(8) for data in training.partition(training.batch(words, np.eye(TAGS, dtype=np.float32)[tags]))]

DATA = tff.SequenceType(tff.types.tensorflow_to_type(clients[0].element_spec))
MODEL = tff.TensorType(np.float32, (WORDS, TAGS))
ROWS = tff.SequenceType(tff.TensorType(np.float32, (TAGS,)))


@tff.tensorflow.computation(DATA)
def commonest_words(data):
    def count(total: tf.Tensor, batch: dict[str, tf.Tensor]) -> tf.Tensor:
        ids, _, counts = tf.unique_with_counts(tf.reshape(batch["x"], [-1]))
        return tf.tensor_scatter_nd_add(total, ids[:, tf.newaxis], counts)

    return tf.math.top_k(data.reduce(tf.zeros(WORDS, tf.int32), count), KEYS).indices


@tff.tensorflow.computation(MODEL, np.int32)
def select_row(model, key):
    return tf.gather(model, key)


@tff.tensorflow.computation(DATA, commonest_words.type_signature.result, ROWS)
def train_rows(data, keys, rows):
    def step(state: tuple, batch: dict[str, tf.Tensor]) -> tuple:
        weights, total, batches = state
        bags = tf.reduce_sum(tf.cast(tf.equal(batch["x"][..., tf.newaxis], keys), tf.float32), axis=1)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(batch["y"], bags @ weights))
        return weights - 0.5 * tape.gradient(loss, weights), total + loss, batches + 1

    start = tf.ensure_shape(rows.batch(KEYS).get_single_element(), (KEYS, TAGS))
    weights, total, batches = data.reduce((start, 0.0, 0.0), step)
    return tf.cast(keys, tf.int64), weights - start, total / batches


@tff.tensorflow.computation(MODEL, (tff.TensorType(np.int64, (KEYS,)), tff.TensorType(np.float32, (KEYS, TAGS))))
def add_rows(total, update):
    indices, deltas = update
    sparse = tf.SparseTensor(
        tf.stack([tf.repeat(indices, TAGS), tf.tile(tf.range(TAGS, dtype=tf.int64), [KEYS])], axis=1),
        tf.reshape(deltas, [-1]), (WORDS, TAGS))
    return total + tf.ensure_shape(tf.sparse.to_dense(tf.sparse.reorder(sparse)), (WORDS, TAGS))


@tff.tensorflow.computation(MODEL, MODEL, np.float32)
def apply_update(model, total, count):
    return model + total / count


@tff.federated_computation(tff.FederatedType(MODEL, tff.SERVER), tff.FederatedType(DATA, tff.CLIENTS))
def one_round(model, data):
    keys = tff.federated_map(commonest_words, data)
    rows = tff.federated_select(keys, tff.federated_value(WORDS - 1, tff.SERVER), model, select_row)
    indices, deltas, loss = tff.federated_map(train_rows, (data, keys, rows))
    total = tff.federated_aggregate(
        tff.federated_zip((indices, deltas)), np.zeros((WORDS, TAGS), np.float32), add_rows,
        merge=tff.tensorflow.computation(lambda a, b: a + b, MODEL, MODEL),
        report=tff.tensorflow.computation(lambda a: a, MODEL))
    count = tff.federated_sum(tff.federated_value(1.0, tff.CLIENTS))
    return tff.federated_map(apply_update, (model, total, count)), tff.federated_mean(loss)


model, losses = np.zeros((WORDS, TAGS), np.float32), []
for number in range(1, 4):
    model, loss = one_round(model, clients)
    print(f"round {number}: loss {loss}, {np.count_nonzero(model.any(axis=1))} rows touched")
    losses.append(loss)
    recorded.check(model=model, loss=loss)

assert losses[-1] < losses[0], losses
assert not model[:TAGS].any(), "the rows of words that no client uses must stay zero"
