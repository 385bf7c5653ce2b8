"""Python values to and from muster.v1.Value, as their types direct."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from muster import _tensors, _wire
from muster._errors import Error, invalid
from muster._types import FederatedType, SequenceType, TensorType, TupleType, Type
from muster._wire import Message, Rope

COMPUTATION, TUPLE, SEQUENCE, FEDERATED, ARRAY = 2, 3, 4, 5, 6
_ELEMENT_TYPE, _DATASET_GRAPH, _LISTED_ELEMENT = 2, 3, 4


def of_tuple(names: Iterable[str | None], elements: Iterable[Rope]) -> Rope:
    body: Rope = []
    for name, element in zip(names, elements):
        body += _wire.nested(1, _wire.text(1, name or "") + _wire.nested(2, element))
    return _wire.nested(TUPLE, body)


def of_members(federated_type: bytes, members: Iterable[Rope]) -> Rope:
    body = _wire.nested(1, [federated_type])
    for member in members:
        body += _wire.nested(2, member)
    return _wire.nested(FEDERATED, body)


def of_dataset_graph(element_type: bytes, graph: bytes) -> Rope:
    return _wire.nested(SEQUENCE, _wire.nested(_ELEMENT_TYPE, [element_type]) + _wire.nested(_DATASET_GRAPH, [graph]))


def _misfit(where: str, wanted: Type, reason: object) -> Error:
    return invalid(f"{where} does not fit the type {wanted}: {reason}")


def _parts(value: Any, wanted: TupleType, where: str) -> Iterator[tuple[Any, Type, str]]:
    """Gives each element of a tuple, with its type and its place."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping) and any(wanted.names):
        if set(value) != set(wanted.names):
            raise _misfit(where, wanted, f"it has the names {list(value)}")
        value = [value[name] for name in wanted.names]
    elif isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, (tuple, list)):
        raise _misfit(where, wanted, f"it is {type(value).__name__}")
    if len(value) != len(wanted.elements):
        raise _misfit(where, wanted, f"it has {len(value)} elements")
    for index, name in enumerate(wanted.names):
        yield value[index], wanted.elements[index], f"{where}.{name}" if name else f"{where}[{index}]"


def _items(value: Any, wanted: Type, where: str) -> Iterator[tuple[Any, str]]:
    """Gives each member of a federated value, or each element of a sequence, with its place."""
    listed = isinstance(value, Sequence) and not isinstance(value, (str, bytes))
    if not listed and not (isinstance(value, np.ndarray) and value.ndim > 0):
        raise _misfit(where, wanted, f"it is {type(value).__name__}, and not a list")
    return ((item, f"{where}[{index}]") for index, item in enumerate(value))


class Encoder:
    """Encodes the arguments of one call, and counts their clients."""

    def __init__(self, *, check_shapes: bool = True) -> None:
        self._check_shapes = check_shapes
        self.clients: int | None = None

    def encode(self, value: Any, wanted: Type, where: str) -> Rope:
        if isinstance(wanted, TensorType):
            return _wire.nested(ARRAY, self._array(value, wanted, where))
        if isinstance(wanted, TupleType):
            return of_tuple(wanted.names, [self.encode(*part) for part in _parts(value, wanted, where)])
        if isinstance(wanted, SequenceType):
            body = _wire.nested(_ELEMENT_TYPE, [wanted.encoded_element])
            for item, place in _items(value, wanted, where):
                body += _wire.nested(_LISTED_ELEMENT, self._leaves(item, wanted.element, place))
            return _wire.nested(SEQUENCE, body)
        if isinstance(wanted, FederatedType):
            members = [(value, where)] if wanted.all_equal else self._members(value, wanted, where)
            return of_members(wanted.encoded, [self.encode(item, wanted.member, place) for item, place in members])
        raise _misfit(where, wanted, "a function cannot be passed from Python")

    def _members(self, value: Any, wanted: FederatedType, where: str) -> list[tuple[Any, str]]:
        members = list(_items(value, wanted, where))
        if self.clients not in (None, len(members)):
            raise invalid(f"{where} has {len(members)} clients, but an earlier argument has {self.clients}")
        self.clients = len(members)
        return members

    def _leaves(self, value: Any, wanted: Type, where: str) -> Rope:
        if isinstance(wanted, TupleType):
            return [piece for part in _parts(value, wanted, where) for piece in self._leaves(*part)]
        if isinstance(wanted, TensorType):
            return _wire.nested(1, self._array(value, wanted, where))
        raise _misfit(where, wanted, "a sequence can hold only tensors and tuples")

    def _array(self, value: Any, wanted: TensorType, where: str) -> Rope:
        try:
            array = _tensors.convert(value, wanted.dtype)
        except ValueError as error:
            raise _misfit(where, wanted, error) from None
        if self._check_shapes and not wanted.admits(array.shape):
            raise _misfit(where, wanted, f"it has the shape {list(array.shape)}")
        return _tensors.encode(array)


def _container(wanted: TupleType, elements: list[Any]) -> Any:
    return dict(zip(wanted.names, elements)) if elements and all(wanted.names) else tuple(elements)


def _from_leaves(leaves: Iterator[Message], wanted: Type) -> Any:
    if isinstance(wanted, TupleType):
        return _container(wanted, [_from_leaves(leaves, element) for element in wanted.elements])
    return _tensors.decode(next(leaves))


def decode(message: Message, wanted: Type) -> Any:
    if isinstance(wanted, TensorType):
        return _tensors.decode(message.message(ARRAY))
    if isinstance(wanted, TupleType):
        elements = message.message(TUPLE).messages(1)
        return _container(wanted, [decode(one.message(2), its) for one, its in zip(elements, wanted.elements)])
    if isinstance(wanted, SequenceType):
        elements = message.message(SEQUENCE).messages(_LISTED_ELEMENT)
        return [_from_leaves(iter(element.messages(1)), wanted.element) for element in elements]
    if isinstance(wanted, FederatedType):
        members = message.message(FEDERATED).views(2)
        if not wanted.all_equal:
            return [decode(Message(member), wanted.member) for member in members]
        if not members:
            raise invalid(f"a result of type {wanted} has no value when there are no clients")
        return decode(Message(members[0]), wanted.member)
    raise invalid(f"a result of type {wanted} cannot be returned to Python")
