"""Clients cap, deduplicate and rank their words, and a sketch finds those that are common."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import toy

processing, iblt = tff.analytics.data_processing, tff.analytics.heavy_hitters.iblt
TEXTS = ["to be or not to be that is the question", "let it be let it be"]
DATA = [tf.data.Dataset.from_tensor_slices(text.split()).batch(2) for text in TEXTS]


def select(data: tf.data.Dataset) -> Any:
    words, counts = processing.get_unique_elements_with_counts(data)
    return [
        *(processing.get_all_elements(data, 3), processing.get_unique_elements(data), words, counts),
        *(processing.get_capped_elements(data, 4, 2), *processing.get_capped_elements_with_counts(data, 4, 2)),
        *(processing.get_top_elements(data, 3), *processing.get_top_elements_with_counts(data, 3)),
        *(processing.get_top_multi_elements(data, 3), processing.to_stacked_tensor(data.unbatch())),
        *tff.analytics.histogram_processing.threshold_histogram(words, counts, tf.constant(2, counts.dtype)),
    ]


toy.assert_clients_match_tensorflow(select, *DATA)

sketch = tff.analytics.IbltFactory(capacity=10, string_max_bytes=4, repetitions=3)
process = iblt.ClippingIbltFactory(
    sketch, max_words_per_user=1, multi_contribution=False, string_max_bytes=4, unique_counts=True
).create(tff.SequenceType(tff.TensorType(np.str_, [None])))
common = [tf.data.Dataset.from_tensor_slices(words).batch(1) for words in (["be", "or", "be"], ["be", "be", "it"])]
found = process.next(process.initialize(), common).result
assert (list(found.output_strings), found.string_values.ravel().tolist()) == ([b"be"], [2, 2]), found
