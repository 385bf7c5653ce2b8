"""TensorFlow's client against its own servers and against ours: remote calls and remote iterators."""

import concurrent.futures

import pytest
import tensorflow as tf
from cluster_servers import full_name, task, v1
from tensorflow.python.data.ops.from_generator_op import _GeneratorDataset
from tensorflow.python.framework import function
from tensorflow.python.ops import functional_ops

errors = tf.errors
Dataset = v1.data.Dataset


def remote(target, body, arguments, result):
    def named(*tensors):  # TensorFlow's servers refuse the name of a lambda.
        return body(*tensors)

    traced = tf.function(named, autograph=False).get_concrete_function(*map(tf.TensorSpec.from_tensor, arguments))
    return functional_ops.remote_call(target, arguments, [result], traced)[0]


def next_at(target, handle):
    def read(text):
        return v1.data.Iterator.from_string_handle(text, tf.int64, []).get_next()

    return remote(target, read, [handle], tf.int64)


def drain(session, element):
    elements = []
    with pytest.raises(errors.OutOfRangeError):
        while len(elements) < 1000:
            elements.append(session.run(element))
    return elements


@pytest.mark.parametrize("target", [full_name(0), full_name(0, 1), full_name(1), "/job:worker/replica:0/task:1/cpu:1"])
def test_a_call_runs_on_a_target_with_arguments_from_a_third_task(servers, target):
    @function.Defun(tf.int32, tf.string)
    def body(number, word):
        return number * number, word + word

    with task(2):
        number, word = v1.Variable(3, use_resource=False), v1.Variable("ab")
    where = v1.placeholder(tf.string, [])
    with task(0):
        results = functional_ops.remote_call(where, [number, word], [tf.int32, tf.string], body)
    with servers.session() as session:
        session.run(v1.global_variables_initializer())
        assert session.run(results, {where: target}) == [9, b"abab"]


