"""Datasets and iterators. It also writes the files in data/ that its cases read."""

import contextlib
import gzip
import sqlite3
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import EACH_SIZE, INTEGERS, i32, i64
from recorder import EXACT, Cases

Dataset = tf.data.Dataset
Pipeline = Callable[[Dataset], Dataset]
raw = tf.raw_ops
experimental = tf.data.experimental

LARGEST = 2**63 - 1
SCALARS = {"output_types": [tf.int64], "output_shapes": [[]]}


def collect(dataset: Dataset) -> list[tf.Tensor]:
    """For each component, all its numbers in a row, and all its shapes with -1 after each."""

    def append(seen: Any, element: Any) -> Any:
        parts = [part for x in tf.nest.flatten(element) for part in (x, tf.concat([tf.shape(x), [-1]], 0))]
        return tuple(tf.concat([old, tf.reshape(new, [-1])], 0) for old, new in zip(seen, parts, strict=True))

    dtypes = [dtype for spec in tf.nest.flatten(dataset.element_spec) for dtype in (spec.dtype, tf.int32)]
    empty = tuple(tf.compat.v1.placeholder_with_default(tf.zeros([0], dtype), [None]) for dtype in dtypes)
    return list(dataset.reduce(empty, append))


def wrap(variant: tf.Tensor, spec: Any = None) -> Dataset:
    return experimental.from_variant(variant, spec or tf.TensorSpec([], tf.int64))


def serialize(dataset: Dataset) -> tf.Tensor:
    return raw.DatasetToGraphV2(input_dataset=handle(dataset), external_state_policy=1)


def handle(dataset: Dataset) -> tf.Tensor:
    return experimental.to_variant(dataset)


def load(graph: tf.Tensor, spec: Any) -> Dataset:
    return wrap(raw.DatasetFromGraph(graph_def=graph), spec)


def unknown(d: Dataset) -> Dataset:
    return d.filter(lambda x: x >= 0)


def full_batches(_: tf.Tensor, window: Dataset) -> Dataset:
    return window.batch(100)


