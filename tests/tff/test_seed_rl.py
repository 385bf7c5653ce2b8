"""muster.seed_rl behaves as SEED RL's learners and actors expect, and muster.Server serves a tf.function."""

import collections
import concurrent.futures
import gc
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from manual import run_block

import muster
from muster import seed_rl

TIMEOUT = 120
Step = collections.namedtuple("Step", "action extras")


@pytest.fixture
def address(tmp_path_factory):
    return f"unix:{tmp_path_factory.mktemp('seed') / 's'}"


@pytest.fixture
def threads():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture
def serve(address):
    """Gives a function that serves its argument, and gives the server and a client."""
    servers = []

    def start(functions, **options):
        servers.append(seed_rl.Server([address]))
        servers[-1].bind(functions, **options)
        servers[-1].start()
        return servers[-1], seed_rl.Client(address)

    yield start
    for server in servers:
        server.shutdown()


def taking(*shapes, dtype=tf.int32):
    return tf.function(input_signature=[tf.TensorSpec(shape, dtype) for shape in shapes])


def successor(shape):
    @taking(shape)
    def f(x):
        return x + 1

    return f


def fails(text, kind=tf.errors.InvalidArgumentError):
    return pytest.raises(kind, match=re.escape(text))


@pytest.mark.parametrize("lead, batched", [([], False), ([1], True), ([1], None)])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_arguments_are_flattened_and_results_keep_their_nest(serve, lead, batched, wrap):
    number, text = tf.TensorSpec(lead, tf.int32), tf.TensorSpec(lead, tf.string)

    @tf.function(input_signature=[Step(number, {"b": text, "a": number})])
    def nested(step):
        return [Step(step.action + 1, {"word": step.extras["b"] + "\0", "none": None}), (step.extras["a"],)]

    @taking(lead)
    def nothing(x):
        pass

    @taking(lead)
    def empty(x):
        return []

    _, client = serve([nested, nothing, empty], batched=batched)
    result = wrap(lambda: client.nested(1, [2, "é"]))()
    assert type(result) is list and type(result[1]) is tuple and type(result[0]).__name__ == "Step"
    assert isinstance(result[0].action, tf.Tensor)
    plain = tf.nest.map_structure(lambda leaf: None if leaf is None else leaf.numpy(), result)
    assert plain == [Step(2, {"word": "é\0".encode(), "none": None}), (2,)]
    assert wrap(lambda: client.nothing(1))() is None
    assert wrap(lambda: client.empty(1))() == []


def test_the_manuals_learner_and_actor(address):
    assert run_block("docs/guides/serving.md", 2, address, tf=tf)["result"]["action"].numpy().tolist() == [5, 6]


def test_rows_and_slices_of_actors_make_one_batch(serve, threads):
    @taking([5])
    def f(x):
        return x * 100 + tf.reduce_sum(x)

    _, client = serve(f)

    @tf.function
    def in_graph(x):
        result = client.f(x)
        assert result.shape == x.shape
        return result

    calls = [threads.submit(client.f, 1), threads.submit(in_graph, tf.constant([2, 3]))]
    assert client.f(np.array([4, 5], np.int32)).numpy().tolist() == [415, 515]
    assert [call.result(TIMEOUT).numpy().tolist() for call in calls] == [115, [215, 315]]
    assert client.f(tf.ones(5, tf.int32)).numpy().tolist() == [105] * 5


def test_a_list_of_functions_take_turns_and_keep_their_variables(serve):
    def replica(number):
        offset = tf.Variable(number)

        @taking([])
        def f(x):
            return x + offset

        return f

    _, client = serve([replica(10), replica(20), replica(30)])
    gc.collect()
    assert [int(client.f(1)) for _ in range(4)] == [11, 21, 31, 11]


@pytest.mark.parametrize("lead, batched", [([], False), ([1], True)])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_bad_calls_fail_in_seeds_words(serve, lead, batched, wrap):
    @taking([*lead, 4, 3])
    def f(x):
        tf.debugging.assert_non_negative(x, "a negative observation")
        return x

    _, client = serve(f, batched=batched)
    good = tf.zeros([4, 3], tf.int32)
    for arguments, text in [
        ([good, good], "Expects 1 arguments, but 2 is provided"),
        (tf.fill([4, 3], "a"), "Expects arg[0] to be int32 but string is provided"),
        (tf.transpose(good), "Expects arg[0] to have shape [4,3] but had shape [3,4]"),
        (0, "Expects arg[0] to have shape with 2 dimension(s), but had shape []"),
        (good - 1, "a negative observation"),
    ]:
        with fails(text):
            wrap(lambda given: client.f(given))(arguments)
    assert client.f(good).shape == [4, 3]


def test_a_function_with_a_scalar_result_is_not_batched(serve):
    @taking([2], [2])
    def dot(a, b):
        return tf.reduce_sum(a * b)

    _, client = serve(dot)
    assert int(client.dot(tf.constant([1, 2]), tf.constant([3, 4]))) == 11
    with fails("Expects arg[0] to have shape with 1 dimension(s), but had shape []"):
        client.dot(1, 1)


