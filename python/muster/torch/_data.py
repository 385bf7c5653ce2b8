"""Reads clients' data in the forms that PyTorch users have it, and finds the shapes of all batches that it gives."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate

from muster import _core
from muster.torch import _lowering
from muster.torch._recorder import Input, Varying

# The shape of each column of a batch.
Shapes = tuple[tuple[int, ...], ...]

# How many clients are tried for a batch without NaN, on which a comparison with PyTorch means something.
_MAX_CANDIDATES = 8


@dataclasses.dataclass
class Examples:
    """One client's data, or a test set."""

    name: str
    rows: int
    # Gives the columns of a range of rows. Those of a Dataset are read anew at each call.
    read: Callable[[int, int], list[torch.Tensor]]
    in_memory: bool
    row_shapes: Shapes


def _is_column(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or hasattr(value, "__array__")


def _is_dataset(data: Any) -> bool:
    if isinstance(data, list):  # Of columns, or else of examples.
        return not all(map(_is_column, data))
    return not isinstance(data, (tuple, Mapping)) and not _is_column(data)


def _tensor(column: Any) -> torch.Tensor:
    if isinstance(column, torch.Tensor):
        return column.detach().cpu().resolve_conj().resolve_neg()
    # PyTorch takes no array that is read-only, has negative strides or has another byte order.
    array = np.asarray(column)
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "WRITEABLE"]))


def _plain(data: Any, like: Any = None) -> Any:
    """The data as tuples and dicts of columns, with the keys in the order of `like`'s."""
    if isinstance(data, Mapping):
        keys = like if isinstance(like, dict) and set(like) == set(data) else data
        return {key: _plain(data[key], like[key] if keys is like else None) for key in keys}
    # A list of tensors holds columns, as default_collate gives them. Any other list is a column.
    holds_columns = isinstance(data, list) and any(isinstance(x, (torch.Tensor, np.ndarray, Mapping)) for x in data)
    if not isinstance(data, tuple) and not holds_columns:
        return data if _is_column(data) else np.asarray(data)
    likes = like if isinstance(like, tuple) and len(like) == len(data) else [None] * len(data)
    elements = [_plain(element, other) for element, other in zip(data, likes)]
    return type(data)(*elements) if hasattr(data, "_fields") else tuple(elements)


def describe(columns: Sequence[torch.Tensor]) -> str:
    return ", ".join(f"{str(column.dtype).removeprefix('torch.')}{list(column.shape)}" for column in columns)


class Layout:
    """The structure and the dtypes of a batch. The first data that has rows decides them, and all other must agree."""

    def __init__(self) -> None:
        self._first: Any = None  # That data, with no rows.
        self._first_name = ""
        self._structure: Any = None
        self.empty_columns: list[torch.Tensor] = []

    def batch(self, columns: Sequence[torch.Tensor]) -> Any:
        return pytree.tree_unflatten(columns, self._structure)

    def names(self) -> list[str] | None:
        is_flat_dict = isinstance(self._first, dict) and all(map(_is_column, self._first.values()))
        return [str(key) for key in self._first] if is_flat_dict else None

    def examples(self, data: Any, name: str) -> Examples:
        if isinstance(data, (DataLoader, IterableDataset)):
            kind = (
                "a DataLoader; pass its dataset"
                if isinstance(data, DataLoader)
                else "an IterableDataset, which has no index"
            )
            raise TypeError(f"{name} is {kind}")
        if type(data) is TensorDataset:
            data = data.tensors
        if hasattr(data, "columns") and _is_column(data):  # A data frame, whose columns may differ in dtype.
            data = {name: data[name] for name in data.columns}
        if not _is_dataset(data):
            columns = self._columns(data, name)
            rows = len(columns[0]) if columns else 0
            return Examples(
                name, rows, lambda start, stop: [column[start:stop] for column in columns], True, _row_shapes(columns)
            )
        if isinstance(data, str) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
            raise TypeError(
                f"{name} must be a tuple or dict of tensors or arrays, or a Dataset, not {type(data).__name__}"
            )

        def read(start: int, stop: int) -> list[torch.Tensor]:
            items = [data[row] for row in range(start, stop)]
            try:
                batch = default_collate(items)
            except (RuntimeError, TypeError) as error:
                raise ValueError(f"the examples of {name} cannot be stacked into a batch: {error}") from None
            return self._columns(batch, name)

        return Examples(name, len(data), read, False, _row_shapes(read(0, 1)) if len(data) else ())

    def _columns(self, data: Any, name: str) -> list[torch.Tensor]:
        """No columns, if the data has no rows: people write an empty client with any dtypes and shapes."""
        paths, structure = pytree.tree_flatten_with_path(_plain(data, self._first))
        labels = [f"column {pytree.keystr(path)} of {name}" if path else name for path, _ in paths]
        columns = []
        for label, (_, column) in zip(labels, paths):
            try:
                columns.append(_tensor(column))
            except TypeError:
                raise TypeError(f"{label} must hold numbers, not {np.asarray(column).dtype}") from None
            if columns[-1].dim() == 0:
                raise ValueError(f"{label} is a single number, and must have a row for each example")
            if len(columns[-1]) != len(columns[0]):
                raise ValueError(f"{label} has {len(columns[-1])} rows, but the first column has {len(columns[0])}")
        if not columns or len(columns[0]) == 0:
            return []

        if self._structure is None:
            self.empty_columns = [column.new_empty((0, *column.shape[1:])) for column in columns]
            self._structure, self._first_name = structure, name
            self._first = self.batch(self.empty_columns)
        if structure != self._structure:
            raise ValueError(f"{name} does not have the same columns as {self._first_name}")
        for label, column, first in zip(labels, columns, self.empty_columns):
            if column.dtype != first.dtype or column.dim() != first.dim():
                usual = describe([first]).replace("[0", "[n")
                raise ValueError(f"{label} is {describe([column])}, but that of {self._first_name} is {usual}")
        return columns


