"""Encodes a call's argument. It takes what TFF's default context takes, and leaves the refusals to TFF's code."""

from __future__ import annotations

import asyncio
import concurrent.futures
from dataclasses import dataclass
from typing import Any, Union

import numpy as np
from tensorflow_federated.python.core.impl.executors.cardinalities_utils import infer_cardinalities
from tensorflow_federated.python.core.impl.utils.tensorflow_utils import make_data_set_from_elements

from muster._core import Value
from muster.tff import _datasets
from muster.tff._library import tf, tff


@dataclass(frozen=True)
class Call:
    function: Argument
    argument: Argument | None


@dataclass(frozen=True)
class Tuple:
    elements: list[Argument]


# An Ingestable, such as a DataDescriptor, stands for what some calls give.
Argument = Union[Value, Call, Tuple]


def count_clients(value: Any, wanted: Any) -> int | None:
    count: int | None = infer_cardinalities(value, wanted).get(tff.CLIENTS)
    return count


def _by_tff(value: Any, wanted: Any) -> Value:
    message, _ = tff.framework.serialize_value(tff.tensorflow.transform_args(value), wanted)
    return Value.parse(message.SerializeToString())


def _is_plain_array(value: Any, wanted: Any) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.dtype == wanted.dtype
        and value.dtype.kind in "biufc"
        and wanted.shape is not None
        and value.ndim == len(wanted.shape)
        and all(size in (None, got) for size, got in zip(wanted.shape, value.shape))
    )


def _names(structure: Any) -> list[str]:
    return [name or "" for name, _ in tff.structure.to_elements(structure)]


def _encode(value: Any, wanted: Any) -> Value:
    if isinstance(wanted, tff.TensorType):
        if _is_plain_array(value, wanted):
            return Value.array(value)
    elif isinstance(wanted, tff.SequenceType):
        if isinstance(value, list):
            value = make_data_set_from_elements(None, _plain(value), wanted.element)
        if isinstance(value, tf.data.Dataset):
            return _datasets.encode(value, wanted)
    elif isinstance(wanted, tff.StructType):
        elements = tff.structure.from_container(value)
        if len(elements) == len(wanted):
            return Value.tuple([_encode(element, its) for element, its in zip(elements, wanted)], _names(wanted))
    elif isinstance(wanted, tff.FederatedType) and (wanted.all_equal or isinstance(value, (list, tuple))):
        encoded_type = tff.types.serialize_type(wanted).SerializeToString()
        members = [value] if wanted.all_equal else value
        return Value.federated([_encode(member, wanted.member) for member in members], encoded_type)
    return _by_tff(value, wanted)


def _plain(value: Any) -> Any:
    """The value with NumPy's arrays for TensorFlow's, and Python's containers for TFF's."""
    elements = [
        tff.structure.to_odict_or_tuple(item) if isinstance(item, tff.structure.Struct) else item for item in value
    ]
    return tff.tensorflow.transform_args(elements)


class _Recorder:
    """The executor that an Ingestable, such as a DataDescriptor, builds itself in."""

    async def create_value(self, value: Any, type_spec: Any = None) -> Argument:
        return _encode(value, type_spec)

    async def create_call(self, comp: Argument, arg: Argument | None = None) -> Argument:
        return Call(comp, arg)

    async def create_struct(self, elements: Any) -> Argument:
        return Tuple(list(tff.structure.from_container(elements)))


def encode(value: Any, wanted: Any) -> Argument:
    if isinstance(value, tff.framework.Ingestable):
        wanted.check_assignable_from(value.type_signature)
        with concurrent.futures.ThreadPoolExecutor(1) as thread:  # This one may have an event loop already.
            ingested: Argument = thread.submit(asyncio.run, value.ingest(_Recorder())).result()
        return ingested
    if not isinstance(value, tff.structure.Struct) or not isinstance(wanted, tff.StructType):
        return _encode(value, wanted)
    names, given = _names(wanted), _names(value)
    if len(given) != len(names) or any(name not in ("", its) for name, its in zip(given, names)):
        raise TypeError(f"a value with the elements {given} does not match the type {wanted}")
    elements = [encode(element, its) for element, its in zip(value, wanted)]
    values = [element for element in elements if isinstance(element, Value)]
    return Value.tuple(values, names) if len(values) == len(elements) else Tuple(elements)
