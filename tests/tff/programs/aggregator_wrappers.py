"""Aggregators that measure, reweight and compress what passes through them."""

import collections
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import toy
from tensorflow_model_optimization.python.core.internal import tensor_encoding

aggregators = tff.aggregators
VECTOR, WEIGHT = tff.TensorType(np.float32, [16]), tff.TensorType(np.float32)
rows = toy.normal(16)[:3]


def once(process: Any, *values: Any) -> Any:
    return process.next(process.initialize(), *values)


def largest_norm(values: Any) -> Any:
    norms = tff.federated_map(tff.tensorflow.computation(lambda v: tf.norm(v)), values)
    return collections.OrderedDict(largest_norm=tff.federated_max(norms))


measured = aggregators.add_measurements(aggregators.SumFactory(), client_measurement_fn=largest_norm)
output = once(measured.create(VECTOR), list(rows))
toy.assert_same([output.result, output.measurements["largest_norm"]], [rows.sum(0), np.linalg.norm(rows, axis=1).max()])

ignoring_weights = aggregators.as_weighted_aggregator(aggregators.UnweightedMeanFactory())
toy.assert_same(once(ignoring_weights.create(VECTOR, WEIGHT), list(rows), [1.0, 0.0, 9.0]).result, rows.mean(0))

mixed = tff.learning.add_debug_measurements_with_mixed_dtype(aggregators.UnweightedMeanFactory())
pairs = [[row, row.astype(np.float16)] for row in rows]
output = once(mixed.create(tff.to_type([VECTOR, tff.TensorType(np.float16, [16])])), pairs)
toy.assert_same(output.result[0], rows.mean(0))


def kashin(spec: tf.TensorSpec) -> Any:
    encoder = tensor_encoding.core.EncoderComposer(tensor_encoding.stages.UniformQuantizationEncodingStage(12))
    for stage in (
        tensor_encoding.stages.research.KashinHadamardEncodingStage(),
        tensor_encoding.stages.FlattenEncodingStage(),
    ):
        encoder = encoder.add_parent(stage, stage.ENCODED_VALUES_KEY)
    return tensor_encoding.encoders.as_gather_encoder(encoder.make(), spec)


compressed = once(aggregators.EncodedSumFactory(kashin).create(VECTOR), list(rows)).result
np.testing.assert_allclose(compressed, rows.sum(0), atol=0.02)
