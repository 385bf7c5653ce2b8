"""Strings: printing, joining, splitting, hashing, regular expressions and Unicode."""

from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import COMPLEXES, EACH_SIZE, REALS, extremes, f32, f64, i32, i64, strings
from recorder import EXACT, Cases

WORDS = strings([["", " a  b\tc\n", "Straße ΟΔΟΣ"], ["a,b,,c,", ",", "日本語😀"]])
BROKEN = strings([b"a\xffb", b"\xe2\x82", b"\xed\xa0\x80x", b"\xc0\x80\x01\t", b"\xf4\x90\x80\x80", b"\xef\xbf\xbe"])
NOTHING = strings(np.zeros([0, 2]))


def add_printing(c: Cases) -> None:
    for dtype in REALS:
        c.op("AsString", extremes(dtype))
        c.op("StringFormat", [extremes(dtype)], summarize=-1)
    for dtype in (*COMPLEXES, tf.bool, tf.string):
        c.op("AsString", c.random([2, 2], dtype))
        c.op("AsString", c.random([3], dtype), width=9)
    numbers = f64([0.1, -12345.678, 1e-7, 1 / 3])
    styles: list[dict[str, Any]] = [{"scientific": True}, {"shortest": True}, {"precision": 0}]
    for style in styles + [{"width": 12, "precision": 2, "fill": fill} for fill in " +-0#"]:
        c.op("AsString", numbers, **style)
    c.op("AsString", i32([7, -7]), width=4, fill="0")
    for style in ({"precision": 2}, {"scientific": True}, {"fill": "00"}, {"fill": "n"}):
        c.op_fails("AsString", i32([1]), **style)
    c.op_fails("AsString", numbers, scientific=True, shortest=True)
    for shape in ([], [0], [2, 0], [6], [7], [7, 7], [2, 3, 2]):
        c.op("StringFormat", [c.random(shape, tf.int32)])
    for summarize in (0, 1, 100):
        c.op("StringFormat", [c.random([3, 3], tf.int8)], summarize=summarize)
    inputs = [numbers, f32([0.1, 1 / 3]), WORDS, strings('a"\n'), c.random([3], tf.bool)]
    c.op("StringFormat", inputs, template="{} and {}{}, {} {}!", placeholder="{}")
    c.op("StringFormat", [], template="plain")
    c.op_fails("StringFormat", [numbers], template="%s %s")


def add_oddities(c: Cases) -> None:
    for shape in [[2, 0], [0, 2], [7, 0], [3], [2, 3], [2, 1, 2], []]:
        for edge in [-1, 0, 1]:
            c.op("StringFormat", [c.random(shape, tf.int32)], summarize=edge)
            c.op("StringFormat", [c.random(shape, tf.bool)], summarize=edge)
    c.op("Substr", "héllo", 3, -2, unit="UTF8_CHAR")
    c.op_fails("Substr", "héllo", -3, -1, unit="UTF8_CHAR")
    for op in ["StringLower", "StringUpper"]:
        c.op(op, strings([b"\xffA\xc3\xa9", b"a\xe6\x97B", b"aB\x00cD"]), encoding="utf-8")


def add_joining(c: Cases) -> None:
    c.op("StringJoin", [WORDS, strings("x"), WORDS], separator="--")
    c.op("StringJoin", [strings("a"), strings("b")])
    c.op("StringJoin", [NOTHING, strings("b")])
    c.op_fails("StringJoin", [WORDS, WORDS[0]])
    cube = strings(np.arange(24).astype(str).reshape(2, 3, 4))
    for axes in (0, [-1], [], [0, 2], [2, 0], [1, 2, 0]):
        c.op("ReduceJoin", cube, i32(axes), separator=" ")
    c.op("ReduceJoin", WORDS, [1], keep_dims=True)
    c.op("ReduceJoin", NOTHING, [0], separator=" ")
    c.op_fails("ReduceJoin", WORDS, [2])
    c.op_fails("ReduceJoin", WORDS, [1, -1])


