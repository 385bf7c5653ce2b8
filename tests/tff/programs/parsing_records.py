"""Clients parse CSV lines and Example messages that hold JPEG images."""

from typing import Any

import numpy as np
import tensorflow as tf
import toy

SCHEMA = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "row": tf.io.FixedLenFeature([], tf.string),
    "tags": tf.io.VarLenFeature(tf.int64),
    "weight": tf.io.FixedLenFeature([], tf.float32, 1.0),
}


def record(pixels: Any, row: bytes, tags: list[int]) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    features["image"].bytes_list.value.append(tf.io.encode_jpeg(pixels.astype(np.uint8)).numpy())
    features["row"].bytes_list.value.append(row)
    features["tags"].int64_list.value.extend(tags)
    return bytes(example.SerializeToString())


def parse(serialized: tf.Tensor) -> tf.Tensor:
    example = tf.io.parse_single_example(serialized, SCHEMA)
    height, name = tf.io.decode_csv(example["row"], [0.5, "nobody"])
    pixels = tf.io.decode_image(example["image"], expand_animations=False)
    counts = [tf.reduce_max(pixels), tf.strings.length(name), tf.reduce_sum(tf.sparse.to_dense(example["tags"]))]
    return example["weight"] * tf.stack([height, *(tf.cast(count, tf.float32) for count in counts)])


images = toy.integers(200, 4, 4, 3)
records = [record(images[0], b'1.5,"Doe, J"', [1, 2]), record(images[1], b",", []), record(images[2], b"2,Al", [7])]
toy.assert_clients_match_tensorflow(
    lambda data: data.map(parse).reduce(tf.zeros([4]), tf.add),
    tf.data.Dataset.from_tensor_slices(records[:2]),
    tf.data.Dataset.from_tensor_slices(records[2:]),
)
