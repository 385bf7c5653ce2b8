"""Programs in TensorFlow 1's style, spread over its own servers and over ours."""

import concurrent.futures
import contextlib

import numpy as np
import pytest
import tensorflow as tf
from cluster_servers import config, connect, task, v1

train = v1.train
variable_kinds = pytest.mark.parametrize("resource", [True, False], ids=["resource", "reference"])
ROWS = np.random.default_rng(0).normal(size=[8, 3]).astype(np.float32)
OPTIMIZERS = {
    "descent": lambda: train.GradientDescentOptimizer(0.1),
    "momentum": lambda: train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    "adam": lambda: train.AdamOptimizer(0.1),
    "adagrad": lambda: train.AdagradOptimizer(0.1),
    "rmsprop": lambda: train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
    "ftrl": lambda: train.FtrlOptimizer(0.1, l1_regularization_strength=0.01),
}


@contextlib.contextmanager
def control_flow(version):
    if version == 1:
        v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def check_agreement(both, run, **options):
    with both["tensorflow"].session(**options) as session:
        expected = run(session)
    with both["muster"].session(**options) as session:
        actual = run(session)
    for ours, theirs in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@variable_kinds
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_optimizer_trains_dense_and_sparse_variables_on_a_parameter_task(both, optimizer, resource):
    with task(0):
        table, weights = (v1.Variable(value, use_resource=resource) for value in (ROWS, ROWS[:3]))
        steps = v1.Variable(0, trainable=False, use_resource=resource)
    losses = []
    for number, rows in ((1, [0, 3, 3]), (2, [5, 0])):
        with task(number):
            losses.append(tf.reduce_mean(tf.tanh(tf.matmul(tf.nn.embedding_lookup(table, rows), weights)) ** 2))
    gate = train.Optimizer.GATE_GRAPH
    step = OPTIMIZERS[optimizer]().minimize(sum(losses), steps, gate_gradients=gate, colocate_gradients_with_ops=True)
    initialize = v1.global_variables_initializer()

    def run(session):
        session.run(initialize)
        for _ in range(3):
            session.run(step)
        return session.run([table, weights, steps])

    check_agreement(both, run)


@variable_kinds
@pytest.mark.parametrize("version", [1, 2])
def test_loops_and_branches_use_variables_of_other_tasks(both, version, resource):
    flag = v1.placeholder(tf.bool, [])
    with task(0):
        weights = v1.Variable(ROWS[:3], use_resource=resource)
    with task(2):
        scale = v1.Variable(0.5, use_resource=resource)

    def cell(state, row):
        with task(2):
            mixed = tf.linalg.matvec(weights, state) * scale
        return tf.tanh(mixed + row)

    def doubled():
        with task(0):
            return states * 2

    with task(1), control_flow(version):
        states = tf.scan(cell, tf.constant(ROWS), tf.zeros(3))
        loss = tf.reduce_sum(tf.cond(flag, doubled, lambda: tf.sin(states)))
        gradients = tf.gradients(loss, [weights, scale])
    initialize = v1.global_variables_initializer()

    def run(session):
        session.run(initialize)
        return [session.run([loss, gradients], {flag: value}) for value in (True, False)]

    check_agreement(both, run, allow_soft_placement=True)


def test_a_function_updates_variables_of_two_tasks(both):
    """TensorFlow's servers refuse this."""
    variables = []
    for number in (1, 2):
        with task(number):
            variables.append(v1.Variable(float(number)))

    @tf.function
    def exchange():
        first, second = variables
        first.assign_add(second)
        return second.assign(first * second)

    step = exchange()
    with both["muster"].session() as session:
        session.run(v1.global_variables_initializer())
        assert [session.run(step) for _ in range(2)] == [6, 54]


def test_queue_runners_feed_batches_from_another_task(servers):
    with task(1):
        number = train.range_input_producer(6, num_epochs=2, shuffle=False).dequeue()
    with task(2):
        batch = train.batch([tf.range(number)], 4, dynamic_pad=True)
    with servers.session() as session:
        session.run(v1.local_variables_initializer())
        coordinator = train.Coordinator()
        threads = train.start_queue_runners(session, coordinator)
        assert [session.run(batch).shape for _ in range(3)] == [(4, 3), (4, 5), (4, 5)]
        with pytest.raises(tf.errors.OutOfRangeError):
            session.run(batch)
        coordinator.request_stop()
        coordinator.join(threads)


