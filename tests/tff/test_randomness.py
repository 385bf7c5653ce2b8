"""Random ops and the clock, against TFF's own worker and against TensorFlow's cluster sessions."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from cluster_servers import task

import muster

Dataset = tf.data.Dataset
NUMBERS = tff.SequenceType(np.int64)
AT_CLIENTS = tff.FederatedType(np.int32, tff.CLIENTS)


@contextlib.contextmanager
def on_muster(**options):
    with contextlib.closing(muster.tff.create_context(**options)) as context:
        with tff.framework.get_context_stack().install(context):
            yield


def listed(dataset):
    start = tf.compat.v1.placeholder_with_default(tf.zeros([0], tf.int64), [None])
    return dataset.reduce(start, lambda seen, x: tf.concat([seen, [x]], 0))


def coin(_):
    return tf.random.uniform([], seed=3) < 0.7


def by_position(dataset):
    return dataset.take(14), dataset.skip(14)


SPLITS = {
    "filter": lambda d: (d.filter(coin), d.filter(lambda x: ~coin(x))),
    "shuffle": lambda d: by_position(d.shuffle(20, seed=3)),
    "one shuffle": lambda d: by_position(d.shuffle(20, seed=3, reshuffle_each_iteration=False)),
    "sample": lambda d: by_position(Dataset.sample_from_datasets([d.shard(2, 0), d.shard(2, 1)], seed=3)),
}


@pytest.mark.parametrize("split", SPLITS)
def test_a_seeded_split_is_tensorflows_and_does_not_overlap(split, stock_worker):
    @tff.tensorflow.computation(NUMBERS)
    def halves(dataset):
        return [listed(part) for part in SPLITS[split](dataset)]

    with on_muster(address=stock_worker):
        expected = [list(part) for part in halves(Dataset.range(20))]
    with on_muster():
        for _ in range(2):
            train, test = (list(part) for part in halves(Dataset.range(20)))
            assert [train, test] == expected
            assert sorted(train + test) == list(range(20))


def at_clients(function):
    step = tff.tensorflow.computation(lambda _: function(), np.int32)
    return tff.federated_computation(lambda x: tff.federated_map(step, x), AT_CLIENTS)


def test_a_seeded_op_repeats_from_run_to_run_but_not_between_clients_or_rounds():
    draw = at_clients(lambda: tf.random.uniform([], dtype=tf.float64, seed=7))

    def run(members, **options):
        with on_muster(**options):
            return [*draw(members), *draw(members)]

    first = run([0, 0])
    assert run([0, 0]) == run([0, 0], seed=1) == first
    assert len({*first, *run([0, 1])}) == 8


@pytest.mark.parametrize("source", [tf.timestamp, lambda: tf.random.normal([], dtype=tf.float64)], ids=["clock", "op"])
def test_a_seeded_run_repeats_only_for_the_same_arguments(source):
    draw = at_clients(source)

    def run(members):
        with on_muster(seed=1):
            return list(draw(members))

    assert run([0, 0]) == run([0, 0])
    assert len({*run([0, 0]), *run([0, 1])}) == 4


def seeded_steps(servers):
    with task(1):
        draws = [tf.random.uniform([3], seed=5), tf.random.shuffle(tf.range(6), seed=5)]
        # TensorFlow would otherwise run the iterations at once, and they would draw in any order.
        loop = tf.while_loop(
            lambda i, _: i < 3, lambda i, _: (i + 1, tf.random.uniform([], seed=5)), (0, 0.0), parallel_iterations=1
        )
        draws.append(loop[1])
        queue = tf.queue.RandomShuffleQueue(9, 0, tf.int32, [[]], seed=5)
        with tf.control_dependencies([queue.enqueue_many(tf.range(6))]):
            draws.append(queue.dequeue_many(6))
    results = []
    for _ in range(2):
        with servers.session() as session:
            results.append([session.run(draws), session.run(draws[0]), session.run(draws)])
    return results


def test_each_new_session_draws_tensorflows_numbers(both):
    first, second = seeded_steps(both["muster"])
    np.testing.assert_equal(first, second)
    with tf.Graph().as_default():
        np.testing.assert_equal(first, seeded_steps(both["tensorflow"])[0])
