"""Finds the most frequent strings across clients with invertible Bloom lookup tables."""

import collections

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

iblt = tff.analytics.heavy_hitters.iblt
TEXTS = ["the cat sat on the mat", "the dog sat", "a cat and the café", "the the the extraordinary cat"]
WORDS = [[word.encode() for word in text.split()] for text in TEXTS]
DATASETS = [tf.data.Dataset.from_tensor_slices(words).batch(1) for words in WORDS]


@tff.tensorflow.computation
def in_hash_order(strings, values):
    """Gives decoded entries a repeatable order, which the decoder does not."""
    order = tf.argsort(tf.strings.to_hash_bucket_fast(strings, 2**31))
    return tf.gather(strings, order), tf.gather(values, order)


def count_words(datasets: list[tf.data.Dataset], **options: object) -> tuple[dict[bytes, int], int]:
    """Returns the count of each decoded word, and how many words were not decoded."""
    discover = iblt.build_iblt_computation(**options)

    @tff.federated_computation(discover.type_signature.parameter)
    def run(data):
        output = discover(data)
        entries = tff.federated_map(in_hash_order, (output.heavy_hitters, output.heavy_hitters_counts))
        return entries, output.num_not_decoded

    entries, not_decoded = run(datasets)
    return dict(zip(*entries, strict=True)), not_decoded


def every_word() -> None:
    expected = collections.Counter(word[:8] for words in WORDS for word in words)
    assert count_words(DATASETS, capacity=30, string_max_bytes=8) == (expected, 0)


def bounded_and_anonymous() -> None:
    output = iblt.build_iblt_computation(
        capacity=30, string_max_bytes=6, max_words_per_user=5, multi_contribution=False, k_anonymity=2,
        max_heavy_hitters=2, string_postprocessor=tf.strings.upper, seed=3)(DATASETS)
    assert (output.clients, output.num_not_decoded) == (4, 0)
    hitters = zip(output.heavy_hitters, output.heavy_hitters_unique_counts, strict=True)
    assert list(hitters) == [(b"THE", 4), (b"CAT", 3)]


def overfull_table() -> None:
    many = [tf.data.Dataset.from_tensor_slices([f"w{i}" for i in range(60)]).batch(1)]
    counts, not_decoded = count_words(many, capacity=10, string_max_bytes=4, max_words_per_user=50)
    assert not_decoded > 0 and len(counts) + not_decoded == 50


def values_by_key() -> None:
    data_type = tff.SequenceType(collections.OrderedDict(key=np.str_, value=tff.TensorType(np.int64, [2])))
    process = tff.analytics.IbltFactory(capacity=10, string_max_bytes=6, repetitions=3).create(data_type)

    @tff.federated_computation(tff.FederatedType(data_type, tff.CLIENTS))
    def run(data):
        result = process.next(process.initialize(), data).result
        return tff.federated_map(in_hash_order, (result.output_strings, result.string_values))

    keys, totals = run([
        tf.data.Dataset.from_tensor_slices(collections.OrderedDict(key=keys, value=np.int64(values)))
        for keys, values in ((["tea", "milk"], [[1, 10], [2, 20]]), (["tea", "rice"], [[3, 30], [4, 40]]))])
    assert dict(zip(keys, totals.tolist(), strict=True)) == {b"tea": [4, 40], b"milk": [2, 20], b"rice": [4, 40]}


if __name__ == "__main__":
    every_word()
    bounded_and_anonymous()
    overfull_table()
    values_by_key()
