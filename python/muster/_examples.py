"""The forms in which users hold examples: columns of tensors or arrays, and map-style datasets."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LABEL_NAMES = ("label", "labels", "target", "targets", "class", "y")


class Subset:
    """Some examples of a map-style dataset, which are read from it when they are asked for."""

    def __init__(self, dataset: Any, indices: NDArray[np.int64]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[int(self.indices[index])]


def _is_array(value: Any) -> bool:
    return hasattr(value, "ndim") and hasattr(value, "shape")


def _is_frame(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")


def _has_columns(data: Any) -> bool:
    # A list of arrays is a batch, as a DataLoader gives it. A list of tuples or dicts is a dataset.
    if isinstance(data, list):
        return all(map(_is_array, data))
    return isinstance(data, (tuple, Mapping)) or _is_array(data)


def _keys(record: Any) -> list[Any]:
    """The names or positions of the columns of some data, or of the fields of an example."""
    if isinstance(record, Mapping) or _is_frame(record):
        return list(record.keys())
    return list(range(len(record))) if isinstance(record, (tuple, list)) else []


def _rebuild(record: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(record, Mapping):
        return {key: change(value) for key, value in record.items()}
    values = map(change, record)
    return type(record)._make(values) if hasattr(record, "_make") else type(record)(values)


def _without(record: Any, key: Hashable) -> Any:
    if _is_frame(record):
        return record.drop(columns=key)
    if isinstance(record, Mapping):
        return {name: value for name, value in record.items() if name != key}
    return tuple(value for position, value in enumerate(record) if position != key)


def _take(data: Any, rows: NDArray[np.int64]) -> Any:
    if _is_array(data):
        return data.iloc[rows] if hasattr(data, "iloc") else data[rows]
    if _has_columns(data):
        return _rebuild(data, lambda column: _take(column, rows))
    return [data[row] for row in rows]


def _lengths(data: Any, where: str) -> list[tuple[str, int]]:
    if _has_columns(data) and not _is_array(data):
        return [found for key in _keys(data) for found in _lengths(data[key], f"{where}[{key!r}]")]
    if not isinstance(data, list) and getattr(data, "ndim", 0) == 0:
        raise TypeError(f"{where} is a single {type(data).__name__}, and not a column with a row for each example")
    return [(where, len(data) if isinstance(data, list) else data.shape[0])]


class Source:
    """Examples, by rows and by columns."""

    rows: int
    _record: Any  # Something that has the columns' keys.

    def column(self, key: Any) -> Any:
        raise NotImplementedError

    def without(self, key: Any) -> Source:
        raise NotImplementedError

    def take(self, rows: NDArray[np.int64]) -> Any:
        raise NotImplementedError

    def _is_single_valued(self, key: Any) -> bool:
        raise NotImplementedError

    def find(self, wanted: str | int) -> Any:
        keys = _keys(self._record)
        for position, key in enumerate(keys):
            if str(wanted) in (str(key), self._name(key)) or wanted == position - len(keys):
                return key
        raise ValueError(f"the data has no column {wanted!r}; its columns are {keys}")

    def usual_labels(self) -> Any:
        keys = _keys(self._record)
        named = [key for key in keys if self._name(key).lower() in _LABEL_NAMES]
        candidates = named or [key for key in keys[1:] if self._is_single_valued(key)] or keys[1:] or keys
        if len(candidates) != 1:
            raise ValueError(f"say with `label` which are the labels; the data's columns are {keys}")
        return self.column(candidates[0])

    def _name(self, key: Any) -> str:
        return str(self._record._fields[key] if hasattr(self._record, "_fields") else key)


class _Columns(Source):
    def __init__(self, data: Any) -> None:
        lengths = _lengths(data, "data")
        if not lengths:
            raise ValueError("the data has no columns")
        first, self.rows = lengths[0]
        for name, rows in lengths:
            if rows != self.rows:
                raise ValueError(f"{first} has {self.rows} rows, but {name} has {rows}")
        self._record = data

    def column(self, key: Any) -> Any:
        return self._record[key]

    def without(self, key: Any) -> Source:
        return _Columns(_without(self._record, key))

    def take(self, rows: NDArray[np.int64]) -> Any:
        return _take(self._record, rows)

    def _is_single_valued(self, key: Any) -> bool:
        column = self._record[key]
        if _is_array(column):
            return all(size == 1 for size in column.shape[1:])
        return isinstance(column, list) and not any(isinstance(value, list) for value in column[:1])


class _WithoutField:
    def __init__(self, dataset: Any, key: Any) -> None:
        self._dataset, self._key = dataset, key

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return _without(self._dataset[index], self._key)


class _Dataset(Source):
    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, (str, bytes)) or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(
                "the data must be a tuple or dict of tensors or arrays, or a dataset with __len__ and __getitem__, "
                f"and not a {type(dataset).__name__}"
            )
        self._dataset, self.rows = dataset, len(dataset)
        if self.rows == 0:
            raise ValueError("the dataset has no examples")
        self._record = dataset[0]

    def column(self, key: Any) -> Any:
        return [plain(self._dataset[row][key]) for row in range(self.rows)]

    def without(self, key: Any) -> Source:
        return _Dataset(_WithoutField(self._dataset, key))

    def take(self, rows: NDArray[np.int64]) -> Any:
        return Subset(self._dataset, rows)

    def usual_labels(self) -> Any:
        # torchvision's datasets list their labels, which saves decoding every image.
        targets = getattr(self._dataset, "targets", None)
        if targets is not None and getattr(self._dataset, "target_transform", None) is None:
            if len(targets) == self.rows:
                return targets
        return super().usual_labels()

    def _is_single_valued(self, key: Any) -> bool:
        return np.size(plain(self._record[key])) == 1


def plain(value: Any) -> Any:
    # Unlike np.asarray, tolist also takes a tensor that is on a GPU, needs a gradient, or is bfloat16.
    return value.tolist() if hasattr(value, "tolist") else value


def source_of(data: Any) -> Source:
    return _Columns(data) if _has_columns(data) else _Dataset(data)
