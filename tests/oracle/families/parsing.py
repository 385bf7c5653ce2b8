"""Reading numbers, CSV records, Example messages and images from strings."""

import struct
import zlib
from typing import Any

import tensorflow as tf
from dtypes import INDICES, WIDE_FLOATS, f32, f64, i32, i64, strings, supported
from recorder import EXACT, Cases


def add_numbers(c: Cases) -> None:
    for dtype in WIDE_FLOATS:
        texts = ["0", "-0", " 1.5 ", "+2", ".5", "5.", "1e-3", "1e999", "-inf", "NaN", "0x10", "1e-999"]
        c.op("StringToNumber", texts, out_type=dtype)
    for dtype in INDICES:
        c.op("StringToNumber", [["007", " -3 "], [str(dtype.max), str(dtype.min)]], out_type=dtype)
        for text in ("", "1.0", "+1", "1 2", "0x10", str(dtype.max + 1)):
            c.op_fails("StringToNumber", text, out_type=dtype)
    for text in ("", "1x", "--1", "1,5"):
        c.op_fails("StringToNumber", text)


def add_bytes(c: Cases) -> None:
    rows = strings([bytes(range(1, 33)), bytes(range(32, 64))])
    for dtype in supported("DecodeRaw", "out_type"):
        data = strings([b"\0\1\1"]) if dtype == tf.bool else rows
        c.op("DecodeRaw", data, out_type=dtype)
        c.op("DecodeRaw", data, out_type=dtype, little_endian=False)
    for data in (strings(""), strings([]), strings([["", ""]])):
        c.op("DecodeRaw", data, out_type=tf.int32)
    c.op_fails("DecodeRaw", ["abc"], out_type=tf.int16)
    c.op_fails("DecodeRaw", ["ab", "abcd"], out_type=tf.int16)
    ragged = strings(["", "abc", "longer than eight"])
    for dtype in supported("DecodePaddedRaw", "out_type"):
        c.op("DecodePaddedRaw", ragged, 8, out_type=dtype)
    c.op("DecodePaddedRaw", ["abcd", "abcdefghijkl"], 8, out_type=tf.int32, little_endian=False)
    c.op_fails("DecodePaddedRaw", ragged, 3, out_type=tf.int16)
    c.op_fails("DecodePaddedRaw", ragged, 0, out_type=tf.int16)
    binary = strings([b"", b"\xff", b"\xfb\xf0", b"abc"])
    c.op("EncodeBase64", binary)
    c.op("EncodeBase64", binary, pad=True)
    c.op("DecodeBase64", ["", "_w", "_w==", "-_A="])
    c.op_fails("DecodeBase64", ["a/b+"])


def add_csv(c: Cases) -> None:
    defaults = [i32([7]), f32(0.5), strings(["none"]), i64([]), f64([2])]
    c.op("DecodeCSV", [["1,2.5,a,4,5"], [",,,-4,"], ['"1", 2,"a,""b""\n",3,""']], defaults)
    c.op("DecodeCSV", 'NA|a"b', [i32([3]), strings([])], field_delim="|", na_value="NA", use_quote_delim=False)
    c.op("DecodeCSV", ['0,1,x,3,"open', "0,1,x,"], [i32([]), i32([9])], select_cols=[1, 3])
    c.op("DecodeCSV", strings([]), defaults)
    for record in ("", "1", "1,2,3", ",a", "x,a", '1,a"b', '1,"a', '1,"a"b"', "1,a\n"):
        c.op_fails("DecodeCSV", [record], [i32([]), strings([""])])
    c.op_fails("DecodeCSV", ["1"], [i32([1, 2])])
    c.op_fails("DecodeCSV", ["1,2"], [i32([]), i32([])], select_cols=[1, 0])
    c.op_fails("DecodeCSV", ["1"], [i32([])], field_delim="ab")


