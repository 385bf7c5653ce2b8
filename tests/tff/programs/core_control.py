"""Exercises conditionals, loops, tensor arrays, variables, lookup tables and stateless random ops."""

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
from numpy.testing import assert_allclose, assert_array_equal

VECTOR = tff.TensorType(np.float32, [None])
SEED = tff.TensorType(np.int64, [2])


def conditionals() -> None:
    @tff.tensorflow.computation(np.int32, np.int32)
    def guarded_divide(x, y):
        return tf.cond(tf.equal(y, 0), lambda: (0, "undefined"),
                       lambda: tf.cond(x < 0, lambda: (x // y, "negative"), lambda: (x // y, "positive")))

    assert guarded_divide(7, 0) == (0, b"undefined")
    assert guarded_divide(-7, 2) == (-4, b"negative")
    assert guarded_divide(7, 2) == (3, b"positive")

    @tff.tensorflow.computation(np.int32, np.float32)
    def choose(index, x):
        return tf.switch_case(index, [lambda: x + 1, lambda: x * x], default=lambda: -x)

    assert [choose(i, 3.0) for i in (0, 1, 5)] == [4, 9, -3]


def loops() -> None:
    @tff.tensorflow.computation(np.int32)
    def triangle_products(n):
        def row(i, total):
            _, inner = tf.while_loop(lambda j, _: j < i, lambda j, s: (j + 1, s + i * j), (0, 0))
            return i + 1, total + inner

        return tf.while_loop(lambda i, _: i < n, row, (0, 0))[1]

    for n in (0, 1, 12):
        assert triangle_products(n) == sum(i * j for i in range(n) for j in range(i))

    @tff.tensorflow.computation(np.int64)
    @tf.function
    def collatz_steps(n):
        steps = 0
        while n > 1:
            n = n // 2 if tf.equal(n % 2, 0) else 3 * n + 1
            steps += 1
        return steps

    assert [collatz_steps(n) for n in (1, 27)] == [0, 111]

    @tff.tensorflow.computation(np.int32)
    def fibonacci(n):
        return tf.while_loop(lambda f: True, lambda f: [tf.concat([f, [f[-1] + f[-2]]], 0)], [tf.constant([0, 1])],
                             shape_invariants=[tf.TensorShape([None])], maximum_iterations=n)[0]

    assert list(fibonacci(5)) == [0, 1, 1, 2, 3, 5, 8]

    @tff.tensorflow.computation(np.float32, np.int32)
    def power_and_slope(x, n):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.function(lambda x: tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * x), (0, 1.0))[1])(x)
        return y, tape.gradient(y, x)

    assert power_and_slope(2.0, 5) == (32, 80)


def tensor_arrays() -> None:
    @tff.tensorflow.computation(VECTOR)
    @tf.function
    def positives(x):
        kept = tf.TensorArray(tf.float32, size=0, dynamic_size=True, element_shape=[])
        for value in x:
            if value > 0:
                kept = kept.write(kept.size(), value)
        return kept.stack()

    assert list(positives([1.0, -2.0, 3.0])) == [1, 3]
    assert list(positives([-1.0])) == []

    @tff.tensorflow.computation(tff.TensorType(np.float32, [3, 2]))
    def rearrange(x):
        rows = tf.TensorArray(tf.float32, size=3, clear_after_read=False).unstack(x)
        scattered = tf.TensorArray(tf.float32, size=3).scatter([2, 0, 1], x)
        return rows.read(1), rows.gather([2, 0]), scattered.concat()

    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    for got, expected in zip(rearrange(x), (x[1], x[[2, 0]], x[[1, 2, 0]].ravel()), strict=True):
        assert_array_equal(got, expected)

    @tff.tensorflow.computation(VECTOR)
    def functional(x):
        return tf.map_fn(tf.square, x), tf.scan(lambda a, v: 2 * a + v, x), tf.foldl(lambda a, v: a - v, x)

    squares, running, folded = functional([1.0, 2.0, 3.0])
    assert (list(squares), list(running), folded) == ([1, 4, 9], [1, 4, 11], -4)


def variables() -> None:
    @tff.tensorflow.computation(np.int32)
    def fresh_counter(n):
        counter = tf.Variable(100)

        @tf.function
        def count():
            before = counter.read_value()
            for i in tf.range(n):
                if tf.equal(i % 2, 1):
                    counter.assign_add(i)
            return before, counter.read_value()

        return count()

    assert fresh_counter(6) == fresh_counter(6) == (100, 109)

    @tff.tensorflow.computation(tff.TensorType(np.float32, [4]))
    def edit(initial):
        v = tf.Variable(initial)

        @tf.function
        def update():
            v.assign_sub(tf.ones([4]))
            v.scatter_add(tf.IndexedSlices([10.0, 20.0], [0, 0]))
            v.scatter_nd_update([[1]], [-5.0])
            v[2:].assign(v[2:] * 2)
            return v.read_value(), v.sparse_read([3, 0])

        return update()

    each = tff.federated_computation(lambda x: tff.federated_map(edit, x),
                                     tff.FederatedType(edit.type_signature.parameter, tff.CLIENTS))
    for i, (whole, picked) in enumerate(each([np.full(4, i + 1, np.float32) for i in range(5)])):
        assert (list(whole), list(picked)) == ([i + 30, -5, 2 * i, 2 * i], [2 * i, i + 30])


def lookup_tables() -> None:
    words = tff.TensorType(np.str_, [None])

    @tff.tensorflow.computation(words, words)
    def index_of(vocabulary, queries):
        pairs = tf.lookup.KeyValueTensorInitializer(vocabulary, tf.range(tf.size(vocabulary, tf.int64)))
        table = tf.lookup.StaticHashTable(pairs, default_value=-1)
        return table.lookup(queries), table.size()

    for vocabulary, expected in ((["a", "b", "c"], [2, -1, 0]), (["z", "c"], [1, 0, -1])):
        ids, size = index_of(vocabulary, ["c", "z", "a"])
        assert list(ids) == expected and size == len(vocabulary)

    @tff.tensorflow.computation(tff.SequenceType(np.str_))
    def sum_of_ids(tokens):
        pairs = tf.lookup.KeyValueTensorInitializer(["red", "green"], tf.constant([0, 1], tf.int64))
        table = tf.lookup.StaticVocabularyTable(pairs, num_oov_buckets=5)
        return tokens.map(table.lookup).reduce(np.int64(0), lambda digits, x: 10 * digits + x)

    unknown = 2 + tf.strings.to_hash_bucket_fast("blue", 5)
    assert sum_of_ids(["green", "red", "blue"]) == 100 + unknown

    @tff.tensorflow.computation(words)
    def tally(tokens):
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, default_value=0)

        @tf.function
        def count():
            for token in tokens:
                table.insert(token, table.lookup(token) + 1)
            table.remove(tf.constant(["b"]))
            return table.lookup(tf.constant(["a", "b", "c"])), table.size()

        return count()

    for _ in range(2):
        counts, size = tally(["a", "b", "a", "c"])
        assert list(counts) == [2, 0, 1] and size == 2


def stateless_random() -> None:
    samplers = [
        lambda s: tf.random.stateless_uniform([2, 5], s),
        lambda s: tf.random.stateless_uniform([5], s, dtype=tf.float64),
        lambda s: tf.random.stateless_uniform([9], s, -3, 1000, tf.int32),
        lambda s: tf.random.stateless_uniform([5], s, 0, 2**40, tf.int64),
        lambda s: tf.random.stateless_normal([7], s, mean=1.0, stddev=2.0),
        lambda s: tf.random.stateless_truncated_normal([7], s),
        lambda s: tf.random.stateless_categorical([[0.0, 1.0, 2.0]], 12, s),
        lambda s: tf.random.experimental.stateless_split(s, 3),
        lambda s: tf.random.experimental.stateless_fold_in(s, 4),
    ]
    for sampler in samplers:
        draw = tff.tensorflow.computation(sampler, SEED)
        for seed in np.array([[1, 2], [2**40, -1]], np.int64):
            assert_allclose(draw(seed), sampler(seed), rtol=1e-4, atol=1e-6)


if __name__ == "__main__":
    conditionals()
    loops()
    tensor_arrays()
    variables()
    lookup_tables()
    stateless_random()
