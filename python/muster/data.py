"""Reads data sets, and deals their examples out to clients."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from muster import _core
from muster._examples import Source, Subset, plain, source_of

__all__ = ["Parts", "Subset", "partition", "read"]


def partition(
    data: Any, clients: int | None = None, scheme: str = "iid", *, seed: int = 0, label: Any = None, by: Any = None
) -> Any:
    """Deals examples out to clients, as `muster train --partition` does, and gives a list with each client's.

    Args:
        data: A tuple, dict or DataFrame of tensors or arrays with one row an example, or a map-style dataset. The
            parts are of the same kind; those of a dataset are `Subset`s.
        clients: How many clients there are. Each gets at least one example.
        scheme: "iid", "shards", "shards:COUNT", "dirichlet:ALPHA", "labels:COUNT", "sizes:ALPHA" or "column:NAME".
            With the last, each value of that column is a client, the parts lack the column, and the result is a
            dict by those values.
        seed: The same seed gives the same parts.
        label: The position or name of the labels' column, or the labels themselves. By default it is the column
            called label, target, class or y, or else the one with a single value a row.
        by: The client of each example, for data that has no such column. The result is a dict by these values.
    """
    parsed = _core.Partition(scheme)
    seed = _seed(seed)
    source = source_of(data)
    if by is not None:
        if scheme != "iid":
            raise ValueError(f"`by` already gives the clients, so the scheme {scheme!r} does not apply")
        return _group(source, by, clients, _core.Partition("column:by"), seed)
    if parsed.column:
        key = source.find(parsed.column)
        return _group(source.without(key), source.column(key), clients, parsed, seed)
    if clients is None:
        raise TypeError("partition() needs `clients`, the number of clients")
    labels = _labels(source, label) if parsed.reads_labels else np.zeros(source.rows, np.int32)
    return [source.take(rows) for rows in parsed.deal(labels, _count(clients), seed)]


class Parts(tuple[Any, Any]):
    """The pair `(train, test)` that `read` gives.

    Attributes:
        encoding: What made the numbers, as `muster train --save` records it: `classes`, `features`, `offset` and
            `scale`, and for a regression `label_offset` and `label_scale`. It is empty for IDX files.
    """

    encoding: dict[str, NDArray[Any]]


def read(
    path: str | os.PathLike[str] | None = None,
    *,
    seed: int = 0,
    test_share: float | None = None,
    image_size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    regression: bool = False,
    standardize: bool | None = None,
    label_column: str = "",
    client_column: str = "",
    ignore_columns: Sequence[str] = (),
    category_columns: Sequence[str] = (),
    number_columns: Sequence[str] = (),
    missing: Literal["error", "drop", "fill"] = "error",
    not_missing: Sequence[str] = (),
    match_case: bool = False,
    merge_spellings: bool = False,
    encoding: str | None = None,
    header_row: int | None = None,
    last_row: Literal["keep", "drop"] | None = None,
    decimal_mark: Literal["point", "comma"] | None = None,
) -> Parts:
    """Reads what `muster train --data` reads, and gives `(inputs, labels), (test_inputs, test_labels)`.

    The path is a folder of IDX files, a folder of PNG or JPEG images, a CSV file or an .npz file. The default is the
    Fashion-MNIST of Debian's package dataset-fashion-mnist. The other arguments are the flags of `muster train`.

    The arrays are NumPy's, in the form that PyTorch takes. Images are float32[example,channel,height,width] from 0 to
    1, a table's features are float32[example,feature], classes are int64, and labels that are numbers are float32.
    With a `client_column`, the first of the two is a list that has a pair for each client.
    """
    options = _core.TableOptions()
    options.test_share, options.standardize = test_share, standardize
    options.label_column, options.client_column = label_column, client_column
    options.ignore_columns, options.not_missing = _names(ignore_columns), _names(not_missing)
    options.category_columns, options.number_columns = _names(category_columns), _names(number_columns)
    options.match_case, options.merge_spellings = match_case, merge_spellings
    options.encoding, options.header_row = encoding, header_row
    options.set_missing(missing)
    if regression:
        options.set_regression()
    if decimal_mark is not None:
        options.set_decimal_mark(decimal_mark)
    if last_row is not None:
        options.set_last_row(last_row)
    size = (image_size, image_size) if isinstance(image_size, int) else image_size
    train, starts, test, described = _core.read_examples(path, options, size, channels, _seed(seed))
    inputs, labels = _for_pytorch(*train)
    clients = [(inputs[first:end], labels[first:end]) for first, end in zip(starts, starts[1:])]
    parts = Parts((clients if client_column else clients[0], _for_pytorch(*test)))
    parts.encoding = {name: _decoded(values) for name, values in described.items()}
    return parts


def _seed(seed: int) -> int:
    if not 0 <= operator.index(seed) < 2**64:
        raise ValueError(f"the seed must be from 0 to 2**64 - 1, not {seed}")
    return operator.index(seed)


def _decoded(values: NDArray[Any]) -> NDArray[Any]:
    return np.array([text.decode(errors="surrogateescape") for text in values]) if values.dtype == object else values


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _for_pytorch(inputs: NDArray[Any], labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    is_pixels = inputs.dtype == np.uint8
    if inputs.ndim == 3:
        inputs = inputs[:, np.newaxis]
    elif inputs.ndim == 4 and inputs.shape[3] <= 4:  # An .npz file may have its channels first already.
        inputs = inputs.transpose(0, 3, 1, 2)
    inputs = inputs.astype(np.float32, order="C")
    if is_pixels:
        inputs /= 255
    return inputs, labels.astype(np.int64 if labels.dtype.kind == "i" else np.float32)


def _one_a_row(values: Any, rows: int, what: str) -> NDArray[Any]:
    listed = plain(values)
    if isinstance(listed, list):
        for row, value in enumerate(listed):
            if value is None or value != value:
                raise ValueError(f"row {row} of the {what} has no value")
    array = np.asarray(listed)
    if array.ndim == 0 or len(array) != rows:
        raise ValueError(f"the {what} have the shape {array.shape}, but there are {rows} examples")
    return array


def _labels(source: Source, label: Any) -> NDArray[Any]:
    if label is None:
        values = source.usual_labels()
    else:
        values = source.column(source.find(label)) if isinstance(label, (str, int)) else label
    labels = _one_a_row(values, source.rows, "labels")
    return labels if labels.dtype.kind in "biuf" else np.unique(labels, return_inverse=True)[1]


def _group(source: Source, owners: Any, clients: int | None, scheme: _core.Partition, seed: int) -> dict[Any, Any]:
    array = _one_a_row(owners, source.rows, "clients")
    if array.size != source.rows:
        raise ValueError(f"the clients have the shape {array.shape}, and not one value for each example")
    names, codes = np.unique(array.ravel(), return_inverse=True)
    dealt = scheme.deal(codes, len(names) if clients is None else _count(clients), seed)
    return {name: source.take(rows) for name, rows in zip(names.tolist(), dealt)}


def _count(clients: int) -> int:
    if not hasattr(clients, "__index__"):
        raise TypeError(f"`clients` must be a whole number, and not {clients!r}")
    return operator.index(clients)
