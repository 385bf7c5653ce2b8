"""Clients mix, resample and regroup their data with the less common stages of tf.data."""

import data_pipelines
import tensorflow as tf
import toy

Dataset = tf.data.Dataset


def pipelines(data: tf.data.Dataset) -> list[tf.Tensor]:
    negated = data.map(tf.negative)
    stages = [
        Dataset.sample_from_datasets([data, negated], [0.7, 0.3], seed=1),
        Dataset.choose_from_datasets([data, negated], Dataset.range(2).repeat(4)),
        Dataset.zip((data, Dataset.counter(3, 2), Dataset.random(seed=4))),
        data.batch(4).rebatch(3),
        data.map(lambda n: tf.range(n)).ragged_batch(3).map(lambda rows: rows.to_tensor()),
        data.map(lambda n: 12 // (n - 3)).ignore_errors(),
    ]
    return [data_pipelines.digest(stage) for stage in stages]


toy.assert_clients_match_tensorflow(pipelines, *map(Dataset.from_tensor_slices, toy.integers(5, 9)[:2] + 1))
