"""Clients reshape their data with tf.data: windows, buckets, interleaving, sampling and scans."""

from typing import Any

import tensorflow as tf
import toy

Dataset = tf.data.Dataset


def digest(data: tf.data.Dataset) -> tf.Tensor:
    """A number that depends on each element, its shape and its place."""

    def add(total: tf.Tensor, element: Any) -> tf.Tensor:
        for part in tf.nest.flatten(element):
            total = (total * 31 + tf.reduce_sum(tf.cast(part, tf.int64)) + tf.size(part, tf.int64)) % 1000003
        return total

    return data.reduce(tf.constant(0, tf.int64), add)


def pipelines(data: tf.data.Dataset) -> list[tf.Tensor]:
    lists = data.map(lambda n: tf.range(n))
    stages = [
        data.window(3, shift=2, drop_remainder=True).flat_map(lambda window: window.batch(3)),
        lists.bucket_by_sequence_length(tf.size, [3, 6], [2, 2, 2]),
        lists.padded_batch(3, padding_values=-1).unbatch(),
        data.interleave(lambda n: Dataset.from_tensors(n).repeat(2), cycle_length=2, block_length=3),
        data.scan(0, lambda total, n: (total + n, total)).take_while(lambda total: total < 20),
        Dataset.zip((data.shard(2, 1), data.unique().skip(1))).enumerate(5),
        data.shuffle(4, seed=1).repeat(2).cache().prefetch(1),
        data.filter(lambda n: tf.equal(n % 2, 0)).concatenate(data.take(1)).batch(2, num_parallel_calls=2),
    ]
    return [digest(stage) for stage in stages]


if __name__ == "__main__":
    toy.assert_clients_match_tensorflow(pipelines, *map(Dataset.from_tensor_slices, toy.integers(9, 9)[:2] + 1))
