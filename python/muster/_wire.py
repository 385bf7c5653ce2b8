"""Protobuf's encoding, as far as Muster's messages need it.

The protobuf package is not used: TensorFlow Federated pins its version, and it would copy each tensor once for each
message around it. Field numbers are those of muster/proto.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Union

from muster._errors import invalid

# An encoded message, in pieces that are joined only when it is sent.
Rope = list[Union[bytes, memoryview]]

MOST_BYTES = 2**31 - 2**20  # In one message, as a worker admits by default.
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


def varint(value: int) -> bytes:
    value &= 2**64 - 1
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def size(rope: Rope) -> int:
    return sum(map(len, rope))


def number(field: int, value: int) -> Rope:
    return [varint(field << 3 | _VARINT) + varint(value)]


def nested(field: int, content: Rope) -> Rope:
    return [varint(field << 3 | _BYTES) + varint(size(content)), *content]


def text(field: int, value: str) -> Rope:
    return nested(field, [value.encode()])


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise invalid("a message has a malformed number")


def _read_fields(data: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        kind = tag & 7
        if kind == _VARINT:
            value, at = _read_varint(data, at)
            yield tag >> 3, value
            continue
        if kind == _BYTES:
            length, at = _read_varint(data, at)
        elif kind in (_FIXED32, _FIXED64):
            length = 4 if kind == _FIXED32 else 8
        else:
            raise invalid("a message has a field of an unknown kind")
        if at + length > len(data):
            raise invalid("a message is cut short")
        yield tag >> 3, data[at : at + length]
        at += length


class Message:
    """The fields of one message, as views of its bytes. An absent field reads as zero or empty."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._fields: dict[int, list[int | memoryview]] = {}
        for field, value in _read_fields(memoryview(data)):
            self._fields.setdefault(field, []).append(value)

    def __contains__(self, field: int) -> bool:
        return field in self._fields

    def views(self, field: int) -> list[memoryview]:
        return [value for value in self._fields.get(field, []) if isinstance(value, memoryview)]

    def view(self, field: int) -> memoryview:
        return (self.views(field) or [memoryview(b"")])[-1]

    def text(self, field: int) -> str:
        return str(self.view(field), "utf-8", "replace")

    def messages(self, field: int) -> list[Message]:
        return [Message(view) for view in self.views(field)]

    def message(self, field: int) -> Message:
        return Message(self.view(field))

    def numbers(self, field: int) -> list[int]:
        """Signed, whether packed or not."""
        values = []
        for entry in self._fields.get(field, []):
            if isinstance(entry, int):
                values.append(entry)
                continue
            at = 0
            while at < len(entry):
                value, at = _read_varint(entry, at)
                values.append(value)
        return [value - 2**64 if value >= 2**63 else value for value in values]

    def number(self, field: int) -> int:
        return (self.numbers(field) or [0])[-1]
