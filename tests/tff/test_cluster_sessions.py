"""TensorFlow's client against its own servers and against ours: clusters, devices, state, partial runs and faults."""

import concurrent.futures
import time
import uuid

import numpy as np
import pytest
import tensorflow as tf
from cluster_servers import CPUS, config, connect, full_name, task, v1
from tensorflow.core.protobuf import config_pb2

errors = tf.errors
variable_kinds = pytest.mark.parametrize("resource", [True, False], ids=["resource", "reference"])


def fresh_name():
    """Shared state outlives a test."""
    return f"v{uuid.uuid4().hex}"


def traced(session, fetches, feeds=None):
    """The results, and the device of each node that ran."""
    metadata = v1.RunMetadata()
    results = session.run(fetches, feeds, v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE), metadata)
    stats = metadata.step_stats.dev_stats
    return results, {node.node_name: device.device for device in stats for node in device.node_stats}


def device_names(session):
    return sorted(device.name for device in session.list_devices() if device.device_type == "CPU")


def waiting_on(number):
    """A queue on that task, and an op that waits for it."""
    with task(number):
        queue = tf.queue.FIFOQueue(1, tf.int32, [[]])
        return queue, queue.dequeue()


class TestClusters:
    @pytest.mark.parametrize("master", [0, 1, 2])
    def test_any_member_can_be_the_master(self, servers, master):
        with task(1):
            x = tf.constant(17, name="x")
        with task(2):
            y = tf.negative(x, name="y")
        with servers.session(master=master) as session:
            result, devices = traced(session, y)
            assert (result, devices["x"], devices["y"]) == (-17, full_name(1), full_name(2))
            assert device_names(session) == [full_name(n, cpu) for n in range(3) for cpu in range(CPUS)]

    def test_a_master_that_is_no_member_is_refused(self, servers):
        with pytest.raises(errors.InvalidArgumentError), servers.session(tasks=2, master=2) as session:
            session.run(tf.constant(1))

    def test_task_numbers_may_have_gaps(self, servers):
        first, second, _ = servers.loose
        with task(7):
            x = tf.constant(3, name="x")
        with connect(first, {"worker": {2: first, 7: second}}) as session:
            assert traced(session, x)[1]["x"] == full_name(7)

    def test_a_worker_is_in_several_sessions_under_several_names(self, servers):
        first, second, third = servers.loose
        with tf.Graph().as_default() as one, tf.device("/job:left/task:1"):
            x = v1.Variable(1, name="v")
        with tf.Graph().as_default() as other, tf.device("/job:right/task:0"):
            y = v1.Variable(2, name="v")
        with (
            connect(first, {"left": [first, second]}, one) as left,
            connect(first, {"right": [second, third], "chief": [first]}, other) as right,
        ):
            left.run(x.initializer)
            right.run(y.initializer)
            assert (left.run(x), right.run(y)) == (1, 2)

    def test_without_a_cluster_the_master_runs_alone(self, servers):
        x = tf.constant(5, name="x")
        with connect(servers.loose[0]) as session:
            assert traced(session, x)[1]["x"] == full_name(0, job="localhost")
            assert device_names(session) == [full_name(0, cpu, "localhost") for cpu in range(CPUS)]

    def test_without_a_cluster_the_workers_own_is_taken(self, servers):
        with tf.device("/job:ps"):
            x = tf.constant(5, name="x")
        y = tf.negative(x, name="y")
        with connect(servers.fixed["worker"][1]) as session:
            _, devices = traced(session, y)
            assert devices["x"] == full_name(0, job="ps")
            assert len(device_names(session)) == 3 * CPUS

    def test_device_filters_leave_tasks_out(self, servers):
        with connect(servers.fixed["worker"][0], device_filters=["/job:ps", "/job:worker/task:0"]) as session:
            session.run(tf.constant(1))
            with task(1):
                x = tf.constant(1)
            with pytest.raises(errors.InvalidArgumentError):
                session.run(x)


