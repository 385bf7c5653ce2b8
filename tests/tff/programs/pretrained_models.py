"""Variables that start from a SavedModel, a checkpoint or one another; and a cache that TensorFlow filled."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import recorded
import tensorflow as tf
import tensorflow_federated as tff
import toy

computation = tff.tensorflow.computation


def saved_model(folder: Path) -> None:
    data = toy.clients(toy.normal(2), toy.normal(1))
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.Dense(3, input_shape=(2,)), layers.BatchNormalization(), layers.Dense(1)])
    model.set_weights([np.random.default_rng(0).uniform(size=weight.shape) for weight in model.weights])
    model.save(folder / "model")

    def model_fn() -> Any:
        loaded = tf.keras.models.load_model(folder / "model", compile=False)
        return tff.learning.models.from_keras_model(loaded, tf.keras.losses.MeanSquaredError(), data[0].element_spec)

    process = tff.learning.algorithms.build_weighted_fed_avg(model_fn, tff.learning.optimizers.build_sgdm(0.01))
    weights = process.get_model_weights(process.initialize())
    toy.assert_same(list(weights.trainable), list(model.trainable_weights))
    toy.assert_same(list(weights.non_trainable), list(model.non_trainable_weights))
    toy.assert_learns(process, data)


def from_saved_variable(folder: Path) -> None:
    @computation
    def doubled() -> tf.Tensor:
        return tf.Variable(2 * tf.saved_model.load(str(folder / "model")).variables[0]).read_value()

    toy.assert_same(doubled(), 2 * tf.keras.models.load_model(folder / "model", compile=False).weights[0])


def chain() -> None:
    @computation(np.float32)
    def inner(x: tf.Tensor) -> tf.Tensor:
        return tf.Variable(tf.Variable(x) + 1).read_value()

    @computation(np.float32)
    def outer(x: tf.Tensor) -> tf.Tensor:
        first = tf.Variable(x)
        power = tf.Variable(first**5)
        last = tf.Variable(inner(power.read_value()))
        return tf.function(lambda: last - first, jit_compile=True)()

    assert outer(3.0) == 3**5 + 1 - 3


def filled_cache(folder: Path) -> None:
    source = folder / "lines"
    source.write_text("a\nb\n")
    lines = tf.data.TextLineDataset(source.as_uri()).cache(str(folder / "cache"))
    read = computation(lambda data: data.batch(9).get_single_element(), tff.SequenceType(np.str_))
    assert list(read(lines)) == [b"a", b"b"]
    list(lines)
    source.write_text("changed\n")
    assert list(read(lines)) == [b"a", b"b"]


def damaged_image(folder: Path) -> None:
    (folder / "0.png").write_bytes(tf.io.encode_png(np.zeros([2, 2, 3], np.uint8)).numpy())
    (folder / "1.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (folder / "2.png").write_bytes((folder / "0.png").read_bytes())
    files = tf.data.Dataset.from_tensor_slices([str(path) for path in sorted(folder.glob("*.png"))])
    sizes = files.map(tf.io.read_file).shuffle(3).map(lambda contents: tf.size(tf.io.decode_png(contents)))
    try:
        computation(lambda data: data.reduce(0, tf.add), tff.SequenceType(np.int32))(sizes)
    except Exception as error:  # Its class depends on the client.
        assert "1.png" in str(error), error
    else:
        raise AssertionError("the damaged image was read")


with tempfile.TemporaryDirectory() as name:
    saved_model(Path(name))
    # The rest need no recording, and TFF's own worker may read a variable before it has initialised it.
    if recorded.recording is None:
        chain()
        for check in (from_saved_variable, filled_cache, damaged_image):
            check(Path(name))