def example(**features: Any) -> bytes:
    """The first letter of a name gives its kind. None is a feature without one."""
    kinds = {"f": "float_list", "i": "int64_list", "s": "bytes_list"}
    lists = {name: {} if v is None else {kinds[name[0]]: {"value": v}} for name, v in features.items()}
    message = tf.train.Features(feature={name: tf.train.Feature(**fields) for name, fields in lists.items()})
    return bytes(tf.train.Example(features=message).SerializeToString(deterministic=True))


def field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2, len(payload)]) + payload


def add_examples(c: Cases) -> None:
    io = tf.io
    first = example(f=[1.5, 2, 3, 4], i=[-1, 2**40], s=[b"a", b""], i2=[1])
    batch = strings([first, b"", example(f=[5, 6], i=[], s=None), first + example(i=[8, 9, 10])])
    dtypes = {"f": tf.float32, "i": tf.int64, "s": tf.string}
    padded = io.FixedLenSequenceFeature
    schemas = {
        "sparse": {name: io.VarLenFeature(dtype) for name, dtype in dtypes.items()},
        "ragged": {name: io.RaggedFeature(dtype) for name, dtype in dtypes.items()},
        "padded": {"f": padded([2], tf.float32, True, -1.0), "s": padded([], tf.string, True)},
        "mixed": {
            "s": io.FixedLenFeature([2, 1], tf.string, [["x"], ["y"]]),
            "i2": io.FixedLenFeature([], tf.int64, 5),
            "f": io.VarLenFeature(tf.float32),
            "i": io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
        },
    }

    def parser(schema: dict[str, Any]) -> Any:
        return lambda serialized: io.parse_example(serialized, schema)

    for title, schema in schemas.items():
        for serialized in (batch, batch[:0], strings(first), strings(b"")):
            c.graph(title, parser(schema), serialized)
    unpacked = [
        field(1, field(1, b"f") + field(2, field(2, b"\x0d" + f32(1).tobytes() + b"\x0d" + f32(2).tobytes()))),
        field(1, field(1, b"i") + field(2, field(3, b"\x08\x05\x08\x81\x01"))),
    ]
    c.graph("unpacked", parser(schemas["sparse"]), strings([field(1, b"".join(unpacked)) + b"\x10\x01"]))
    refused = {
        "required": {"absent": io.FixedLenFeature([], tf.int64)},
        "another count": {"f": io.FixedLenFeature([3], tf.float32)},
        "another dtype": {"f": io.VarLenFeature(tf.int64)},
        "part of an item": {"f": padded([3], tf.float32, True)},
    }
    for title, schema in refused.items():
        c.graph_fails(title, parser(schema), strings([first]), known_shapes=True)
    for broken in (first[:-1], b"\x0f", b"not an example"):
        c.graph_fails("malformed", parser(schemas["sparse"]), strings([broken]), known_shapes=True)
    keys = {"num_sparse": 1, "sparse_keys": ["s"], "sparse_types": [tf.string], "dense_keys": ["f", "i2"]}
    c.op("ParseSingleExample", first, [f32([]), i64(0)], dense_shapes=[[2, 2], [None]], **keys)
    c.op_fails("ParseSingleExample", b"", [f32([]), i64(0)], dense_shapes=[[2, 2], [None]], **keys)


