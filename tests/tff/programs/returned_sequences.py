"""Returns datasets of every kind to TensorFlow, which must load them and find the same elements as in its own."""

import collections
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

Dataset = tf.data.Dataset
Pipeline = Callable[[Dataset], Dataset]
NUMBERS = tff.SequenceType(np.int64)


def looked_up(numbers: Dataset, words: list[str]) -> Dataset:
    entries = tf.lookup.KeyValueTensorInitializer(np.int64([1, 3]), words)
    return numbers.map(tf.lookup.StaticHashTable(entries, "?").lookup)


def options() -> tf.data.Options:
    result = tf.data.Options()
    result.deterministic = True
    return result


PIPELINES: dict[str, Pipeline] = {
    "map and filter": lambda d: d.map(tf.function(lambda x: x * x), tf.data.AUTOTUNE).filter(lambda x: x % 2 > 0),
    "named": lambda d: d.map(lambda x: collections.OrderedDict(z=x, a=tf.strings.as_string(x))).batch(4),
    "padded": lambda d: d.map(tf.range).padded_batch(3).unbatch(),
    "selected": lambda d: d.repeat().skip(2).shard(3, 1).take(9).take_while(lambda x: tf.not_equal(x, 4)).unique(),
    "shuffled": lambda d: d.shuffle(4, seed=7).cache().repeat(2).prefetch(1).with_options(options()),
    "zipped": lambda d: Dataset.zip((d, d.concatenate(d).skip(3))).enumerate(),
    "scanned": lambda d: d.scan(np.int64(0), lambda total, x: (total + x, total)),
    "windows": lambda d: d.window(3, 2).interleave(lambda w: w.batch(2), 2, num_parallel_calls=2),
    "groups": lambda d: d.group_by_window(lambda x: x % 3, lambda _, w: w.batch(9), window_size=2),
    "captured dataset": lambda d: d.take(3).flat_map(d.take),
    "sampled": lambda d: Dataset.sample_from_datasets([d, d.map(lambda x: -x)], seed=3),
    "table": lambda d: looked_up(d, ["one", "three"]),
    "another table": lambda d: looked_up(d, ["un", "trois"]),
}


def check_same(got: Dataset, expected: Dataset, name: str) -> None:
    np.testing.assert_equal(list(got.as_numpy_iterator()), list(expected.as_numpy_iterator()), name)


def pipelines() -> None:
    """Each is built once inside a graph, and once here and only passed through one."""
    for name, pipeline in PIPELINES.items():
        expected = pipeline(Dataset.from_tensor_slices(np.arange(10)))
        built = tff.tensorflow.computation(pipeline, NUMBERS)
        check_same(built(Dataset.from_tensor_slices(np.arange(10))), expected, name)
        passed = tff.tensorflow.computation(lambda d: d.skip(0), built.type_signature.result)
        check_same(passed(pipeline(Dataset.range(10))), expected, name)


def results_keep_their_own_functions() -> None:
    doubled = tff.tensorflow.computation(lambda d: d.map(lambda x: 2 * x), NUMBERS)(Dataset.range(3))
    negated = tff.tensorflow.computation(lambda d: d.map(lambda x: -x), NUMBERS)(Dataset.range(3))
    assert list(doubled.concatenate(negated).as_numpy_iterator()) == [0, 2, 4, 0, -1, -2]


def captured_variable() -> None:
    scale = tf.Variable(np.int64(3))
    passed = tff.tensorflow.computation(lambda d: d.skip(1), NUMBERS)
    assert list(passed(Dataset.range(3).map(lambda x: x * scale)).as_numpy_iterator()) == [3, 6]


def files() -> None:
    with tempfile.TemporaryDirectory() as folder:
        text, records = str(Path(folder) / "text"), str(Path(folder) / "records")
        Path(text).write_text("a\nbc\n")
        with tf.io.TFRecordWriter(records, "GZIP") as writer:
            writer.write(b"def")

        @tff.tensorflow.computation(np.str_, np.str_)
        def read(first: tf.Tensor, second: tf.Tensor) -> tuple[Dataset, tf.Tensor]:
            both = tf.data.TextLineDataset(first).concatenate(tf.data.TFRecordDataset(second, "GZIP"))
            return both, both.reduce("", tf.add)

        returned, joined = read(text, records)
        assert list(returned.as_numpy_iterator()) == [b"a", b"bc", b"def"]
        assert joined == b"abcdef"


if __name__ == "__main__":
    pipelines()
    results_keep_their_own_functions()
    captured_variable()
    files()
