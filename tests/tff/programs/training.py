"""Small data sets and training loops shared by the learning programs."""

import collections
import gzip
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import recorded
import tensorflow as tf
import tensorflow_federated as tff

# Where Debian's dataset-fashion-mnist package puts the IDX files.
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
CLIENT_SIZES = (21, 34, 13, 27)

ModelFn = Callable[[], tff.learning.models.VariableModel]
Clients = Sequence[tf.data.Dataset]


def batch(x: object, y: object) -> collections.OrderedDict:
    """The features and labels in the structure that TFF's Keras wrapper expects."""
    return collections.OrderedDict(x=x, y=y)


def partition(data: object, sizes: Sequence[int] = CLIENT_SIZES) -> list[tf.data.Dataset]:
    """Deals consecutive rows of a structure of arrays to clients, unbatched."""

    def rows(start: int, end: int) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(tf.nest.map_structure(lambda a: a[start:end], data))

    return [rows(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def fashion_mnist(side: int, start: int = 0, sizes: Sequence[int] = CLIENT_SIZES) -> list[tf.data.Dataset]:
    """Clients of uint8 `pixels`, shrunk to `side` (7 or 14) and dithered to avoid ties, and int32 `label`."""
    count, factor = sum(sizes), 28 // side

    def read(name: str, header: int, width: int) -> np.ndarray:
        with gzip.open(FASHION_MNIST / name) as file:
            file.seek(header + start * width)
            return np.frombuffer(file.read(count * width), np.uint8)

    images = read("t10k-images-idx3-ubyte.gz", 16, 784).reshape(count, side, factor, side, factor).mean((2, 4))
    pixels = 0.9 * images + np.random.default_rng(start).uniform(0, 25, images.shape)
    labels = read("t10k-labels-idx1-ubyte.gz", 8, 1)
    return partition(collections.OrderedDict(label=labels.astype(np.int32), pixels=pixels.astype(np.uint8)), sizes)


def to_image(example: Mapping[str, tf.Tensor]) -> collections.OrderedDict:
    """Gives a Fashion-MNIST example a channel axis and values between 0 and 1."""
    return batch(tf.cast(example["pixels"], tf.float32)[..., tf.newaxis] / 255.0, example["label"])


def blobs(features: int, classes: int, seed: int = 0) -> list[tf.data.Dataset]:
    """Clients of unbatched points `x` scattered around one centre per class `y`."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(classes, features))
    labels = rng.integers(classes, size=sum(CLIENT_SIZES))
    points = centres[labels] + 0.7 * rng.normal(size=(len(labels), features))
    return partition(batch(points.astype(np.float32), labels.astype(np.int32)))


def mlp(features: int, hidden: int, classes: int) -> tf.keras.Model:
    """A network of one hidden layer that returns logits."""
    return tf.keras.Sequential([
        tf.keras.layers.Input((features,)),
        tf.keras.layers.Dense(hidden, activation="relu"),
        tf.keras.layers.Dense(classes),
    ])


def classifier(build: Callable[[], tf.keras.Model], clients: Clients, from_logits: bool = True) -> ModelFn:
    """Wraps a Keras classifier with sparse cross-entropy and accuracy."""
    spec = clients[0].element_spec
    return lambda: tff.learning.models.from_keras_model(
        build(), input_spec=spec,
        loss=tf.keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits),
        metrics=[tf.keras.metrics.SparseCategoricalAccuracy()])


def train(process: tff.learning.templates.LearningProcess, clients: Sequence[object],
          rounds: int = 3, repeatable: bool = True) -> tuple[tff.learning.models.ModelWeights, list[float]]:
    """Runs and prints some rounds; returns the final weights and each round's training loss.

    Each round's metrics and the final weights must be TFF's, unless random draws keep the training from repeating.
    """
    state, losses = process.initialize(), []
    for number in range(1, rounds + 1):
        output = process.next(state, clients)
        state, metrics = output.state, output.metrics["client_work"]["train"]
        print(f"round {number}: {dict(metrics)}")
        losses.append(float(metrics["loss"]))
        if repeatable:
            recorded.check(metrics=output.metrics)
    weights = process.get_model_weights(state)
    if repeatable:
        recorded.check(weights=weights)
    return weights, losses


def evaluate(process: tff.learning.templates.LearningProcess, weights: tff.learning.models.ModelWeights,
             clients: Clients, repeatable: bool = True) -> Mapping[str, float]:
    """Runs and prints one round of an evaluation process. The metrics must be TFF's if the weights are repeatable."""
    state = process.set_model_weights(process.initialize(), weights)
    metrics = process.next(state, clients).metrics["client_work"]["eval"]["current_round_metrics"]
    print(f"evaluation: {dict(metrics)}")
    if repeatable:
        recorded.check(metrics=metrics)
    return metrics