class TestSteps:
    def test_a_graph_grows_between_steps(self, servers):
        x = v1.placeholder(tf.int32, [])
        with servers.session() as session:
            for number in range(3):
                with task(number):
                    y = tf.function(lambda a, number=number: a * 10 + number)(x)
                assert session.run(y, {x: 4}) == 40 + number

    @pytest.mark.parametrize(
        "value",
        [
            np.array([[b"", b"\0\xff"], [b"a", b"long" * 99]], object),
            np.zeros([0, 3], np.float32),
            np.array([True, False]),
            np.array([1.5, -2], np.float16),
            np.array(1 - 2j, np.complex128),
            np.array([2**63 + 1], np.uint64),
            np.arange(5_000_000, dtype=np.int32),
        ],
        ids=lambda value: str(value.dtype),
    )
    def test_a_tensor_crosses_devices_and_tasks_back_and_forth(self, servers, value):
        x = y = v1.placeholder(value.dtype)
        for number, cpu in ((1, 0), (1, 1), (0, 1), (2, 0), (1, 0), (0, 0), (2, 1)):
            with task(number, cpu):
                y = tf.identity(y)
        with servers.session() as session:
            np.testing.assert_array_equal(session.run(y, {x: value}), value, strict=True)

    def test_any_tensor_can_be_fed_and_fetched(self, servers):
        x = v1.placeholder(tf.int32)
        with task(1):
            y = x + 1
        with task(2):
            z = y * 2
        with servers.session() as session:
            assert session.run([z, y, z, z.op], {y: 5}) == [10, 5, 10, None]
            assert session.run([]) == []
            with pytest.raises(errors.InvalidArgumentError):
                session.run(z)

    def test_an_error_has_its_code_and_node_and_the_session_goes_on(self, servers):
        x = v1.placeholder(tf.float32)
        with task(1):
            y = tf.debugging.check_numerics(x, "went wrong", name="checked")
        with task(2):
            z = y + 1
        with servers.session() as session:
            with pytest.raises(errors.InvalidArgumentError, match="went wrong") as error:
                session.run(z, {x: np.nan})
            assert error.value.op is y.op
            assert session.run(z, {x: 1}) == 2

    def test_a_callable_runs_until_it_is_released(self, servers):
        x = v1.placeholder(tf.int32, [], name="x")
        with task(1):
            calls = v1.Variable(0)
            y = calls.assign_add(1) * x
        options = config_pb2.CallableOptions(feed=[x.name], fetch=[y.name])
        with servers.session() as session:
            session.run(calls.initializer)
            step = session._make_callable_from_options(options)
            assert [step(np.array(5, np.int32))[0] for _ in range(3)] == [5, 10, 15]
            del step
            assert session.make_callable(y, [x])(2) == 8

    def test_steps_run_at_once(self, servers):
        queue, taken = waiting_on(1)
        x = v1.placeholder(tf.int32, [])
        put = queue.enqueue(x)
        with servers.session() as session, concurrent.futures.ThreadPoolExecutor(4) as pool:
            takers = [pool.submit(session.run, taken) for _ in range(4)]
            for number in range(4):
                session.run(put, {x: number})
            assert sorted(taker.result(60) for taker in takers) == [0, 1, 2, 3]


class TestDevices:
    @pytest.mark.parametrize(
        ("name", "resolved"),
        [
            (full_name(1, 1), full_name(1, 1)),
            ("/job:worker/task:1", full_name(1)),
            ("/job:worker/task:2/cpu:1", full_name(2, 1)),
            ("/task:0/cpu:1", full_name(0, 1)),
        ],
    )
    def test_a_name_resolves_to_the_full_form(self, servers, name, resolved):
        x = tf.constant([1.0, 2.0], name="x")
        y = tf.square(x, name="y")
        for tensor in (x, y):
            tensor.op._set_device_from_string(name)
        with servers.session() as session:
            _, devices = traced(session, y)
            assert (devices["x"], devices["y"]) == (resolved, resolved)

    @pytest.mark.parametrize("name", ["/job:worker/task:1/gpu:0", "/job:worker/task:1/cpu:9", "/job:worker/task:5"])
    def test_a_missing_device_is_refused_with_those_that_exist(self, servers, name):
        with tf.device(name):
            y = tf.square(tf.constant(3.0))
        with pytest.raises(errors.InvalidArgumentError, match=full_name(2, 1)), servers.session() as session:
            session.run(y)

    def test_soft_placement_keeps_the_task(self, servers):
        with tf.device("/job:worker/task:1/gpu:0"):
            y = tf.square(tf.constant(3.0), name="y")
        with servers.session(allow_soft_placement=True) as session:
            result, devices = traced(session, y)
            assert (result, devices["y"]) == (9, full_name(1))

    def test_a_node_follows_the_one_it_is_colocated_with(self, servers):
        with task(2, 1):
            x = tf.constant(3.0)
        with v1.colocate_with(x):
            y = tf.constant(4.0, name="y")
        with servers.session() as session:
            assert traced(session, x + y)[1]["y"] == full_name(2, 1)