def _row_shapes(columns: Sequence[torch.Tensor]) -> Shapes:
    return tuple(tuple(column.shape[1:]) for column in columns)


class Batches:
    """All shapes that batches of some data have. A size that is not the same in all of them becomes a symbol."""

    def __init__(self, layout: Layout, data: Sequence[Examples], batch_size: int) -> None:
        self.layout = layout
        self._sources: dict[Shapes, list[Examples]] = {}
        for examples in data:
            for rows in {min(examples.rows, batch_size), examples.rows % batch_size} - {0}:
                self._add(examples, rows)
        # Axes that are equal in every batch share a name, as those of tokens and of their mask do.
        self._names: dict[tuple[int, int], str] = {}
        by_sizes: dict[tuple[int, ...], str] = {}
        for column, empty in enumerate(layout.empty_columns):
            self._names[column, 0] = "rows"
            for axis in range(1, empty.dim()):
                sizes = tuple(shapes[column][axis] for shapes in self._sources)
                if len(set(sizes)) > 1:
                    self._names[column, axis] = by_sizes.setdefault(sizes, f"size_{column}_{axis}")

    def _add(self, examples: Examples, rows: int) -> None:
        sources = self._sources.setdefault(tuple((rows, *shape) for shape in examples.row_shapes), [])
        if len(sources) < _MAX_CANDIDATES:
            sources.append(examples)

    def shapes(self) -> list[Shapes]:
        """The largest first."""
        return sorted(self._sources, reverse=True)

    def example(self, shapes: Shapes) -> tuple[list[torch.Tensor], str]:
        """A batch of real data, and whose it is."""
        for examples in self._sources[shapes]:
            columns = examples.read(0, shapes[0][0])
            if all(column.isfinite().all() for column in columns):
                break
        return columns, examples.name

    def sizes(self, shapes: Shapes) -> dict[str, int]:
        return {name: shapes[column][axis] for (column, axis), name in self._names.items()}

    def fits(self, shapes: Shapes) -> bool:
        """Whether a batch of other data differs from these only in the sizes that have names."""
        sizes = self.sizes(shapes)
        wanted = [
            [sizes[size.name] if isinstance(size, Varying) else size for size in each.shape] for each in self.axes()
        ]
        return wanted == list(map(list, shapes))

    def axes(self, shapes: Shapes | None = None) -> list[Input]:
        """The columns, with a name for each size that varies, and its example from these shapes."""
        columns = []
        for column, (empty, shape) in enumerate(zip(self.layout.empty_columns, shapes or self.shapes()[0])):
            names = [self._names.get((column, axis)) for axis in range(len(shape))]
            columns.append(
                Input(empty.dtype, [Varying(name, size) if name else size for name, size in zip(names, shape)])
            )
        return columns

    def type(self) -> _core.Type:
        types = [
            _core.Type.tensor(
                _lowering.dtype_name(each.dtype), [None if isinstance(size, Varying) else size for size in each.shape]
            )
            for each in self.axes()
        ]
        return _core.Type.tuple(types, self.layout.names())


@contextlib.contextmanager
def seeded(*words: int) -> Iterator[None]:
    """PyTorch's draws inside follow from these numbers, and its generator is then as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0]))
        yield
