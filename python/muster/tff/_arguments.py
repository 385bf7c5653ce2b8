"""Encodes a call's argument. It takes what TFF's default context takes, and leaves the refusals to TFF's code."""

from __future__ import annotations

import asyncio
import concurrent.futures
from typing import Any

import numpy as np
from google.protobuf import text_format
from tensorflow_federated.python.core.impl.executors.cardinalities_utils import infer_cardinalities
from tensorflow_federated.python.core.impl.utils.tensorflow_utils import make_data_set_from_elements

from muster import _tensors, _values, _wire
from muster._sessions import Call, Expression, Tuple
from muster._wire import Rope
from muster.tff import _datasets
from muster.tff._library import tf, tff

# The graph of tf.data.Dataset.range(0, 0). Making that dataset would start TensorFlow's runtime, after which a program
# can no longer choose its devices and threads.
_EMPTY_DATASET = """
node { name: "zero" op: "Const"
       attr { key: "dtype" value { type: DT_INT64 } }
       attr { key: "value" value { tensor { dtype: DT_INT64 int64_val: 0 } } } }
node { name: "one" op: "Const"
       attr { key: "dtype" value { type: DT_INT64 } }
       attr { key: "value" value { tensor { dtype: DT_INT64 int64_val: 1 } } } }
node { name: "range" op: "RangeDataset" input: ["zero", "zero", "one"]
       attr { key: "output_types" value { list { type: DT_INT64 } } }
       attr { key: "output_shapes" value { list { shape {} } } } }
node { name: "dataset" op: "_Retval" input: "range"
       attr { key: "T" value { type: DT_VARIANT } }
       attr { key: "index" value { i: 0 } } }
"""


def sample() -> Rope:
    """Shows the worker the forms of tensor and sequence that TFF reads."""
    element_type = tff.types.serialize_type(tff.TensorType(np.int64)).SerializeToString()
    graph = text_format.Parse(_EMPTY_DATASET, tf.compat.v1.GraphDef()).SerializeToString()
    parts = [_encode(True, tff.TensorType(np.bool_)), _values.of_dataset_graph(element_type, graph)]
    return _values.of_tuple([None, None], parts)


def count_clients(value: Any, wanted: Any) -> int | None:
    count: int | None = infer_cardinalities(value, wanted).get(tff.CLIENTS)
    return count


def _by_tff(value: Any, wanted: Any) -> Rope:
    message, _ = tff.framework.serialize_value(tff.tensorflow.transform_args(value), wanted)
    return [message.SerializeToString()]


def _is_plain_array(value: Any, wanted: Any) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.ndim > 0  # TFF's own worker, the fallback, wants a scalar in another form.
        and value.dtype == wanted.dtype
        and value.dtype.kind in "biufc"
        and wanted.shape is not None
        and value.ndim == len(wanted.shape)
        and all(size in (None, got) for size, got in zip(wanted.shape, value.shape))
    )


def _encode(value: Any, wanted: Any) -> Rope:
    if isinstance(wanted, tff.TensorType):
        if _is_plain_array(value, wanted):
            return _wire.nested(_values.ARRAY, _tensors.encode(np.asarray(value)))
    elif isinstance(wanted, tff.SequenceType):
        if isinstance(value, list):
            value = make_data_set_from_elements(None, _plain(value), wanted.element)
        if isinstance(value, tf.data.Dataset):
            return _datasets.encode(value, wanted)
    elif isinstance(wanted, tff.StructType):
        elements = tff.structure.from_container(value)
        if len(elements) == len(wanted):
            names = [name for name, _ in tff.structure.to_elements(wanted)]
            return _values.of_tuple(names, [_encode(element, its) for element, its in zip(elements, wanted)])
    elif isinstance(wanted, tff.FederatedType) and (wanted.all_equal or isinstance(value, (list, tuple))):
        encoded_type = tff.types.serialize_type(wanted).federated.SerializeToString()
        members = [value] if wanted.all_equal else value
        return _values.of_members(encoded_type, [_encode(member, wanted.member) for member in members])
    return _by_tff(value, wanted)


def _plain(value: Any) -> Any:
    """The value with NumPy's arrays for TensorFlow's, and Python's containers for TFF's."""
    elements = [
        tff.structure.to_odict_or_tuple(item) if isinstance(item, tff.structure.Struct) else item for item in value
    ]
    return tff.tensorflow.transform_args(elements)


class _Recorder:
    """The executor that an Ingestable, such as a DataDescriptor, builds itself in."""

    async def create_value(self, value: Any, type_spec: Any = None) -> Expression:
        return _encode(value, type_spec)

    async def create_call(self, comp: Expression, arg: Expression | None = None) -> Expression:
        return Call(comp, arg)

    async def create_struct(self, elements: Any) -> Expression:
        return Tuple(list(tff.structure.from_container(elements)))


def encode(value: Any, wanted: Any) -> Expression:
    if isinstance(value, tff.framework.Ingestable):
        wanted.check_assignable_from(value.type_signature)
        with concurrent.futures.ThreadPoolExecutor(1) as thread:  # This one may have an event loop already.
            ingested: Expression = thread.submit(asyncio.run, value.ingest(_Recorder())).result()
        return ingested
    if not isinstance(value, tff.structure.Struct) or not isinstance(wanted, tff.StructType):
        return _encode(value, wanted)
    names = [name for name, _ in tff.structure.to_elements(wanted)]
    given = [name for name, _ in tff.structure.to_elements(value)]
    if len(given) != len(names) or any(name not in (None, its) for name, its in zip(given, names)):
        raise TypeError(f"a value with the elements {given} does not match the type {wanted}")
    elements = [encode(element, its) for element, its in zip(value, wanted)]
    ropes = [element for element in elements if isinstance(element, list)]
    return _values.of_tuple(names, ropes) if len(ropes) == len(elements) else Tuple(elements)
