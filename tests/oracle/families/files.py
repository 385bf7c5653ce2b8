"""CSV files, fixed-length records, vocabularies and whole files. It also writes those that its cases read."""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from recorder import EXACT, Cases

from families.datasets import collect

TABLE = b'id,share,name\r\n1,0.5,"a,""b""\nc"\r\n,NA,plain\r3,-1e3,\n"4",,""'
FILES = {
    "table.csv": TABLE,
    "table.csv.gz": gzip.compress(TABLE, mtime=0),
    "faults.csv": b'1,a\n2\n\nx,b\n3,c"d\n4,"e"f"\n5,g,h\n6,i\n7,"open',
    "semicolons.csv": b'1;"a\n2;b"\n',
    "words.txt": b"the\t7\r\nof it\t-2\nand\t30",
    "fixed": b"HHaaabbbcccF",
    "fixed.gz": gzip.compress(b"HHaaabbbcccF", mtime=0),
}


def add_csv(c: Cases) -> None:
    def table(defaults: list[Any], lenient: bool = False, **options: Any) -> Callable[..., Any]:
        def read(names: tf.Tensor) -> Any:
            rows = tf.data.experimental.CsvDataset(names, defaults, **options)
            return collect(rows.ignore_errors() if lenient else rows)

        return read

    every = [[9], [2.5], ["none"]]
    c.graph("csv", table(every, header=True, na_value="NA"), ["table.csv", "table.csv"])
    c.graph("compressed csv", table(every, header=True, na_value="NA", compression_type="GZIP"), "table.csv.gz")
    c.graph("some columns", table(["?"] * 2, select_cols=[0, 2]), ["empty", "table.csv"])
    c.graph("other columns", table(["?"] * 2, exclude_cols=[0]), "table.csv")
    c.graph("no quoting", table([tf.int32, tf.string], field_delim=";", use_quote_delim=False), "semicolons.csv")
    c.graph("past faults", table([tf.int64, tf.string], lenient=True), ["faults.csv", "faults.csv"])
    for name in ("missing", "faults.csv", "table.csv"):
        c.graph_fails("csv", table([tf.int32, tf.string]), name)
    c.graph_fails("no header", table(every, header=True), "empty")
    c.graph_fails("required", table([tf.int32], header=True, select_cols=[0]), "table.csv")
    c.graph_fails("long delimiter", table(every, field_delim=",,"), "table.csv")


def add_fixed_lengths(c: Cases) -> None:
    def records(names: tf.Tensor, compression: tf.Tensor, sizes: tf.Tensor) -> Any:
        length, header, footer = tf.unstack(tf.cast(sizes, tf.int64), 3)
        return collect(tf.data.FixedLengthRecordDataset(names, length, header, footer, compression_type=compression))

    for sizes in ([3, 2, 1], [4, 0, 0], [1, 5, 7], [2, 0, 8]):
        c.graph("fixed lengths", records, ["fixed", "fixed"], "", sizes)
        c.graph("fixed lengths", records, "fixed.gz", "GZIP", sizes)
    for sizes in ([5, 0, 0], [0, 0, 0], [1, -1, 0], [1, 0, -1]):
        c.graph_fails("fixed lengths", records, "fixed", "", sizes)


def add_vocabularies(c: Cases) -> None:
    def vocabulary(key: tf.DType, value: tf.DType, **attrs: Any) -> Any:
        def export(name: tf.Tensor) -> Any:
            table = tf.raw_ops.AnonymousHashTable(key_dtype=key, value_dtype=value)
            tf.raw_ops.InitializeTableFromTextFileV2(table_handle=table, filename=name, **attrs)
            keys = ["and", "of it", "the\t7", "the"] if key == tf.string else tf.range(4, dtype=key)
            missing = tf.zeros([], value)
            return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=keys, default_value=missing)

        return tf.function(export, autograph=False)

    c.graph("lines", vocabulary(tf.string, tf.int64, key_index=-2, value_index=-1, offset=5), "words.txt")
    c.graph("by number", vocabulary(tf.int64, tf.string, key_index=-1, value_index=0, delimiter=" "), "words.txt")
    c.graph("columns", vocabulary(tf.string, tf.float32, key_index=0, value_index=1, vocab_size=2), "words.txt")
    for attrs in ({"value_index": 2}, {"value_index": 0}, {"value_index": 1, "vocab_size": 4}):
        c.graph_fails("vocabulary", vocabulary(tf.string, tf.int64, key_index=0, **attrs), "words.txt")
    for name in ("missing", "lines"):
        c.graph_fails("vocabulary", vocabulary(tf.string, tf.int64, key_index=-2, value_index=-1), name)


def add_cases(c: Cases) -> None:
    for name, content in FILES.items():
        Path(name).write_bytes(content)
    c.check = EXACT
    for add in (add_csv, add_fixed_lengths, add_vocabularies):
        add(c)
    for name in ("fixed.gz", "empty"):
        c.op("ReadFile", name)
    c.op_fails("ReadFile", "missing")
    c.op_fails("ReadFile", ["empty"])
    for patterns in ("table.*", ["./fixe?", "[ef]*.csv"], "none*", "none/*"):
        c.op("MatchingFiles", patterns)
