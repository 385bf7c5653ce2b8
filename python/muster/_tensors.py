"""NumPy arrays to and from muster.v1.Array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from muster import _types, _wire
from muster._errors import invalid
from muster._wire import Message, Rope

_NUMBERS = {name: number for number, name in _types.DTYPES.items()}
_DTYPE, _SHAPE, _STRINGS, _CONTENT = 1, 2, 17, 18
# The kinds of NumPy dtype that each kind may be made from.
_SOURCES = {"b": "b", "i": "iuf", "u": "iuf", "f": "iuf", "c": "iufc"}


def _numpy_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise invalid("NumPy has no bfloat16; install ml_dtypes") from None
    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def _kind(dtype: np.dtype[Any]) -> str:
    return "f" if dtype.name == "bfloat16" else dtype.kind


def _to_strings(value: object) -> NDArray[Any]:
    strings = np.array(value, dtype=object)
    for index, item in enumerate(strings.flat):
        if not isinstance(item, (str, bytes)):
            raise ValueError(f"it holds a {type(item).__name__}")
        strings.flat[index] = item.encode() if isinstance(item, str) else item
    return strings


def convert(value: object, dtype: str) -> NDArray[Any]:
    """A number rounds to a floating dtype, but must be exact in an integer one. Raises ValueError with the reason."""
    if dtype == "str":
        return _to_strings(value)
    wanted = _numpy_dtype(dtype)
    given = np.asarray(value)
    if given.dtype == wanted or given.size == 0:
        return given.astype(wanted, copy=False)
    if _kind(given.dtype) not in _SOURCES[_kind(wanted)]:
        raise ValueError(f"it is {type(value).__name__ if given.dtype == object else given.dtype}")
    if _kind(wanted) not in "iu":
        with np.errstate(over="ignore"):
            rounded = given.astype(wanted)
        if (np.isinf(rounded) & np.isfinite(given)).any():
            raise ValueError("it holds a number that is out of range")
        return rounded
    if _kind(given.dtype) == "f":
        if not isinstance(value, (np.ndarray, np.generic)):
            given = np.array(value, dtype=object)  # Large integers beside floats would be rounded.
        with np.errstate(invalid="ignore"):
            if np.any(given % 1 != 0):
                raise ValueError("it holds a number that is not whole")
    if int(given.min()) < np.iinfo(wanted).min or int(given.max()) > np.iinfo(wanted).max:
        raise ValueError("it holds a number that is out of range")
    return given.astype(wanted)


def encode(array: NDArray[Any]) -> Rope:
    """Takes what `convert` gives. The result borrows the array's memory."""
    strings = array.dtype == object
    shape = _wire.nested(1, [b"".join(map(_wire.varint, array.shape))])
    header = _wire.number(_DTYPE, _NUMBERS["str" if strings else array.dtype.name]) + _wire.nested(_SHAPE, shape)
    if strings:
        return header + _wire.nested(_STRINGS, [piece for item in array.flat for piece in _wire.nested(1, [item])])
    return header + _wire.nested(_CONTENT, [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data])


def decode(message: Message) -> Any:
    """An array of its own, or a scalar if the rank is 0. Strings are bytes."""
    dtype = _types.read_dtype(message.number(_DTYPE))
    if dtype == "str":
        flat = np.array([bytes(item) for item in message.message(_STRINGS).views(1)], dtype=object)
    else:
        flat = np.frombuffer(message.view(_CONTENT), _numpy_dtype(dtype)).copy()
    array = flat.reshape(message.message(_SHAPE).numbers(1))
    return array[()] if array.ndim == 0 else array