def test_outputs_must_have_the_batchs_size(serve):
    @taking([1])
    def f(rank):
        return tf.zeros(tf.fill(rank % 2, rank[0] // 2))

    _, client = serve(f, batched=True)
    assert client.f(3).shape == []
    with fails("Output must be at least rank 1 when batched=True"):
        client.f(0)
    with fails("All outputs must have the same batch size as the inputs when batched=True, expected: 1 was: 2"):
        client.f(5)


def test_mistakes_in_setting_up_fail_in_seeds_words(address):
    with fails("server_address must be a scalar"):
        seed_rl.Client([address, address])
    with fails("server_addresses must be a vector"):
        seed_rl.Server([[address]])
    server = seed_rl.Server([address])
    with fails("No function was bound", tf.errors.UnavailableError):
        server.start()
    with fails("input_signature", ValueError):
        server.bind(tf.function(lambda x: x))
    for function, text in [
        (taking()(lambda: 1), "at least one input"),
        (taking([2], [])(lambda a, b: a), "All inputs must at least be rank 1"),
        (taking([2], [3])(lambda a, b: a), "All inputs must have the same first dimension"),
        (taking([2])(lambda a: a[0]), "All outputs must at least be rank 1"),
        (taking([2])(lambda a: a[:1]), "All outputs must have the same batch size"),
        ([successor([2]), successor([3])], "one signature"),
    ]:
        with fails(text):
            server.bind(function, batched=True)
    server.bind(successor([]))
    with fails("Function 'f' was bound twice."):
        server.bind(successor([]))
    server.start()
    with fails("Server is already started"):
        server.start()


def test_a_client_waits_for_its_server_and_outlives_a_restart(address, threads):
    connecting = threads.submit(seed_rl.Client, address)
    assert not concurrent.futures.wait([connecting], 0.5).done
    server = seed_rl.Server([address])
    server.bind(successor([]))
    server.start()
    client = connecting.result(TIMEOUT)
    in_graph = tf.function(lambda: client.f(1) * 2)
    assert int(in_graph()) == 4

    server.shutdown()
    with fails("server closed", tf.errors.UnavailableError):
        client.f(1)
    with fails("server closed", tf.errors.CancelledError):
        in_graph()
    server.start()
    assert int(in_graph()) == 4


@pytest.mark.parametrize("ending", ["shutdown", "deletion"])
def test_ending_the_server_cancels_a_function_that_waits_on_a_queue(address, threads, ending):
    unrolls = tf.queue.FIFOQueue(1, [tf.int32], shapes=[[]])

    @taking([])
    def flood(x):
        unrolls.enqueue_many([[x, x, x]])

    server = seed_rl.Server([address])
    server.bind(flood)
    server.start()
    call = threads.submit(seed_rl.Client(address).flood, 7)
    assert int(unrolls.dequeue()) == 7
    if ending == "shutdown":
        server.shutdown()
    else:
        del server
    with fails("server closed", tf.errors.UnavailableError):
        call.result(TIMEOUT)
    # A learner ends like this, and it waits for every enqueue that is still pending.
    threads.submit(unrolls.close).result(TIMEOUT)


def test_a_plain_server_shares_variables_and_queues_with_a_tf_function(address):
    scale = tf.Variable(2)
    seen = tf.queue.FIFOQueue(10, [tf.int32], shapes=[[]])

    @tf.function
    def act(x):
        seen.enqueue_many([x])
        return x * scale

    with muster.Server(address) as server:
        server.bind(act, "(int32[2]) -> int32[2]", batched=True)
        server.start()
        client = muster.Client(address)
        assert client.act([1, 2]).tolist() == [2, 4]
        scale.assign(10)
        assert client.act([3, 4]).tolist() == [30, 40]
    assert seen.dequeue_many(4).numpy().tolist() == [1, 2, 3, 4]


EXITS_DURING_CALLS = """
import sys, threading, tensorflow as tf, muster
from muster import seed_rl

full = tf.queue.FIFOQueue(1, [tf.int32], shapes=[[]])
entered = tf.queue.FIFOQueue(2, [tf.int32], shapes=[[]])

@tf.function(input_signature=[])
def block():
    with tf.control_dependencies([entered.enqueue(0)]):
        full.enqueue_many([[1, 2, 3]])

plain, seed = muster.Server(sys.argv[1] + "1"), seed_rl.Server([sys.argv[1] + "2"])
plain.bind(block, "()")
seed.bind(block)
plain.start()
seed.start()
calls = [muster.Client(sys.argv[1] + number).block.future() for number in "12"]
entered.dequeue_many(2)
"""


def test_python_exits_while_tf_functions_wait_on_a_queue(address):
    ended = subprocess.run([sys.executable, "-c", EXITS_DURING_CALLS, address], capture_output=True, timeout=TIMEOUT)
    assert ended.returncode == 0, ended.stderr