def add_ngrams(c: Cases) -> None:
    tokens, splits = strings(list("abcdef")), [0, 4, 4, 5, 6]
    style = {"separator": "|", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": False, "pad_width": 0}
    for pad_width in (-1, 0, 1, 5):
        c.op("StringNGrams", tokens, i64(splits), ngram_widths=[1, 3], **style | {"pad_width": pad_width})
    for pad_width in (0, 1):
        short = {"pad_width": pad_width, "preserve_short_sequences": True}
        c.op("StringNGrams", tokens, i32(splits), ngram_widths=[5], **style | short)
    c.op("StringNGrams", strings([]), i64([0, 0]), ngram_widths=[2], **style | {"pad_width": -1})
    for bad in ([1, 6], [0, 7], [0, 4, 2, 6]):
        c.op_fails("StringNGrams", tokens, i64(bad), ngram_widths=[2], **style)
    c.op_fails("StringNGrams", tokens, i64(splits), ngram_widths=[0], **style)


def add_splitting(c: Cases) -> None:
    texts = strings([*WORDS.ravel(), "  ", "a "])
    for separator in ("", " ", ",", ", ", ",,"):
        c.op("StringSplit", texts, separator)
        c.op("StringSplit", texts, separator, skip_empty=False)
        c.op("StringSplitV2", texts, separator)
        for maxsplit in (0, 1, 2):
            c.op("StringSplitV2", texts, separator, maxsplit=maxsplit)
    for op in ("StringSplit", "StringSplitV2"):
        c.op(op, strings([]), " ")
        c.op_fails(op, WORDS, " ")
        c.op_fails(op, texts, [" ", ","])


def add_parts(c: Cases) -> None:
    c.op("StringStrip", WORDS)
    c.op("StringLength", WORDS)
    c.op("StringLength", WORDS, unit="UTF8_CHAR")
    c.op("StringLength", BROKEN, unit="UTF8_CHAR")
    texts = strings(["héllo", "日本語😀!"])
    for unit in ("BYTE", "UTF8_CHAR"):
        for position, length in ((0, 2), (1, 99), (5, 1), (-2, 1), (-5, 9), (2, 0), (2, -1)):
            c.op("Substr", texts, position, length, unit=unit)
        c.op("Substr", texts, i64([1, -3]), i64([2, 2]), unit=unit)
        c.op("Substr", texts, [[0], [2]], [[1], [3]], unit=unit)
        c.op("Substr", strings("abc"), [0, 1], [1, 1], unit=unit)
        for position in (7, -7):
            c.op_fails("Substr", texts, position, 1, unit=unit)
    c.op_fails("Substr", texts, [0, 0], [1])
    c.op_fails("Substr", texts, [0, 0, 0], [1, 1, 1])


def add_hashing(c: Cases) -> None:
    lengths = strings([c.rng.bytes(n) for n in (0, 1, 4, 8, 16, 17, 33, 65, 200)])
    for buckets in (1, 1000, 2**63 - 1):
        c.op("StringToHashBucketFast", lengths, num_buckets=buckets)
        c.op("StringToHashBucket", lengths, num_buckets=buckets)
        c.op("StringToHashBucketStrong", lengths, num_buckets=buckets, key=[98765, -132])
    c.op_fails("StringToHashBucketStrong", lengths, num_buckets=2, key=[1])
    for dtype in EACH_SIZE:
        for shape in ([3], [2, 1], [2, 3, 2], [0, 2]):
            c.op("Fingerprint", c.random(shape, dtype), "farmhash64")
    c.op_fails("Fingerprint", f32(1), "farmhash64")
    c.op_fails("Fingerprint", f32([1]), "md5")


def add_regexes(c: Cases) -> None:
    for pattern, rewrite in ((r"\s+", "_"), (r"(\pL),", r"<\1\0>"), ("", "."), ("a", r"\7")):
        c.op("StaticRegexReplace", WORDS, pattern=pattern, rewrite=rewrite)
        c.op("RegexReplace", WORDS, pattern, rewrite, replace_global=False)
    for pattern in (".{4}", "a", "(?s).*c.*"):
        c.op("StaticRegexFullMatch", WORDS, pattern=pattern)
        c.op("RegexFullMatch", WORDS, pattern)
    c.op_fails("StaticRegexReplace", WORDS, pattern="(", rewrite="")
    c.op_fails("RegexFullMatch", WORDS, "[")


def add_unicode(c: Cases) -> None:
    for op in ("StringLower", "StringUpper"):
        c.op(op, WORDS)
        c.op(op, WORDS, encoding="utf-8")
        c.op_fails(op, WORDS, encoding="latin1")
    c.op("UnicodeDecode", WORDS.ravel(), input_encoding="UTF-8", Tsplits=tf.int32)
    c.op("UnicodeDecode", strings([]), input_encoding="UTF-8")
    for encoding in ("UTF-16-BE", "UTF-16-LE", "UTF-16", "UTF-32-BE", "Shift-JIS", "ISO-8859-1"):
        c.op("UnicodeDecode", strings(["日本 a".encode(encoding, "replace"), b"\xd8"]), input_encoding=encoding)
    policies: list[dict[str, Any]] = [{}, {"errors": "ignore"}, {"replacement_char": 63}]
    for policy in [*policies, {"replace_control_characters": True}]:
        c.op("UnicodeDecodeWithOffsets", BROKEN, input_encoding="UTF-8", **policy)
        c.op("UnicodeTranscode", BROKEN, input_encoding="UTF-8", output_encoding="UTF-8", **policy)
    c.op_fails("UnicodeDecode", BROKEN, input_encoding="UTF-8", errors="strict")
    c.op_fails("UnicodeDecode", BROKEN, input_encoding="no such encoding")
    codes = i32([0, 0x41, 0xE9, 0x65E5, 0x1F600, -1, 0x110000, 0xD800, 0x42, 0xFFFE])
    for encoding in ("UTF-8", "UTF-16-BE", "UTF-32-BE"):
        c.op("UnicodeTranscode", WORDS, input_encoding="UTF-8", output_encoding=encoding)
        for policy in policies:
            c.op("UnicodeEncode", codes, i64([0, 0, 5, 10]), output_encoding=encoding, **policy)
    c.op_fails("UnicodeEncode", codes, i32([0, 10]), output_encoding="UTF-8", errors="strict")
    for splits in ([], [1, 10], [0, 11], [0, 5, 4, 10]):
        c.op_fails("UnicodeEncode", codes, i32(splits), output_encoding="UTF-8")


def add_cases(c: Cases) -> None:
    c.check = EXACT
    for add in (
        add_printing,
        add_oddities,
        add_joining,
        add_ngrams,
        add_splitting,
        add_parts,
        add_hashing,
        add_regexes,
        add_unicode,
    ):
        add(c)