@variable_kinds
class TestState:
    @staticmethod
    def counter(resource, name=None, device="/job:worker/task:1"):
        with tf.device(device):
            variable = v1.Variable(10, name=name or fresh_name(), use_resource=resource)
            return variable, variable.assign_add(1)

    def test_a_variable_lives_from_step_to_step(self, servers, resource):
        variable, bump = self.counter(resource)
        with task(2):
            doubled = variable * 2
        with servers.session() as session:
            for read in (variable, doubled):
                with pytest.raises(errors.FailedPreconditionError):
                    session.run(read)
            assert len(session.run(v1.report_uninitialized_variables())) == 1
            session.run(variable.initializer)
            assert [session.run(bump), session.run(bump), session.run(doubled)] == [11, 12, 24]
            variable.load(3, session)
            assert session.run(variable) == 3

    def test_a_read_that_waits_for_an_update_sees_it(self, servers, resource):
        variable, bump = self.counter(resource)
        with task(1), tf.control_dependencies([bump]):
            after = tf.negative(variable)
        with servers.session() as session:
            session.run(variable.initializer)
            assert [session.run(after) for _ in range(2)] == [-11, -12]

    def test_sessions_that_bring_a_cluster_are_isolated(self, servers, resource):
        variable, bump = self.counter(resource)
        with servers.session() as first, servers.session() as second:
            first.run(variable.initializer)
            with pytest.raises(errors.FailedPreconditionError):
                second.run(variable)
            second.run(variable.initializer)
            assert (first.run(bump), first.run(bump), second.run(bump)) == (11, 12, 11)
            first.close()
            assert second.run(bump) == 12
        with servers.session() as third, pytest.raises(errors.FailedPreconditionError):
            third.run(variable)

    def test_sessions_may_share_by_name_across_graphs_and_lifetimes(self, servers, resource):
        name = fresh_name()
        variable, bump = self.counter(resource, name)
        with servers.session(share=True) as first:
            first.run(variable.initializer)
            first.run(bump)
        with tf.Graph().as_default():
            tf.constant("another graph")
            variable, bump = self.counter(resource, name)
            with servers.session(share=True) as second, servers.session(share=True, master=1) as third:
                assert (second.run(bump), third.run(bump), second.run(variable)) == (12, 13, 13)
            with servers.session() as isolated, pytest.raises(errors.FailedPreconditionError):
                isolated.run(variable)

    def test_sessions_without_a_cluster_share_unless_told_not_to(self, servers, resource):
        variable, bump = self.counter(resource, device="/job:ps")
        first, second = servers.fixed["worker"]
        with connect(first) as session:
            session.run(variable.initializer)
        with connect(second) as sharing, connect(second, isolate_session_state=True) as isolated:
            with pytest.raises(errors.FailedPreconditionError):
                isolated.run(variable)
            isolated.run(variable.initializer)
            assert (sharing.run(bump), sharing.run(bump), isolated.run(bump)) == (11, 12, 11)

    def test_a_reset_ends_sessions_and_empties_the_containers_it_names(self, servers, resource):
        with v1.container("doomed"):
            doomed, _ = self.counter(resource, device="/job:ps")
        kept, _ = self.counter(resource, device="/job:ps")
        master = servers.fixed["worker"][0]
        before = connect(master)
        before.run(v1.global_variables_initializer())
        v1.Session.reset(f"grpc://{master}", ["doomed"], config())
        with pytest.raises(errors.AbortedError):
            before.run(kept)
        with connect(master) as after:
            assert after.run(kept) == 10
            with pytest.raises(errors.FailedPreconditionError):
                after.run(doomed)
        v1.Session.reset(f"grpc://{master}", config=config())
        with connect(master) as after, pytest.raises(errors.FailedPreconditionError):
            after.run(kept)


def test_only_a_queue_with_a_shared_name_is_shared(servers):
    with tf.device("/job:ps"):
        queues = [tf.queue.FIFOQueue(9, tf.int32, shared_name=name) for name in (fresh_name(), None)]
    first, second = servers.fixed["worker"]
    with connect(first) as one, connect(second) as other:
        one.run([queue.enqueue(1) for queue in queues])
        assert other.run([queue.size() for queue in queues]) == [1, 0]