def test_a_call_fails_with_its_functions_error_or_for_want_of_a_device(servers):
    where, x = v1.placeholder(tf.string, []), v1.placeholder(tf.int32, [])
    result = remote(where, lambda a: 12 // a, [x], tf.int32)
    with servers.session() as session:
        with pytest.raises(errors.InvalidArgumentError, match="by zero"):
            session.run(result, {where: full_name(1), x: 0})
        with pytest.raises(errors.InvalidArgumentError):
            session.run(result, {where: "no device", x: 1})
        assert session.run(result, {where: full_name(1), x: 4}) == 3


@pytest.mark.parametrize("remotely", [False, True])
def test_an_old_function_runs_an_update_that_no_result_needs(servers, remotely):
    with task(1):
        count = v1.Variable(0)

    @function.Defun(tf.int32)
    def body(number):
        count.assign_add(number)
        return number + 1

    with task(1):
        two = tf.constant(2)
        arguments = [two, *body.captured_inputs]
        result = functional_ops.remote_call(full_name(1), arguments, [tf.int32], body)[0] if remotely else body(two)
    with servers.session() as session:
        session.run(count.initializer)
        assert session.run(result) == 3
        assert session.run(count) == 2


@pytest.mark.parametrize("device", [0, 1])
def test_an_old_function_runs_the_updates_of_its_lowered_branches_and_loops(servers, device):
    with task(1):
        count = v1.Variable(0)

    def add_if_odd(i):
        v1.cond(tf.equal(i % 2, 1), lambda: (count.assign_add(i), i)[1], lambda: i)
        return i + 1

    @function.Defun(tf.int32)
    def body(number):
        v1.while_loop(lambda i: i < number, add_if_odd, [0])
        return number + 1

    was_version_2 = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    try:
        with task(device):
            result = body(tf.constant(6))
    finally:
        if was_version_2:
            v1.enable_control_flow_v2()
    assert "Switch" in {node.op for node in body.definition.node_def}
    with servers.session() as session:
        session.run(count.initializer)
        assert session.run(result) == 7
        assert session.run(count) == 1 + 3 + 5


def test_a_call_makes_a_call(servers):
    def outer(x):
        return remote(full_name(0), lambda y: y + 1, [x * 10], tf.int32)

    with task(0):
        result = remote(full_name(1), outer, [tf.constant(4)], tf.int32)
    with servers.session() as session:
        assert session.run(result) == 41


@pytest.mark.parametrize("one_shot", [True, False], ids=["one-shot", "initialisable"])
@pytest.mark.parametrize("home", [(0, 1), (1, 1)], ids=["in the process", "in another"])
def test_a_handle_advances_its_iterator_on_its_device_alone(servers, one_shot, home):
    with task(*home):
        make = v1.data.make_one_shot_iterator if one_shot else v1.data.make_initializable_iterator
        iterator = make(Dataset.range(1, 5))
        local, handle = iterator.get_next(), iterator.string_handle()
    where = v1.placeholder(tf.string, [])
    with task(0, 0):
        far = next_at(where, handle)
    with servers.session() as session:
        if not one_shot:
            with pytest.raises(errors.FailedPreconditionError):
                session.run(local)
            session.run(iterator.initializer)
        at_home = {where: full_name(*home)}
        assert [session.run(far, at_home), session.run(local)] == [1, 2]
        for elsewhere in (full_name(0, 0), full_name(1, 0), full_name(2, 1)):
            with pytest.raises(errors.InvalidArgumentError):
                session.run(far, {where: elsewhere})
        assert [session.run(far, at_home), session.run(local)] == [3, 4]
        with pytest.raises(errors.OutOfRangeError):
            session.run(far, at_home)
        if not one_shot:
            session.run(iterator.initializer)
            assert session.run(far, at_home) == 1


def test_a_fed_handle_picks_the_iterator_but_not_from_an_isolated_session(servers):
    fed = v1.placeholder(tf.string, [])
    with task(1):
        handles = [v1.data.make_one_shot_iterator(Dataset.range(n, 99)).string_handle() for n in (0, 50)]
        element = v1.data.Iterator.from_string_handle(fed, tf.int64, []).get_next()
    with servers.session() as session, servers.session() as isolated:
        low, high = session.run(handles)
        assert [session.run(element, {fed: handle}) for handle in (low, high, low)] == [0, 50, 1]
        # TensorFlow looks for the iterator by a name in the handle.
        with pytest.raises(errors.InvalidArgumentError if servers.is_muster else errors.NotFoundError):
            isolated.run(element, {fed: low})
        with pytest.raises(errors.InvalidArgumentError):
            session.run(element, {fed: "made up"})
        assert session.run(element, {fed: low}) == 2


def test_readers_at_once_get_each_element_once(servers):
    with task(1):
        handle = v1.data.make_one_shot_iterator(Dataset.range(60).map(lambda n: n * 2)).string_handle()
    readers = []
    for number in range(3):
        with task(number):
            readers.append(next_at(full_name(1), handle))
    with servers.session() as session, concurrent.futures.ThreadPoolExecutor(3) as pool:
        shares = pool.map(lambda reader: drain(session, reader), readers)
        assert sorted(element for share in shares for element in share) == list(range(0, 120, 2))


def test_a_map_streams_from_a_reader_on_another_task(servers):
    with task(1):
        handle = v1.data.make_one_shot_iterator(Dataset.range(5)).string_handle()
    with task(2):
        stream = Dataset.range(2).repeat().map(lambda _: next_at(full_name(1), handle)).batch(2).prefetch(1)
        iterator = v1.data.make_initializable_iterator(stream)
        batch = iterator.get_next()
    with servers.session() as session:
        session.run(iterator.initializer)
        assert [list(each) for each in drain(session, batch)] == [[0, 1], [2, 3], [4]]


def test_a_generators_three_functions_call_another_task(servers):
    def count_finishes(amount):
        counter = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name="finishes")
        tf.raw_ops.AssignAddVariableOp(resource=counter, value=amount)
        return tf.raw_ops.ReadVariableOp(resource=counter, dtype=tf.int64)

    with task(1):
        finishes = v1.Variable(0, dtype=tf.int64, name="finishes")
        handle = v1.data.make_one_shot_iterator(Dataset.range(3)).string_handle()
    with task(2):
        stream = _GeneratorDataset(
            handle,
            lambda text: remote(full_name(1), tf.identity, [text], tf.string),
            lambda text: next_at(full_name(1), text),
            lambda _: remote(full_name(1), count_finishes, [tf.constant(1, tf.int64)], tf.int64),
            tf.TensorSpec([], tf.int64),
        )
        iterator = v1.data.make_initializable_iterator(stream)
        element = iterator.get_next()
    with servers.session() as session:
        session.run([finishes.initializer, iterator.initializer])
        assert drain(session, element) == [0, 1, 2]
        assert session.run(finishes) == 1


def test_a_dataset_is_copied_to_another_device(servers):
    with task(1, 0):
        copy = tf.data.experimental.copy_to_device(full_name(1, 1), source_device=full_name(1, 0))
        stream = Dataset.range(4).apply(copy)
    with task(1, 1):
        iterator = v1.data.make_initializable_iterator(stream)
        element = iterator.get_next()
    with servers.session() as session:
        for _ in range(2):
            session.run(iterator.initializer)
            assert drain(session, element) == [0, 1, 2, 3]


def test_an_iterator_and_its_table_outlive_their_session(servers):
    if not servers.is_muster:
        pytest.skip("TensorFlow 2.14 crashes once the session that initialised a shared iterator has ended")
    with tf.device("/job:worker/task:1"):
        words = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([1, 2], tf.int64))
        table = v1.lookup.StaticHashTable(words, -1)
        numbers = Dataset.from_tensor_slices(["b", "c", "a"]).map(table.lookup)
        iterator = v1.data.make_initializable_iterator(numbers, shared_name="looked_up")
        element = iterator.get_next()
    with servers.session(share=True) as first:
        first.run(table.initializer)
        first.run(iterator.initializer)
        assert first.run(element) == 2
    with servers.session(share=True, master=2) as second:
        assert drain(second, element) == [-1, 1]
