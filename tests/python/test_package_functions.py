"""The Python package's client of `muster serve`."""

import concurrent.futures
import contextlib
import gzip
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from processes import listening
from restarts import restarted
from wire_values import INT32, binary_op, fails, identity, named

import muster as package

LOOP = Path(__file__).resolve().parents[1] / "conformance" / "stress_inputs" / "loop.pb.gz"


@contextlib.contextmanager
def serve(functions):
    with listening("serve", *functions, "--threads=1") as server, package.Client(server.address) as client:
        yield client, server.process


@pytest.fixture(scope="module")
def functions(pb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    messages = {
        "subtract": pb.value.Computation(**binary_op(pb, "Sub")),
        "rows": pb.value.Computation(**identity({"tensor": {"dtype": "DT_FLOAT", "dims": [4, 2]}})),
        "close": pb.value.Computation(**identity(named(a=named(n=INT32, s={"tensor": {"dtype": "DT_STRING"}})))),
        "large": pb.value.Computation(**identity({"tensor": {"dtype": "DT_FLOAT", "dims": [-1]}})),
        "loop": pb.value.Value.FromString(gzip.decompress(LOOP.read_bytes())).computation,
    }
    for name, message in messages.items():
        package.Computation(message.SerializeToString()).save(folder / name)
    return [f"{name}={folder / name}" for name in messages]


@pytest.fixture(scope="module")
def client(functions):
    with serve(functions) as (connected, _):
        yield connected


def test_functions_are_called_by_name(client):
    assert client.subtract(5, 3) == 2
    assert client["close"]({"s": "é", "n": 1}) == {"a": {"n": 1, "s": "é".encode()}}
    sent = np.arange(10 << 20, dtype=np.float32)
    np.testing.assert_array_equal(client.large(sent), sent, strict=True)


def test_single_rows_join_a_batch(client):
    assert client.rows.batch_size == 4
    futures = [client.rows.future([i, -i]) for i in range(8)]
    assert [future.result(60).tolist() for future in futures] == [[i, -i] for i in range(8)]
    assert client.rows(np.ones((4, 2))).shape == (4, 2)


def test_errors_say_what_was_expected(client, worker):
    with fails("INVALID_ARGUMENT", "2 arguments", "got 1"):
        client.subtract(1)
    with fails("INVALID_ARGUMENT", "arg[1]", "int32"):
        client.subtract(1, "a")
    with fails("INVALID_ARGUMENT", "arg[0]", "[3]"):
        client.rows([1, 2, 3])
    with fails("NOT_FOUND", "'add'", "subtract"):
        client.add(1, 2)
    assert not hasattr(client, "add")
    with fails("UNIMPLEMENTED", "not a function server"):
        package.Client(worker.address)


def test_a_timeout_a_cancelled_future_and_ctrl_c_each_free_the_only_thread(client):
    with fails("DEADLINE_EXCEEDED"):
        client.loop(1 << 50, timeout=0.1)
    future = client.loop.future(1 << 50)
    assert not concurrent.futures.wait([future], 0.1).done and future.cancel()
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        client.loop(1 << 50)
    assert client.loop(3, timeout=60) == 33


def test_shutdown_fails_a_waiting_call(functions):
    with serve([*functions, "--max-wait=1e6"]) as (client, process):
        waiting = client.rows.future([1, 2])
        assert client.subtract(2, 1) == 1
        process.send_signal(signal.SIGINT)
        with fails("UNAVAILABLE"):
            waiting.result(60)


def test_the_first_call_after_a_restart_succeeds(functions):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(listening("serve", *functions))
        client = stack.enter_context(package.Client(server.address))
        for call in client.subtract, lambda *arguments: client.subtract.future(*arguments).result(60):
            server = stack.enter_context(restarted(server, "serve", *functions))
            assert call(5, 3) == 2
