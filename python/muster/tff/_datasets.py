"""Serialises each tf.data.Dataset once."""

from __future__ import annotations

import functools
from typing import Any

from muster._core import Value
from muster._errors import invalid
from muster.tff._cache import IdentityCache
from muster.tff._library import tf, tff

_MOST_BYTES = 2 << 30

# A dataset cannot change, but a variable or a table that it captures can, and its graph holds their present contents.
_CHANGEABLE = b"VarHandleOp", b"Mutable"

_serialized: IdentityCache[tuple[Any, Value]] = IdentityCache(_MOST_BYTES)


class _Spec:
    """A dataset's element_spec, as a key. Unlike equality, its text tells one kind of container from another."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self._text = repr(spec)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Spec) and self._text == other._text


@functools.lru_cache(maxsize=256)
def _element_type(key: _Spec, wanted: Any) -> bytes:
    """Has TFF check a dataset of such elements against the type, with an empty one standing in for it."""
    empty = tf.data.experimental.to_variant(tf.data.Dataset.range(0))
    value, _ = tff.framework.serialize_value(tf.data.experimental.from_variant(empty, key.spec), wanted)
    return bytes(value.sequence.element_type.SerializeToString())


def encode(dataset: Any, wanted: Any) -> Value:
    """Unlike TFF's serialiser, it takes a dataset of more than 100 MiB."""
    checked_for, value = _serialized.get(dataset) or (None, None)
    if value is not None and checked_for is wanted:
        return value
    element_type = _element_type(_Spec(dataset.element_spec), wanted)
    if value is not None:
        return value
    graph = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset)).numpy()
    if not graph:
        raise invalid("TensorFlow cannot serialise a dataset of more than 2 GiB; read its data from files instead")
    value = Value.dataset(graph, element_type)
    if not any(op in graph for op in _CHANGEABLE):
        _serialized.put(dataset, (wanted, value), len(graph))
    return value