def test_two_drivers_train_through_one_parameter_task(servers):
    """Each has a graph and a master of its own, as TensorFlow 1's between-graph replication has it."""
    jobs = servers.fixed

    def drive(number):
        with tf.Graph().as_default():
            with v1.device(train.replica_device_setter(cluster=jobs, worker_device=f"/job:worker/task:{number}")):
                weight = v1.get_variable("between_graphs", initializer=0.0)
                step = train.GradientDescentOptimizer(0.1, use_locking=True).minimize(
                    (weight - 3) ** 2, train.get_or_create_global_step()
                )
            target = f"grpc://{jobs['worker'][number]}"
            with train.MonitoredTrainingSession(target, is_chief=number == 0, config=config()) as session:
                yield
                for _ in range(30):
                    session.run(step)
                yield session.run(weight)

    drivers = [drive(0), drive(1)]
    with concurrent.futures.ThreadPoolExecutor(1) as chief, concurrent.futures.ThreadPoolExecutor(1) as other:
        threads = list(zip((chief, other), drivers, strict=True))
        for thread, driver in threads:
            thread.submit(next, driver).result(120)
        for trained in [thread.submit(list, driver) for thread, driver in threads]:
            assert trained.result(120) == [pytest.approx(3, abs=0.05)]


def test_an_accumulator_waits_for_the_gradients_of_two_drivers(servers):
    with tf.device("/job:ps"):
        accumulator = v1.ConditionalAccumulator(tf.float32, [], shared_name="gradients")
    gradient = v1.placeholder(tf.float32, [])
    give, take = accumulator.apply_grad(gradient), accumulator.take_grad(2)
    first, second = servers.fixed["worker"]
    with connect(first) as one, connect(second) as other, concurrent.futures.ThreadPoolExecutor(1) as pool:
        mean = pool.submit(one.run, take)
        one.run(give, {gradient: 1})
        other.run(give, {gradient: 4})
        assert mean.result(60) == 2.5


def test_replicas_in_step_average_their_gradients(servers):
    with tf.device("/job:worker/task:0"):
        weight, steps = v1.Variable(0.0), v1.Variable(0, dtype=tf.int64, trainable=False)
    optimizer = train.SyncReplicasOptimizer(train.GradientDescentOptimizer(0.25), 1)
    with task(1):
        step = optimizer.minimize((weight - 4) ** 2, steps)
    aggregate = optimizer.get_chief_queue_runner().enqueue_ops[0]
    with servers.session() as session, concurrent.futures.ThreadPoolExecutor(1) as chief:
        session.run(v1.global_variables_initializer())
        assert session.run(optimizer.ready_for_local_init_op).size == 0
        session.run(optimizer.chief_init_op)
        for expected in (2, 3):
            aggregated = chief.submit(session.run, aggregate)
            session.run(step)
            aggregated.result(60)
            assert session.run(weight) == expected


def test_layers_train_on_a_shuffled_dataset_of_another_task(both):
    with task(2):
        images = v1.data.Dataset.from_tensor_slices((np.tile(ROWS, 12).reshape(8, 6, 6, 1), np.arange(8) % 2))
        image, label = v1.data.make_one_shot_iterator(images.shuffle(8, seed=1).repeat().batch(4)).get_next()
    with v1.device(train.replica_device_setter(1, "/job:worker/task:0", "/job:worker/task:1")):
        hidden = v1.layers.conv2d(image, 2, 3, use_bias=False)
        hidden = tf.nn.relu(v1.layers.batch_normalization(hidden, training=True))
        logits = v1.layers.dense(v1.layers.flatten(hidden), 2)
        loss = v1.losses.sparse_softmax_cross_entropy(label, logits)
        accuracy, count = v1.metrics.accuracy(label, tf.argmax(logits, 1))
        with tf.control_dependencies([loss, count, *v1.get_collection(v1.GraphKeys.UPDATE_OPS)]):
            step = train.MomentumOptimizer(0.1, 0.5).minimize(loss, gate_gradients=train.Optimizer.GATE_GRAPH)
    variables = v1.global_variables()
    initialize = [v1.variables_initializer(variables), v1.local_variables_initializer()]

    def run(session):
        session.run(initialize)
        for variable in v1.trainable_variables():
            variable.load(np.resize(ROWS, variable.shape), session)
        return [session.run([loss, step])[0] for _ in range(4)], session.run([accuracy, variables])

    check_agreement(both, run)
