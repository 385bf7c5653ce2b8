"""Python hosts a function server."""

import gc
import os
import queue
import subprocess
import sys
import threading
import time
import weakref

import grpc
import numpy as np
import pytest
from manual import run_block

import muster

TIMEOUT = 60


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def connect(server):
    server.start()
    return muster.Client(server.addresses[0])


def failure(call, *arguments, **named):
    with pytest.raises(muster.Error) as raised:
        call(*arguments, **named)
    return raised.value.code().name, raised.value.details()


@pytest.fixture
def server():
    with muster.Server(["localhost:0"]) as made:
        yield made


def test_the_manuals_server():
    assert run_block("docs/guides/serving.md", 1, muster=muster, np=np)["actions"].tolist() == [1, 3]


def test_a_function_is_served_under_its_name_and_shares_the_hosts_state(server):
    weights = np.ones(3, np.float32)
    seen = queue.Queue()

    def score(x, label):
        seen.put(label)
        return {"score": x @ weights, "label": label.upper()}

    server.bind(score, "(float32[3], str) -> <score=float32,label=str>")
    server.bind(lambda: seen.put(None), "()", name="mark")
    client = connect(server)
    assert client.score([1, 2, 3], "a") == {"score": 6, "label": b"A"}
    weights *= 2
    assert client.score([1, 2, 3], "b")["score"] == 12
    assert client.mark() is None
    assert list(seen.queue) == [b"a", b"b", None]


def test_rows_and_slices_make_one_call_of_the_function(server):
    batches = []

    def double(x):
        batches.append(x.tolist())
        x *= 2  # The array is the function's own.
        return x

    server.bind(double, "(int32[6]) -> int32[6]", batched=True)
    client = connect(server)
    futures = [client.double.future(x) for x in ([1, 2], 3, [4, 5, 6])]
    assert [future.result(TIMEOUT).tolist() for future in futures] == [[2, 4], 6, [8, 10, 12]]
    assert batches == [[1, 2, 3, 4, 5, 6]]
    assert server.stats() == (0, 0, 1)


def test_a_batch_that_is_not_full_runs_after_max_wait(server):
    server.bind(lambda x: np.full(len(x), len(x)), "(int32[8]) -> int64[8]", name="count", max_wait=0.001)
    assert connect(server).count([7, 7, 7]).tolist() == [3, 3, 3]


def test_a_function_is_batched_only_if_asked(server):
    server.bind(np.sort, "(int32[3]) -> int32[3]")
    client = connect(server)
    assert client.sort([3, 1, 2]).tolist() == [1, 2, 3]
    assert "batched=True" in failure(client.sort, 1)[1]


def test_a_function_may_reuse_the_array_that_it_returned(server):
    out = np.empty((3, 100), np.int32)

    def fill(x):
        out[:] = x[:, None]
        return out

    server.bind(fill, "(int32[3]) -> int32[3,100]", batched=True)
    client = connect(server)
    # The first row of the second slice runs in this batch, and its result waits for the next.
    first, second = client.fill.future([1, 2]), client.fill.future([3, 4])
    first.result(TIMEOUT)
    client.fill([5, 6])
    assert second.result(TIMEOUT)[:, 0].tolist() == [3, 4]


def test_a_computation_needs_no_signature(server):
    server.bind(muster.computation(lambda x: x * x, "float32[4]"), name="square")
    client = connect(server)
    assert client.square.batch_size == 4
    assert client.square([2, 3]).tolist() == [4, 9]


@pytest.mark.parametrize(
    "outcome, code, text",
    [
        (ValueError("no such move"), "UNKNOWN", "ValueError: no such move"),
        (SystemExit(3), "UNKNOWN", "SystemExit: 3"),
        (muster.Error(grpc.StatusCode.OUT_OF_RANGE, "too far"), "OUT_OF_RANGE", "too far"),
        (None, "INVALID_ARGUMENT", "NoneType"),
        (np.zeros(3, np.int32), "INVALID_ARGUMENT", "[3]"),
        (np.full(2, 0.5), "INVALID_ARGUMENT", "int32"),
    ],
)
def test_a_failure_reaches_every_caller_and_the_server_goes_on(server, outcome, code, text):
    def act(x):
        if x.min() >= 0:
            return x
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    server.bind(act, "(int32[2]) -> int32[2]", batched=True)
    client = connect(server)
    for future in [client.act.future(1), client.act.future(-1)]:
        found_code, found_text = failure(future.result, TIMEOUT)
        assert found_code == code and text in found_text
    assert client.act([1, 2]).tolist() == [1, 2]


