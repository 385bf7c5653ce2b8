"""FedAvg on a model whose own layers hash, bucket, cross and encode raw features."""

import collections

import numpy as np
import tensorflow as tf
import toy

layers = tf.keras.layers


def build() -> tf.keras.Model:
    inputs = collections.OrderedDict(
        age=tf.keras.Input((1,)), city=tf.keras.Input((1,), dtype=tf.string), tags=tf.keras.Input((3,), dtype=tf.int32)
    )
    bucket = layers.Discretization([-0.5, 0.5])(inputs["age"])
    features = [
        layers.CategoryEncoding(3, "one_hot")(bucket),
        layers.Hashing(4, output_mode="one_hot")(inputs["city"]),
        layers.Hashing(4, salt=[3, 5], output_mode="multi_hot")(inputs["tags"]),
        layers.CategoryEncoding(5, "count")(inputs["tags"]),
        layers.HashedCrossing(6, output_mode="one_hot")((inputs["city"], bucket)),
    ]
    return tf.keras.Model(inputs, layers.Dense(1)(layers.Concatenate()(features)))


cities = np.array(["Oslo", "Lima", "Pune"])[toy.integers(3, 1)]
toy.fit(build, collections.OrderedDict(age=toy.normal(1), city=cities, tags=toy.integers(5, 3)))