def nested_ragged(n: tf.Tensor) -> tf.RaggedTensor:
    inner = tf.ragged.range(tf.range(n))
    pairs = inner.with_values(tf.stack([inner.values, -inner.values], 1))
    return tf.RaggedTensor.from_row_lengths(pairs, [n // 2, 0, n - n // 2])


def ragged_parts(ragged: tf.RaggedTensor) -> Any:
    return ragged.nested_row_splits, ragged.flat_values


def sparse_matrix(n: tf.Tensor) -> tf.SparseTensor:
    return tf.sparse.from_dense(tf.reshape(tf.range(3 * n) % 4, [3, n]))


def sparse_parts(sparse: tf.SparseTensor) -> Any:
    return sparse.indices, sparse.values, sparse.dense_shape


def options() -> tf.data.Options:
    result = tf.data.Options()
    result.deterministic = True
    return result


def with_table(d: Dataset) -> Dataset:
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(i64([1, 3]), ["one", "three"]), "?")
    return d.map(table.lookup)


def passing_through(op: Callable[..., tf.Tensor], **inputs: Any) -> Pipeline:
    return lambda d: wrap(op(input_dataset=handle(d), **inputs, **SCALARS))


def old_parallel_map(d: Dataset) -> Dataset:
    function = tf.function(lambda x: x + 1).get_concrete_function(d.element_spec)
    return passing_through(raw.ParallelMapDataset, other_arguments=[], num_parallel_calls=2, f=function)(d)


def shuffled_by_generator(d: Dataset) -> Dataset:
    generator = raw.DummySeedGenerator()
    return passing_through(raw.ShuffleDatasetV3, buffer_size=5, seed=-3, seed2=2**40, seed_generator=generator)(d)


# Each runs on the numbers from 0 to 9.
PIPELINES: dict[str, Pipeline] = {
    "unchanged": lambda d: d,
    "map": lambda d: d.map(lambda x: {"z": x * x, "a": (tf.cast(x, tf.float32), tf.fill([2], x))}),
    "map to fewer": lambda d: d.map(lambda x: (x, 2 * x, 3 * x)).map(lambda a, b, c: a + b * c),
    "map that calls": lambda d: d.map(tf.function(lambda x: tf.cond(x > 4, lambda: x, lambda: -x))),
    "parallel map": lambda d: d.map(lambda x: x + 1, num_parallel_calls=tf.data.AUTOTUNE),
    "old parallel map": old_parallel_map,
    "filter": lambda d: d.filter(lambda x: x % 3 > 0),
    "take_while": lambda d: d.take_while(lambda x: x % 4 < 3),
    "scan": lambda d: d.scan((i64(0), i64(1)), lambda s, x: ((s[0] + x, s[1] * 2), s[0] + s[1])),
    "batch": lambda d: d.batch(4),
    "full batches": lambda d: d.batch(4, drop_remainder=True),
    "one large batch": lambda d: d.batch(1000).batch(2),
    "parallel batch": lambda d: d.batch(3, num_parallel_calls=2),
    "map and batch": lambda d: d.apply(experimental.map_and_batch(lambda x: -x, 4, drop_remainder=True)),
    "padded": lambda d: d.map(tf.range).padded_batch(3, padding_values=i64(-1)),
    "padded blocks": lambda d: d.map(lambda x: (x, tf.fill([x % 3, 2, x % 2 + 1], "a"))).padded_batch(
        4, ([], [None, 3, None]), (i64(0), "-"), drop_remainder=True
    ),
    "unbatch": lambda d: d.map(lambda x: (tf.range(x % 3), tf.ones([x % 3, 2]))).unbatch(),
    "unbatch full batches": lambda d: d.batch(3, drop_remainder=True).unbatch(),
    "rebatch": lambda d: d.batch(4).rebatch([3, 2]),
    "take": lambda d: d.take(3),
    "take more": lambda d: d.take(30).take(-1),
    "take none": lambda d: d.take(0),
    "take of unknown": lambda d: unknown(d).take(3),
    "skip": lambda d: d.skip(3).batch(4),
    "skip more": lambda d: d.skip(30),
    "skip all": lambda d: d.skip(-1),
    "shard": lambda d: d.shard(3, 0).concatenate(d.shard(3, 2)).concatenate(d.shard(20, 15)),
    "unique": lambda d: d.map(lambda x: x * x % 7).unique(),
    "repeat": lambda d: d.take(3).repeat(3).batch(2),
    "repeat once": lambda d: d.repeat(1).batch(4),
    "repeat never": lambda d: d.repeat(0),
    "repeat for ever": lambda d: d.repeat().skip(8).take(13),
    "repeat nothing": lambda d: d.take(0).repeat(),
    "repeat unknown nothing": lambda d: d.filter(lambda x: x < 0).repeat(),
    "concatenate": lambda d: d.skip(7).concatenate(unknown(d)),
    "zip": lambda d: Dataset.zip((d, d.skip(3), d.repeat())),
    "zip with unknown": lambda d: Dataset.zip((d, unknown(d))),
    "enumerate": lambda d: d.enumerate(5),
    "flat_map": lambda d: d.take(5).flat_map(Dataset.range),
    "flat_map of a captured dataset": lambda d: d.take(3).flat_map(lambda n: d.take(n)),
    "interleave": lambda d: d.interleave(lambda n: Dataset.from_tensors(n).repeat(n % 4), 3, 2),
    "long cycle": lambda d: d.interleave(Dataset.range, 40, 1),
    "parallel interleave": lambda d: d.interleave(lambda n: Dataset.range(n % 5), 4, 3, num_parallel_calls=2),
    "legacy interleave": lambda d: d.apply(experimental.parallel_interleave(lambda n: Dataset.range(n % 5), 3, 2)),
    "ragged_batch": lambda d: d.map(tf.range).ragged_batch(3).map(lambda rows: rows.to_tensor()),
    "ragged batches": lambda d: d.map(nested_ragged).batch(2).batch(5).unbatch().map(ragged_parts),
    "ragged rows": lambda d: d.map(nested_ragged).unbatch().batch(4).unbatch().map(ragged_parts),
    "ragged slices": lambda d: d.flat_map(lambda n: Dataset.from_tensor_slices(tf.ragged.range(tf.range(n)))),
    "sparse batches": lambda d: d.map(sparse_matrix).take(8).batch(2).batch(2).map(sparse_parts),
    "sparse rows": lambda d: d.map(sparse_matrix).unbatch().batch(4).unbatch().map(sparse_parts),
    "window": lambda d: d.window(3).flat_map(lambda w: w.batch(9)),
    "sliding window": lambda d: d.window(3, 1, 2).flat_map(lambda w: w.batch(9)),
    "spaced windows": lambda d: d.window(2, 4, 2, drop_remainder=True).flat_map(lambda w: w.batch(9)),
    "windows of pairs": lambda d: d.map(lambda x: (x, -x)).window(4, 3).flat_map(lambda a, b: Dataset.zip((b, a))),
    "reduced windows": lambda d: d.window(4).map(lambda w: w.reduce(i64(0), tf.add) + w.cardinality()),
    "group_by_window": lambda d: d.group_by_window(lambda x: -x % 3, full_batches, window_size=2),
    "groups of varied size": lambda d: d.group_by_window(lambda x: x % 3, full_batches, None, lambda k: k + 1),
    "buckets": lambda d: d.map(tf.range).bucket_by_sequence_length(lambda x: tf.shape(x)[0], [3, 7], [2, 3, 2]),
    "choose": lambda d: Dataset.choose_from_datasets([d, d.take(2)], Dataset.range(2).repeat()),
    "choose all": lambda d: Dataset.choose_from_datasets([d, d.take(2)], Dataset.range(2).repeat(), False),
    "ignore_errors": lambda d: d.map(lambda x: 12 // (x % 3)).ignore_errors(),
    "zip past errors": lambda d: Dataset.zip((d.map(lambda x: 12 // (x % 3)), d)).ignore_errors(),
    "assert_cardinality": lambda d: unknown(d).apply(experimental.assert_cardinality(10)),
    "cache": lambda d: d.map(lambda x: -x).cache().repeat(2),
    "old cache": passing_through(raw.CacheDataset, filename=""),
    "prefetch and options": lambda d: d.prefetch(2).with_options(options()).batch(3),
    "rewrite": passing_through(raw.RewriteDataset, rewrite_name="noop_elimination"),
    "model": passing_through(raw.ModelDataset),
    "finalize": passing_through(raw.FinalizeDataset),
    "intra-op limit": passing_through(raw.MaxIntraOpParallelismDataset, max_intra_op_parallelism=1),
    "thread pool": passing_through(raw.PrivateThreadPoolDataset, num_threads=1),
}

# These run twice, since each pass has an order of its own.
SHUFFLES: dict[str, Pipeline] = {
    "shuffle": lambda d: d.shuffle(4, seed=7),
    "shuffle one": lambda d: d.shuffle(1, seed=7),
    "shuffle all": lambda d: d.shuffle(unknown(d).cardinality(), seed=7),
    "shuffle each epoch": lambda d: d.shuffle(100, seed=1).repeat(2),
    "shuffle once": lambda d: d.shuffle(100, seed=1, reshuffle_each_iteration=False).repeat(2),
    "shuffle, batch, repeat": lambda d: d.shuffle(5, seed=2).batch(4).repeat(2),
    "shuffle, batch for ever": lambda d: d.shuffle(5, seed=2).batch(4).repeat().take(7),
    "repeat, shuffle": lambda d: d.repeat(2).shuffle(6, seed=3),
    "shuffle twice": lambda d: d.shuffle(3, seed=3).shuffle(4, seed=4),
    "shuffle, cache": lambda d: d.shuffle(10, seed=5).cache().repeat(2),
    "shuffle_and_repeat": lambda d: d.apply(experimental.shuffle_and_repeat(4, 3, seed=6)),
    "shuffle with large seeds": shuffled_by_generator,
    "old shuffle": passing_through(raw.ShuffleDataset, buffer_size=6, seed=1, seed2=2),
    "random": lambda _: Dataset.random(seed=4).take(6),
    "old random": lambda _: wrap(raw.RandomDataset(seed=1, seed2=2, **SCALARS)).take(6),
    "random each pass": lambda _: Dataset.random(seed=4, rerandomize_each_iteration=True).take(3).repeat(2),
    "sample": lambda d: Dataset.sample_from_datasets([d, d.map(lambda x: -x)], [0.3, 0.7], seed=8),
}

# Endless, or with elements that are datasets, so only counted.
COUNTED: dict[str, Pipeline] = {
    "endless": lambda d: d.repeat(),
    "endless batches": lambda d: d.repeat().batch(3).skip(2).shard(2, 1).shuffle(2, seed=1).unbatch(),
    "endless concatenation": lambda d: unknown(d).concatenate(d.repeat()),
    "endless zip": lambda d: Dataset.zip((d.repeat(), d.repeat())),
    "endless groups": lambda d: d.repeat().group_by_window(lambda x: x, full_batches, window_size=2),
    "endless choice": lambda d: Dataset.choose_from_datasets([d, d.repeat()], Dataset.range(2).repeat()),
    "counter": lambda _: Dataset.counter(),
    "largest range": lambda _: Dataset.range(5, LARGEST),
    "windows": lambda d: d.window(3, 4),
    "full windows": lambda d: d.window(3, 2, 2, drop_remainder=True),
    "no full window": lambda d: d.window(11, drop_remainder=True),
}

FAILING: dict[str, Pipeline] = {
    "batch of none": lambda d: d.batch(0),
    "uneven batch": lambda d: d.map(tf.range).batch(2),
    "longer than the padding": lambda d: d.map(tf.range).padded_batch(2, [4]),
    "uneven unbatch": lambda d: d.map(lambda x: (tf.range(x), tf.range(x + 1))).unbatch(),
    "no shard": lambda d: d.shard(3, 3),
    "no buffer": lambda d: d.shuffle(0),
    "no step": lambda _: Dataset.range(0, 5, 0),
    "no window": lambda d: d.window(0).flat_map(lambda w: w),
    "no cycle": lambda d: d.interleave(Dataset.range, 0),
    "no group": lambda d: d.group_by_window(lambda x: x, full_batches, window_size=0),
    "no choice": lambda d: Dataset.choose_from_datasets([d, d], d),
    "too few": lambda d: d.apply(experimental.assert_cardinality(11)),
    "too many": lambda d: d.apply(experimental.assert_cardinality(9)),
    "failing map": lambda d: d.map(lambda x: 1 // (x - 5)),
    "map without calls": lambda d: d.map(lambda x: x, num_parallel_calls=0),
    "interleave without calls": lambda d: d.interleave(Dataset.range, 2, num_parallel_calls=0),
    "negative prefetch": lambda d: d.prefetch(-2),
    "not a graph": lambda _: load(tf.constant("\xff"), None),
}


def add_pipelines(c: Cases) -> None:
    numbers = np.arange(10)

    def case(title: str, pipeline: Pipeline, read: Callable[[Dataset], Any]) -> None:
        # Slices take shortcuts that a range cannot.
        sources = (Dataset.from_tensor_slices, lambda x: Dataset.range(x[-1] + 1))
        build = tf.function(lambda x: [read(pipeline(source(x))) for source in sources], autograph=False)
        c.graph(title, build, numbers)

    def in_place_and_reloaded(d: Dataset) -> Any:
        return d.cardinality(), collect(d), collect(load(serialize(d), d.element_spec))

    for title, pipeline in PIPELINES.items():
        case(title, pipeline, in_place_and_reloaded)
    for title, pipeline in SHUFFLES.items():
        case(title, pipeline, lambda d: (d.cardinality(), collect(d), collect(d)))
    for title, pipeline in COUNTED.items():
        case(title, pipeline, Dataset.cardinality)
    for title, pipeline in FAILING.items():
        c.graph_fails(
            title, lambda x, p=pipeline: collect(p(Dataset.from_tensor_slices(x))), numbers, known_shapes=True
        )


def add_serialized(c: Cases) -> None:
    """Graphs as a Python client writes them, with its handles to seeds, caches, tables and variables."""
    scale = tf.Variable(i64(3))
    eager = {
        "shuffle and cache": Dataset.range(10).shuffle(4, seed=1).cache().batch(3).repeat(2),
        "unbatch": Dataset.range(10).batch(3, drop_remainder=True).unbatch(),
        "table": with_table(Dataset.range(4)),
        "variable": Dataset.range(4).map(lambda x: x * scale),
    }
    for title, dataset in eager.items():

        def read(graph: tf.Tensor, spec: Any = dataset.element_spec) -> Any:
            loaded = load(graph, spec)
            again = load(serialize(load(graph, spec)), spec)
            return loaded.cardinality(), collect(loaded), collect(again)

        c.graph(f"serialized {title}", read, serialize(dataset).numpy())


def add_sources(c: Cases) -> None:
    for dtype in EACH_SIZE:
        rows = c.random([5, 3], dtype)
        c.graph("slices", lambda x: collect(Dataset.from_tensor_slices((x, x[:, 0])).shard(2, 0).batch(2)), rows)
        c.graph("tensors", lambda x: collect(Dataset.from_tensors((x, 7))), rows)
    c.graph("no slices", lambda x: collect(Dataset.from_tensor_slices(x).batch(2)), c.random([0, 2]))
    c.graph("empty slices", lambda x: collect(Dataset.from_tensor_slices(x).shuffle(2).batch(2)), c.random([3, 0]))
    c.graph("list", lambda x: collect(experimental.from_list([(x, "a"), (x + 1, "b")])), i32([1, 2]))
    c.graph_fails("slices of a scalar", lambda x: collect(Dataset.from_tensor_slices(x)), 1)
    c.graph_fails("uneven slices", lambda x, y: collect(Dataset.from_tensor_slices((x, y))), [1], [1, 2])

    def counted_range(bounds: tf.Tensor, dtype: tf.DType = tf.int64) -> Any:
        numbers = Dataset.range(bounds[0], bounds[1], bounds[2], output_type=dtype)
        return numbers.cardinality(), collect(numbers)

    for bounds in ([2, 11, 3], [2, 12, 3], [5, -5, -4], [3, 3, 1], [3, 9, -1], [LARGEST - 3, LARGEST - 1, 1]):
        c.graph("range", counted_range, i64(bounds))
    for dtype in (tf.int32, tf.uint8, tf.float16, tf.float32):
        c.graph("range of another dtype", lambda b, t=dtype: counted_range(b, t), i64([1, 9, 3]))


def add_readers(c: Cases) -> None:
    def case(title: str, body: Callable[[tf.Tensor], Any], *, works: int, fails: tuple[int, ...] = ()) -> None:
        c.graph(title, tf.function(body), i64(works))
        for size in fails:
            c.graph_fails(title, tf.function(body), i64(size), known_shapes=True)

    def first_two(n: tf.Tensor) -> Any:
        iterator = iter(Dataset.range(n).map(lambda x: (x, x + 5)))
        return next(iterator), iterator.get_next_as_optional().get_value(), iterator.get_next_as_optional().has_value()

    def restarted(n: tf.Tensor) -> Any:
        iterator = raw.IteratorV2(shared_name="numbers", container="", **SCALARS)
        seen = []
        for _ in range(2):
            raw.MakeIterator(dataset=handle(Dataset.range(n)), iterator=iterator)
            seen += raw.IteratorGetNextSync(iterator=iterator, **SCALARS)
            seen += raw.IteratorGetNext(iterator=iterator, **SCALARS)
        return seen

    def deleted(n: tf.Tensor) -> Any:
        iterator, deleter = raw.AnonymousIteratorV2(**SCALARS)
        generator, _ = raw.AnonymousSeedGenerator(seed=1, seed2=2, reshuffle=True)
        shuffle = passing_through(raw.ShuffleDatasetV3, buffer_size=9, seed=1, seed2=2, seed_generator=generator)
        raw.MakeIterator(dataset=handle(shuffle(Dataset.range(n))), iterator=iterator)
        first = raw.IteratorGetNext(iterator=iterator, **SCALARS)
        raw.DeleteIterator(handle=iterator, deleter=deleter)
        return first

    case("single element", lambda n: Dataset.range(n).get_single_element(), works=1, fails=(0, 2))
    case("iterator", first_two, works=2, fails=(0, 1))
    case("named iterator", restarted, works=2, fails=(1,))
    case("deleted iterator", deleted, works=9)
    case("reduce that captures", lambda n: Dataset.range(4).reduce((n, n), lambda s, x: (s[1] + n, s[0] * x)), works=3)
    c.graph_fails("unset iterator", lambda: raw.IteratorGetNext(iterator=raw.AnonymousIteratorV3(**SCALARS), **SCALARS))


def write_files() -> None:
    with tf.io.TFRecordWriter("records") as writer:
        for record in (b"one", b"", bytes(range(256))):
            writer.write(record)
    records = Path("records").read_bytes()
    lines = b"first\r\n\nmid\rdle\n\xff last"
    files = {
        "lines": lines,
        "lines.gz": gzip.compress(lines, mtime=0) + gzip.compress(b" and more\n", mtime=0),
        "long_lines.z": zlib.compress(b"a" * 70000 + b"\n" + b"bc" * 20000),
        "empty": b"",
        "records.gz": gzip.compress(records, mtime=0),
        "records.z": zlib.compress(records),
        "records.short": records[:-9],
        "records.corrupt": records[:13] + b"!" + records[14:],
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    Path("rows.sqlite").unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect("rows.sqlite")) as db, db:
        db.execute("PRAGMA page_size = 512")
        db.execute("CREATE TABLE rows (name TEXT, data BLOB, number INTEGER, share REAL)")
        rows = [("a", b"x\0y", -300, 0.5), ("", None, 2**40 + 1, None), ("c", b"", 0, -1e300)]
        db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", rows)


def add_files(c: Cases) -> None:
    write_files()

    def lines(names: tf.Tensor, compression: tf.Tensor) -> Any:
        return collect(tf.data.TextLineDataset(names, compression))

    def records(names: tf.Tensor, compression: tf.Tensor) -> Any:
        return collect(tf.data.TFRecordDataset(names, compression))

    def sql(dtypes: tuple[tf.DType, ...]) -> Callable[..., Any]:
        return lambda path, query: collect(experimental.SqlDataset("sqlite", path, query, dtypes))

    c.graph("lines", lines, ["lines", "empty", "lines"], "")
    c.graph("lines", lines, "lines.gz", "GZIP")
    c.graph("lines", lines, "long_lines.z", "ZLIB")
    for name, compression in (("missing", ""), ("lines", "GZIP"), ("lines", "RAR")):
        c.graph_fails("lines", lines, name, compression)
    for names, compression in ((["records", "empty", "records"], ""), ("records.gz", "GZIP"), ("records.z", "ZLIB")):
        c.graph("records", records, names, compression)
    c.graph("records", records, "records", "NONE")
    c.graph_fails("records", records, "records.gz", "NONE")
    for name in ("missing", "lines", "records.short", "records.corrupt"):
        c.graph_fails("records", records, name, "")
    damaged = ["records.corrupt", "records.short", "records"]
    c.graph("records past errors", lambda x: collect(tf.data.TFRecordDataset(x).ignore_errors()), damaged)

    c.graph("sql", sql((tf.string, tf.string, tf.int64, tf.float64)), "rows.sqlite", "SELECT * FROM rows")
    c.graph("sql", sql((tf.string, tf.bool)), "rows.sqlite", "SELECT number, count(data) FROM rows GROUP BY name;")
    c.graph("sql", sql((tf.string,)), "rows.sqlite", "SELECT name FROM rows WHERE number = 5")
    for dtype in (d for d in INTEGERS if d not in (tf.uint32, tf.uint64)):
        c.graph("sql", lambda *a, t=dtype: sql((t,))(*a), "rows.sqlite", "SELECT number FROM rows")
    for path, query in (
        ("rows.sqlite", "SELECT name || value FROM rows, json_each('[1, 2]')"),
        ("rows.sqlite", "SELECT name FROM pragma_table_info('rows')"),
        ("file:rows%2Esqlite?mode=ro#part", "SELECT name FROM rows"),
        (":memory:", "SELECT fullkey FROM json_tree('[[1]]')"),
    ):
        c.graph("sql", sql((tf.string,)), path, query)
    for path, query in (
        ("rows.sqlite", "SELECT * FROM rows"),
        ("rows.sqlite", "SELECT x"),
        ("lines", "SELECT a FROM b"),
    ):
        c.graph_fails("sql", sql((tf.string,)), path, query)


def add_cases(c: Cases) -> None:
    c.check = EXACT
    add_pipelines(c)
    add_serialized(c)
    add_sources(c)
    add_readers(c)
    add_files(c)
