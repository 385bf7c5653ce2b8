"""Clients clean, split and look up text, as next-word models need."""

from typing import Any

import tensorflow as tf
import toy

strings = tf.strings
WORDS = ["the", "cat", "sat", "café"]


def tokenize(lines: tf.Tensor) -> Any:
    lines = strings.join([lines, "CAFÉ"], " ")
    entries = tf.lookup.KeyValueTensorInitializer(WORDS, tf.range(len(WORDS), dtype=tf.int64))
    vocabulary = tf.lookup.StaticVocabularyTable(entries, num_oov_buckets=3)
    words = strings.split(strings.regex_replace(strings.lower(strings.strip(lines), "utf-8"), r"[[:punct:]]", ""))
    ids = vocabulary.lookup(words)
    marks = tf.fill([ids.nrows(), 1], tf.constant(9, tf.int64))
    characters = strings.unicode_split(lines, "UTF-8")
    return [
        tf.concat([marks, ids[:, :4], marks], axis=1).to_tensor(-1),
        strings.ngrams(words, 2, pad_values="_").flat_values,
        strings.reduce_join(characters[:, ::-1], axis=-1),
        strings.bytes_split(lines).row_lengths(),
        tf.reduce_mean(tf.cast(strings.length(words, "UTF8_CHAR"), tf.float32), axis=1),
        tf.math.bincount(tf.cast(ids, tf.int32), axis=-1),
        tf.ragged.boolean_mask(words, ids < len(WORDS)).to_tensor(),
        tf.edit_distance(ids.to_sparse(), ids[::-1].to_sparse()),
        strings.format("{} words", ids.row_lengths()),
    ]


toy.assert_clients_match_tensorflow(tokenize, [" The cat sat.", "A dog, the end!"], ["cat", "sat on the mat, the cat"])
