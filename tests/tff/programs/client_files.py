"""Clients whose datasets come from CSV files, vocabularies, folders of images, and ragged or sparse constants."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

Dataset = tf.data.Dataset


def check(name: str, dataset: Dataset) -> None:
    """The worker must find the elements that TensorFlow does, and send back a dataset that has them too."""
    dataset = dataset.map(lambda x: tf.reshape(tf.cast(x, tf.float32), [-1]))

    @tff.tensorflow.computation(tff.SequenceType(tff.TensorType(np.float32, [None])))
    def read(elements: Dataset) -> tuple[tf.Tensor, Dataset]:
        start = tf.compat.v1.placeholder_with_default(tf.zeros([0]), [None])
        return elements.reduce(start, lambda seen, x: tf.concat([seen, x], 0)), elements.skip(0)

    joined, returned = read(dataset)
    expected = np.concatenate(list(dataset.as_numpy_iterator()))
    assert expected.size > 0, name
    np.testing.assert_array_equal(joined, expected, name)
    np.testing.assert_array_equal(np.concatenate(list(returned.as_numpy_iterator())), expected, name)


def constants() -> None:
    sentences = tf.ragged.constant([[1, 2, 3], [], [4]])
    check("ragged", Dataset.from_tensor_slices(sentences).batch(2).map(lambda rows: rows.to_tensor()))
    counts = tf.sparse.from_dense([[1.0, 0], [0, 0], [2, 3]])
    check("sparse", Dataset.from_tensor_slices(counts).batch(2).map(tf.sparse.to_dense))
    check("nested", Dataset.from_tensor_slices([Dataset.range(2), Dataset.range(3)]).flat_map(lambda d: d))


def files(folder: Path) -> None:
    (folder / "words").write_text("red\ngreen\n")
    (folder / "rows.csv").write_text('size,colour\n1.5,green\n,"red"\n3,blue\n')
    lines = tf.lookup.TextFileInitializer(str(folder / "words"), tf.string, -2, tf.int64, -1)
    words = tf.lookup.StaticVocabularyTable(lines, 1)
    rows = tf.data.experimental.make_csv_dataset(str(folder / "rows.csv"), 2, num_epochs=1, shuffle=False)
    check("csv", rows.map(lambda row: row["size"] + tf.cast(words.lookup(row["colour"]), tf.float32)))

    for number in range(3):
        pixels = np.random.default_rng(number).integers(256, size=[12, 12, 3], dtype=np.uint8)
        tf.io.write_file(str(folder / f"{number}.png"), tf.io.encode_png(pixels))

    def augmented(number: tf.Tensor, name: tf.Tensor) -> tf.Tensor:
        image = tf.image.adjust_jpeg_quality(tf.io.decode_png(tf.io.read_file(name), 3), 60)
        whole = tf.constant([[[0.0, 0, 1, 1]]])
        start, size, _ = tf.image.stateless_sample_distorted_bounding_box(tf.shape(image), whole, [number, 1])
        return tf.slice(image, start, size)

    check("images", Dataset.list_files(str(folder / "*.png"), shuffle=False).enumerate().map(augmented))


if __name__ == "__main__":
    constants()
    with tempfile.TemporaryDirectory() as name:
        files(Path(name))
