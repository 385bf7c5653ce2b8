"""The dtypes of values, in the groups that ops support, and shorthands for typed arrays."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework import kernels, op_def_registry

Array = NDArray[Any]

SIGNED = [tf.int8, tf.int16, tf.int32, tf.int64]
UNSIGNED = [tf.uint8, tf.uint16, tf.uint32, tf.uint64]
INDICES = [tf.int32, tf.int64]
INTEGERS = SIGNED + UNSIGNED
WIDE_FLOATS = [tf.float32, tf.float64]
FLOATS = [tf.float16, tf.bfloat16, *WIDE_FLOATS]
COMPLEXES = [tf.complex64, tf.complex128]
REALS = FLOATS + INTEGERS
NUMBERS = REALS + COMPLEXES
ALL = [*NUMBERS, tf.bool, tf.string]
# One dtype of each element size, for ops that only move elements.
EACH_SIZE = [tf.bool, tf.float16, tf.float32, tf.int64, tf.complex128, tf.string]


def supported(op: str, attr: str = "T") -> list[tf.DType]:
    """The dtypes that the op allows for this attribute, and has a CPU kernel for."""
    (definition,) = (a for a in op_def_registry.get(op).attr if a.name == attr)
    allowed = definition.allowed_values.list.type
    found: set[int] = set()
    for kernel in kernels.get_registered_kernels_for_op(op).kernel:
        if kernel.device_type == "CPU" and not kernel.label:
            constraints = {c.name: c.allowed_values.list.type for c in kernel.constraint}
            found.update(constraints.get(attr, [dtype.as_datatype_enum for dtype in ALL]))
    return [d for d in ALL if d.as_datatype_enum in found and (not allowed or d.as_datatype_enum in allowed)]


def array(values: Any, dtype: tf.DType) -> Array:
    return np.array(values, dtype=dtype.as_numpy_dtype)


def i32(values: Any) -> Array:
    return array(values, tf.int32)


def i64(values: Any) -> Array:
    return array(values, tf.int64)


def f32(values: Any) -> Array:
    return array(values, tf.float32)


def f64(values: Any) -> Array:
    return array(values, tf.float64)


def strings(values: Any) -> Array:
    return array(values, tf.string)


def extremes(dtype: tf.DType) -> Array:
    """A vector of the awkward values of a real dtype."""
    if dtype.is_floating:
        return array([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, dtype.max, dtype.min, np.inf, -np.inf, np.nan], dtype)
    signed = [] if dtype.is_unsigned else [-1, -2, int(dtype.min), int(dtype.min) + 1]
    return array([0, 1, 2, int(dtype.max), int(dtype.max) - 1, *signed], dtype)