class TestPartialRuns:
    @pytest.fixture
    def abc(self, servers):
        feeds = [v1.placeholder(tf.float32, []) for _ in range(3)]
        with task(1):
            sums = v1.Variable(0.0)
            with tf.control_dependencies([sums.assign_add(1)]):
                total = feeds[0] + feeds[1]
        with task(2):
            product = total * feeds[2]
        with servers.session() as session:
            session.run(sums.initializer)
            yield session, feeds, total, product, sums

    def test_nothing_is_computed_twice(self, abc):
        session, (a, b, c), total, product, sums = abc
        first, second = (session.partial_run_setup([total, product], [a, b, c]) for _ in range(2))
        assert session.partial_run(first, total, {a: 1, b: 2}) == 3
        assert session.partial_run(second, total, {a: 10, b: 20}) == 30
        assert session.partial_run(first, product, {c: 4}) == 12
        assert session.partial_run(second, product, {c: 4}) == 120
        assert session.run(sums) == 2
        with pytest.raises(errors.InvalidArgumentError):
            session.partial_run(first, product)

    def test_feeding_twice_is_an_error(self, abc):
        session, (a, b, c), total, product, _ = abc
        run = session.partial_run_setup([total, product], [a, b, c])
        session.partial_run(run, total, {a: 1, b: 2})
        with pytest.raises(errors.InvalidArgumentError):
            session.partial_run(run, product, {a: 1, c: 2})

    def test_fetching_what_lacks_a_feed_is_an_error(self, abc):
        session, (a, b, c), total, product, _ = abc
        run = session.partial_run_setup([total, product], [a, b, c])
        with pytest.raises(errors.InvalidArgumentError):
            session.partial_run(run, product, {a: 1, b: 2})

    def test_an_undeclared_fetch_is_an_error(self, abc):
        session, (a, b, _), total, product, _ = abc
        with pytest.raises(errors.InvalidArgumentError):
            session.partial_run(session.partial_run_setup([total], [a, b]), product, {a: 1, b: 2})

    def test_an_abandoned_run_holds_nothing_up(self, abc):
        session, (a, b, c), total, product, _ = abc
        session.partial_run(session.partial_run_setup([total, product], [a, b, c]), total, {a: 1, b: 2})
        assert session.run(product, {a: 1, b: 2, c: 3}) == 9


class TestFaults:
    def test_a_deadline_cancels_the_step_everywhere(self, servers):
        queue, taken = waiting_on(1)
        with task(2):
            result = taken + 1
        with servers.session() as session:
            with pytest.raises(errors.DeadlineExceededError):
                session.run(result, options=v1.RunOptions(timeout_in_ms=500))
            # The dequeue would take this element if it still waited. Cancellation travels apart from the error.
            time.sleep(2)
            session.run(queue.enqueue(4))
            assert session.run(result, options=v1.RunOptions(timeout_in_ms=60_000)) == 5

    def test_a_session_may_set_the_deadline(self, servers):
        _, taken = waiting_on(1)
        with servers.session(operation_timeout_in_ms=3000) as session, pytest.raises(errors.DeadlineExceededError):
            session.run(taken)

    def test_closing_cancels_a_step(self, servers):
        with task(1):
            started = tf.queue.FIFOQueue(1, tf.int32)
        with tf.control_dependencies([started.enqueue(0)]):
            _, taken = waiting_on(2)
        has_started = started.dequeue()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            with servers.session() as session:
                step = pool.submit(session.run, taken)
                session.run(has_started)
            assert isinstance(step.exception(60), errors.CancelledError)

    def test_a_task_that_dies_fails_the_step(self, servers):
        master, doomed = servers.loose[0], servers.start_process()
        with task(1):
            started = tf.queue.FIFOQueue(1, tf.int32)
        with tf.control_dependencies([started.enqueue(0)]):
            _, taken = waiting_on(1)
        with task(0):
            result, unharmed = taken + 1, tf.constant(3) + 1
        has_started = started.dequeue()
        with concurrent.futures.ThreadPoolExecutor(1) as pool, connect(master, {"worker": [master, doomed]}) as session:
            step = pool.submit(session.run, result)
            session.run(has_started)
            servers.kill(doomed)
            error = step.exception(60)
            assert isinstance(error, errors.UnavailableError)
            assert "/job:worker/replica:0/task:1" in error.message
            assert session.run(unharmed) == 4