def test_one_function_may_wait_for_another(server):
    mail = queue.Queue()
    server.bind(lambda: mail.get(timeout=TIMEOUT), "() -> int32", name="take")
    server.bind(mail.put, "(int32)")
    client = connect(server)
    taken = client.take.future()
    eventually(lambda: server.stats().running_calls == 1)
    client.put(5)
    assert taken.result(TIMEOUT) == 5


def test_mistakes_in_binding_and_starting_are_named(server):
    assert "no function" in failure(server.start)[1]
    assert "`name`" in failure(server.bind, lambda x: x, "(int32)")[1]
    assert "signature" in failure(server.bind, abs)[1]
    assert "signature" in failure(server.bind, abs, "int32")[1]
    assert "rank 0" in failure(server.bind, abs, "(int32) -> int32", batched=True)[1]
    assert "max_wait" in failure(server.bind, abs, "(int32[2])", max_wait=float("nan"))[1]
    with pytest.raises(TypeError, match="a function"):
        server.bind("abs", "(int32)")
    server.bind(abs, "(int32)")
    assert failure(server.bind, abs, "(int32)")[0] == "ALREADY_EXISTS"
    client = connect(server)
    assert "no result" in failure(client.abs, 1)[1]
    assert failure(server.bind, max, "(int32)")[0] == "FAILED_PRECONDITION"

    exposed = muster.Server("0.0.0.0:0")
    exposed.bind(abs, "(int32) -> int32")
    assert "insecure" in failure(exposed.start)[1]


@pytest.mark.parametrize("ending", ["shutdown", "deletion"])
def test_ending_during_a_call_waits_for_no_function(ending):
    entered, release, returned = threading.Event(), threading.Event(), threading.Event()

    def block():
        entered.set()
        release.wait(TIMEOUT)
        returned.set()

    server = muster.Server("localhost:0")
    server.bind(block, "()")
    server.bind(abs, "(int32[2]) -> int32[2]", batched=True)
    client = connect(server)
    futures = [client.abs.future(1), client.block.future()]
    assert entered.wait(TIMEOUT)
    if ending == "shutdown":
        server.shutdown()
    else:
        del server
    assert not returned.is_set()
    for future in futures:
        code, text = failure(future.result, TIMEOUT)
        assert code == "UNAVAILABLE" and "server closed" in text
    if ending == "shutdown":
        server.start()
        assert client.abs([-1, 2]).tolist() == [1, 2]
    release.set()
    assert returned.wait(TIMEOUT)


def test_a_function_may_delete_its_own_server():
    servers = [muster.Server("localhost:0")]
    servers[0].bind(servers.clear, "()")
    client = connect(servers[0])
    assert "server closed" in failure(client.clear)[1]


def test_a_learner_that_serves_its_own_method_is_freed():
    class Learner:
        def __init__(self):
            self.server = muster.Server("localhost:0")
            self.server.bind(self.act, "() -> int32")

        def act(self):
            return 4

    learner = Learner()
    client = connect(learner.server)
    assert client.act() == 4
    freed = weakref.ref(learner)
    del learner
    gc.collect()
    assert freed() is None
    assert failure(client.act)[0] == "UNAVAILABLE"


EXITS_DURING_A_CALL = """
import sys, threading, time, muster

entered = threading.Event()

def spin():
    entered.set()
    while True:
        time.sleep(0.001)

server = muster.Server(sys.argv[1])
server.bind(spin, "()")
server.start()
future = muster.Client(sys.argv[1]).spin.future()
entered.wait()
"""


def test_python_exits_cleanly_while_a_function_runs(tmp_path):
    command = [sys.executable, "-c", EXITS_DURING_A_CALL, f"unix:{tmp_path / 's'}"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT)
    assert (ended.returncode, ended.stderr) == (0, "")
