"""Checkpoints and the files of dataset caches. It also writes those that its cases read."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import f32, strings, supported
from recorder import EXACT, Cases

from families.datasets import collect

Dataset = tf.data.Dataset
FOLDER = Path("bundles")


def save(name: str, tensors: dict[str, Any], slices: str = "") -> str:
    prefix = str(FOLDER / name)
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[slices] * len(tensors),
        tensors=[tf.constant(value) for value in tensors.values()],
    )
    return prefix


def merge(name: str, prefixes: list[str]) -> str:
    prefix = str(FOLDER / name)
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=prefixes, destination_prefix=prefix, delete_old_dirs=False)
    return prefix


def add_dtypes(c: Cases) -> None:
    dtypes = supported("Identity")
    tensors = {dtype.name: c.random([2, 3], dtype) for dtype in dtypes}
    odd = {"scalar": f32(1.5), "none": np.zeros([0, 2], np.float32), "long": strings([b"x" * 300, b"\0"])}
    prefix = save("dtypes", tensors | odd | {"no words": strings([])})
    for dtype in dtypes:
        c.op("RestoreV2", prefix, [dtype.name], [""], dtypes=[dtype])
    c.op("RestoreV2", prefix, list(odd), [""] * 3, dtypes=[tf.float32, tf.float32, tf.string])
    c.op("RestoreV2", prefix, ["no words"], [""], dtypes=[tf.string])
    for name, part in (("float32", "2 3 1,1:-"), ("float32", "2 3 -:1,2"), ("string", "2 3 -:-")):
        c.op("RestoreV2", prefix, [name], [part], dtypes=[tf.as_dtype(name)])
    for name, part in (("absent", ""), ("int32", ""), ("float32", "3 2 -:-"), ("float32", "2 3 1,2:-")):
        c.op_fails("RestoreV2", prefix, [name], [part], dtypes=[tf.float32])
    c.op_fails("RestoreV2", prefix, ["float32"], ["2 3 rows"], dtypes=[tf.float32])
    c.op_fails("RestoreV2", "missing", ["float32"], [""], dtypes=[tf.float32])


def add_slices(c: Cases) -> None:
    # The bounds from 64 and from 8192 up take two and three bytes in the names of the slices.
    table = c.random([8200, 1], tf.int8)
    bounds = [(0, 64), (64, 8128), (8192, 8)]
    shards = [save(f"part{a}", {"table": table[a : a + n]}, f"8200 1 {a},{n}:-") for a, n in bounds]
    grid = c.random([4, 6])
    for row, column in ((0, 0), (0, 3), (2, 0), (2, 3)):
        part = grid[row : row + 2, column : column + 3]
        parts = {"grid": part} if (row, column) == (2, 3) else {"grid": part, "gap": part}
        shards.append(save(f"part{row}-{column}", parts, f"4 6 {row},2:{column},3"))
    prefix = merge("slices", shards)
    for part in ("8200 1 60,10:-", "8200 1 8190,10:0,1"):
        c.op("RestoreV2", prefix, ["table"], [part], dtypes=[tf.int8])
    c.op("RestoreV2", prefix, ["grid"] * 3, ["", "4 6 1,2:2,3", "4 6 2,2:3,3"], dtypes=[tf.float32] * 3)
    c.op("RestoreV2", prefix, ["gap"], ["4 6 0,2:-"], dtypes=[tf.float32])
    c.op_fails("RestoreV2", prefix, ["gap"], [""], dtypes=[tf.float32])


def add_caches(c: Cases) -> None:
    def cached(name: str, make: Callable[[Dataset], Dataset], after: Callable[[Dataset], Dataset]) -> None:
        """The cache is filled from one source and read with another, which shows where the elements come from."""
        prefix = str(FOLDER / name)
        list(make(Dataset.range(12)).cache(prefix))
        c.graph(name, lambda n: collect(after(make(Dataset.range(50, n)).cache(prefix))), np.int64(62))

    def same(dataset: Dataset) -> Dataset:
        return dataset

    def ragged(dataset: Dataset) -> Dataset:
        return dataset.map(lambda x: tf.ragged.range([x % 3, x % 4]))

    def sparse(dataset: Dataset) -> Dataset:
        return dataset.map(lambda x: tf.sparse.from_dense([0, x]))

    cached("numbers", same, lambda d: d.repeat(2))
    cached("pairs", lambda d: d.map(lambda x: (tf.range(x % 3), tf.strings.as_string(x))), same)
    cached("eleven", lambda d: d.take(2).map(lambda x: tuple(x + i for i in range(11))), same)
    cached("nothing", lambda d: d.filter(lambda x: x > 20), same)
    cached("ragged", ragged, lambda d: d.map(lambda x: x.to_tensor()))
    cached("sparse", sparse, lambda d: d.map(tf.sparse.to_dense))
    numbers = str(FOLDER / "numbers")
    c.graph("rows", lambda x: collect(Dataset.from_tensor_slices(x).cache(numbers).batch(5)), np.arange(70, 82))
    c.graph_fails("another dtype", lambda x: collect(Dataset.from_tensor_slices(x).cache(numbers)), f32([1] * 12))


def add_cases(c: Cases) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    c.check = EXACT
    for add in (add_dtypes, add_slices, add_caches):
        add(c)
