"""Types, read from muster.v1.Type. They print as they do everywhere else in Muster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

from muster._errors import invalid
from muster._wire import Message

DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "str",
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
}
_MOST_DEPTH = 256
_FUNCTION, _TUPLE, _SEQUENCE, _TENSOR, _FEDERATED = 1, 2, 3, 4, 7


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int, ...] | None  # A size of -1 is unknown, and None is an unknown rank.

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(wanted in (-1, got) for wanted, got in zip(self.shape, shape))

    def __str__(self) -> str:
        if self.shape is None:
            return f"'{self.dtype}'(shape=None)"
        sizes = ",".join("?" if size < 0 else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes}]" if sizes else self.dtype


@dataclass(frozen=True)
class TupleType:
    names: tuple[str, ...]  # Empty where an element has none.
    elements: tuple[Type, ...]

    def __str__(self) -> str:
        parts = (f"{name}={element}" if name else str(element) for name, element in zip(self.names, self.elements))
        return f"<{','.join(parts)}>"


@dataclass(frozen=True)
class SequenceType:
    element: Type
    encoded_element: bytes

    def __str__(self) -> str:
        return f"{self.element}*"


@dataclass(frozen=True)
class FederatedType:
    member: Type
    placement: str
    all_equal: bool
    encoded: bytes

    def __str__(self) -> str:
        member = str(self.member) if self.all_equal else f"{{{self.member}}}"
        return f"{member}@{self.placement.upper()}"


@dataclass(frozen=True)
class FunctionType:
    parameter: Type | None
    result: Type

    def __str__(self) -> str:
        return f"({self.parameter or ''} -> {self.result})"


Type = Union[TensorType, TupleType, SequenceType, FederatedType, FunctionType]


def read_dtype(number: int) -> str:
    if number not in DTYPES:
        raise invalid(f"the dtype number {number} is unknown")
    return DTYPES[number]


def read_tuple(elements: list[Message], depth: int = 0) -> TupleType:
    names = tuple(element.text(1) for element in elements)
    return TupleType(names, tuple([read(element.message(2), depth + 1) for element in elements]))


def read(message: Message, depth: int = 0) -> Type:
    if depth > _MOST_DEPTH:
        raise invalid(f"a type is nested more than {_MOST_DEPTH} deep")
    if _TENSOR in message:
        body = message.message(_TENSOR)
        return TensorType(read_dtype(body.number(1)), None if body.number(3) else tuple(body.numbers(2)))
    if _TUPLE in message:
        return read_tuple(message.message(_TUPLE).messages(1), depth)
    if _SEQUENCE in message:
        body = message.message(_SEQUENCE)
        return SequenceType(read(body.message(1), depth + 1), bytes(body.view(1)))
    if _FEDERATED in message:
        body = message.message(_FEDERATED)
        placement = body.message(1).message(2).text(1)
        member = read(body.message(3), depth + 1)
        return FederatedType(member, placement, bool(body.number(2)), bytes(message.view(_FEDERATED)))
    if _FUNCTION in message:
        body = message.message(_FUNCTION)
        return FunctionType(read(body.message(1), depth + 1) if 1 in body else None, read(body.message(2), depth + 1))
    raise invalid("a type is missing, or of an unknown kind")
