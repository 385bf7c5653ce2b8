"""FedAvg on tf.Example rows in a SQLite file, read as TFF's EMNIST loader reads them, by data set and by client id."""

import collections
import contextlib
import sqlite3
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import training

FEATURES = {"pixels": tf.io.FixedLenFeature((7, 7), tf.float32), "label": tf.io.FixedLenFeature((), tf.int64)}


def serialize(row: dict[str, np.ndarray]) -> bytes:
    example = tf.train.Example()
    example.features.feature["pixels"].float_list.value.extend(row["pixels"].ravel() / 255)
    example.features.feature["label"].int64_list.value.append(row["label"])
    return example.SerializeToString()


def write_database(path: str) -> None:
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE examples (split_name TEXT, client_id TEXT, serialized_example_proto BLOB)")
        db.execute("CREATE TABLE client_metadata (client_id TEXT, split_name TEXT, num_examples INTEGER)")
        for number, data in enumerate(training.fashion_mnist(7)):
            rows = [("train", f"c{number}", serialize(row)) for row in data.as_numpy_iterator()]
            db.executemany("INSERT INTO examples VALUES (?, ?, ?)", rows)
            db.execute("INSERT INTO client_metadata VALUES (?, 'train', ?)", (f"c{number}", len(rows)))


def preprocess(records: tf.data.Dataset) -> tf.data.Dataset:
    def parse(record: tf.Tensor) -> collections.OrderedDict:
        example = tf.io.parse_example(record, FEATURES)
        return training.batch(tf.reshape(example["pixels"], [49]), tf.cast(example["label"], tf.int32))

    return records.map(parse, num_parallel_calls=tf.data.AUTOTUNE).batch(8)


tf.keras.utils.set_random_seed(12)
with tempfile.TemporaryDirectory() as folder:
    path = str(Path(folder) / "clients.sqlite")
    write_database(path)
    source = tff.simulation.datasets.SqlClientData(path, "train").preprocess(preprocess)
    clients = [source.create_tf_dataset_for_client(name) for name in source.client_ids]
    process = tff.learning.algorithms.build_weighted_fed_avg(
        training.classifier(lambda: training.mlp(49, 16, 10), clients), tff.learning.optimizers.build_sgdm(0.2))
    _, losses = training.train(process, clients)

    by_id = tff.simulation.compose_dataset_computation_with_learning_process(source.dataset_computation, process)
    _, losses_by_id = training.train(by_id, source.client_ids)

assert losses[-1] < losses[0], losses
np.testing.assert_allclose(losses_by_id, losses, rtol=1e-5)
