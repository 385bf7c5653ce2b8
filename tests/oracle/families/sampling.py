"""Binomial samples, which have TensorFlow's bits, and the candidates of sampled losses."""

from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import array, f32, f64, i64, supported
from recorder import CLOSE, EXACT, SHAPE_ONLY, Cases


def add_binomials(c: Cases) -> None:
    def from_generator(state: tf.Tensor) -> Any:
        resource = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[3], shared_name="generator")
        # TensorFlow loses the update of a variable that shares its buffer, as it would with the input.
        assigned = tf.raw_ops.AssignVariableOp(resource=resource, value=state + 1)
        inputs = {"resource": resource, "algorithm": 1, "shape": [5, 3], "counts": [5.0, 50.0, 9.0], "probs": 0.4}
        with tf.control_dependencies([assigned]):
            draws = tf.raw_ops.StatefulRandomBinomial(**inputs)
        with tf.control_dependencies([draws]):
            return draws, tf.raw_ops.ReadVariableOp(resource=resource, dtype=tf.int64)

    op = "StatelessRandomBinomial"
    for dtype in supported(op):
        trials, chances = array([[0], [7], [40], [2000]], dtype), array([0, 0.1, 0.25, 0.5, 0.75, 0.98, 1], dtype)
        c.op(op, [6, 4, 7], [1, 2], trials, chances)
    for dtype in supported(op, "dtype"):
        c.op(op, [9], i64([3, 4]), f32(100), f32(0.3), dtype=dtype)
    c.op(op, [50], [1, 2], f64(1e9), f64(0.3))
    c.op(op, [2], [1, 2], f32(5), f32([np.nan, 2]), dtype=tf.float32)
    c.op_fails(op, [3], [1, 2], f32([1, 2]), f32(0.5))
    c.op_fails(op, [2], [1, 2], f32([1, 2]), f32([0.5] * 3))
    c.graph("binomials of a generator", from_generator, i64([1, 2, 3]))
    for dtype in supported("NonDeterministicInts", "dtype"):
        c.op("NonDeterministicInts", i64([2, 3]), dtype=dtype, check=SHAPE_ONLY)


def add_candidates(c: Cases) -> None:
    classes = i64([[0, 3], [2, 2], [4, 1]])
    weights = {"unigrams": [1.0, 4.0, 0.0, 9.0], "num_reserved_ids": 1, "distortion": 0.5}
    for op, more in (("Uniform", {}), ("LogUniform", {}), ("FixedUnigram", weights)):
        attrs: dict[str, Any] = {"num_true": 2, "num_sampled": 3, "range_max": 5, **more}
        c.op(f"{op}CandidateSampler", classes, unique=False, fetch=[1], check=CLOSE, **attrs)
        c.op(f"{op}CandidateSampler", classes, unique=True, check=SHAPE_ONLY, **attrs)
        c.op_fails(f"{op}CandidateSampler", classes[:, :1], unique=False, **attrs)
        c.op_fails(f"{op}CandidateSampler", classes, unique=True, **attrs | {"num_sampled": 6})
    c.graph("each once", lambda x: tf.sort(tf.random.log_uniform_candidate_sampler(x, 2, 9, True, 9)[0]), classes)
    c.op("ComputeAccidentalHits", classes, i64([2, 7, 0, 2]), num_true=2)
    c.op_fails("ComputeAccidentalHits", classes, i64([2]), num_true=1)


def add_cases(c: Cases) -> None:
    c.check = EXACT
    add_binomials(c)
    add_candidates(c)