def add_sequence_examples(c: Cases) -> None:
    def sequence(context: bytes, **lists: list[Any]) -> bytes:
        message = tf.train.SequenceExample.FromString(context)
        for name, steps in lists.items():
            features = [tf.train.Example.FromString(example(**{name: step})).features.feature[name] for step in steps]
            message.feature_lists.feature_list[name].feature.extend(features)
        return bytes(message.SerializeToString(deterministic=True))

    def parser(**lists: Any) -> Any:
        context = {"i": io.FixedLenFeature([], tf.int64, 7), "s": io.VarLenFeature(tf.string)}
        return lambda serialized: io.parse_sequence_example(serialized, context, lists)

    io = tf.io
    first = sequence(example(i=[1], s=[b"x"]), f=[[1, 2], [3, 4]], i=[[5], [], [6, 7]], s=[[b"a"], None])
    batch = strings([first, b"", sequence(b"", f=[[8, 9]], s=[[b"b", b"c"]])])
    pairs = io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True)
    for serialized in (batch, batch[:0], strings(first)):
        c.graph("lists", parser(f=pairs, i=io.VarLenFeature(tf.int64), s=io.RaggedFeature(tf.string)), serialized)
        c.graph("lists", parser(f=io.VarLenFeature(tf.float32), s=io.VarLenFeature(tf.string)), serialized)
    for lists in (
        {"f": io.FixedLenSequenceFeature([2], tf.float32)},
        {"i": io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)},
        {"f": io.VarLenFeature(tf.int64)},
    ):
        c.graph_fails("lists", parser(**lists), batch, known_shapes=True)
    c.graph_fails("malformed lists", parser(f=pairs), strings([first[:-1]]), known_shapes=True)


def png(rows: list[bytes], width: int, depth: int, color: int, **chunks: bytes) -> bytes:
    """A kind of file that TensorFlow does not write."""
    header = struct.pack(">IIBBBBB", width, len(rows), depth, color, 0, 0, 0)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    bodies = [name.encode() + data for name, data in parts.items()]
    framed = (struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) for body in bodies)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def add_png(c: Cases) -> None:
    depths = [tf.uint8, tf.uint16]
    files = [tf.io.encode_png(c.random([2, 3, n], d, 0, d.max)).numpy() for n in (1, 2, 3, 4) for d in depths]
    palette = bytes(range(10, 250, 20))
    files += [png([b"\x1b", b"\xe4"], 4, 2, 3, PLTE=palette), png([b"\xa0"], 3, 1, 0)]
    files += [png([b"\x1b"], 4, 2, 3, PLTE=palette, tRNS=b"\0\x80"), png([b"\5\6"], 2, 8, 0, tRNS=b"\0\5")]
    for file in files:
        for channels in (0, 1, 3, 4):
            for dtype in depths:
                c.op("DecodePng", file, channels=channels, dtype=dtype)
    c.op("DecodeImage", files[4], dtype=tf.float32)
    c.op("DecodeJpeg", files[4])
    for broken in (b"", b"not an image", files[4][:40], png([b"\0"], 2**19, 8, 0)):
        c.op_fails("DecodePng", broken)
    c.op_fails("DecodePng", files[0], channels=2)
    c.op_fails("DecodePng", [files[0]])


def add_jpeg(c: Cases) -> None:
    pixels = c.random([17, 10, 3], tf.uint8, 0, 256)
    color = tf.io.encode_jpeg(pixels).numpy()
    gray = tf.io.encode_jpeg(pixels[..., :1]).numpy()
    for file in (color, gray, tf.io.encode_jpeg(pixels, progressive=True).numpy()):
        for channels in (0, 1, 3):
            c.op("DecodeJpeg", file, channels=channels)
    for ratio in (2, 4, 8):
        c.op("DecodeJpeg", color, ratio=ratio)
    c.op("DecodeJpeg", color, dct_method="INTEGER_ACCURATE")
    c.op("DecodeJpeg", color, fancy_upscaling=False)
    c.graph("cut short", lambda file: tf.io.decode_jpeg(file, try_recover_truncated=True)[:8], color[:-40])
    c.op("DecodePng", color, dtype=tf.uint16)
    c.op("DecodeImage", color, dtype=tf.float32)
    c.op_fails("DecodeJpeg", color[:-40])
    c.op_fails("DecodeJpeg", color[:30])
    c.op_fails("DecodeJpeg", color, ratio=3)
    c.op_fails("DecodeJpeg", color, channels=4)


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (add_numbers, add_bytes, add_csv, add_examples, add_sequence_examples, add_png, add_jpeg):
        add(c)
