"""The workers behind the Python package: this process, and private, remote and pooled ones."""

import concurrent.futures
import contextlib
import gzip
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from processes import has_ended, listening, until
from restarts import restarted
from wire_values import fails

import muster as package

TESTS = Path(__file__).resolve().parents[1]
SQUARES = package.load(TESTS / "serialization" / "data" / "sum_of_squares.muster")
ENDLESS = 1 << 50
FLAGS = ["--lease=60"]  # Any flag asks for a private worker.


def private_workers(parent=None):
    children = psutil.Process(parent).children()
    return {child for child in children if not has_ended(child) and "--parent=" in " ".join(child.cmdline())}


def wait_until_busy(process):
    start = process.cpu_times().user
    until(lambda: process.cpu_times().user > start + 0.05)


def socket_of(process):
    (flag,) = [flag for flag in process.cmdline() if flag.startswith("--listen=unix:")]
    return Path(flag.partition(":")[2])


@contextlib.contextmanager
def private(**options):
    before = private_workers()
    with package.Runtime(flags=FLAGS, **options) as runtime:
        (process,) = private_workers() - before
        yield runtime, process


@contextlib.contextmanager
def counting_relay(address):
    """Passes one connection on to `address`. Gives its own address, and the sizes of what it has passed that way."""

    def copy(source, target, sizes):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                sizes.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def relay():
        with server.accept()[0] as near, socket.create_connection(tuple(address.rsplit(":", 1))) as far:
            threading.Thread(target=copy, args=(far, near, []), daemon=True).start()
            copy(near, far, sent)

    sent = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=relay, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}", sent


@pytest.fixture(scope="module")
def loop(pb):
    """Takes a number of steps."""
    value = gzip.decompress((TESTS / "conformance" / "stress_inputs" / "loop.pb.gz").read_bytes())
    return package.Computation(pb.value.Value.FromString(value).computation.SerializeToString())


@pytest.fixture(scope="module")
def noise(pb):
    none = {"dtype": "DT_INT32", "tensor_shape": {"dim": [{"size": 0}]}}
    nodes = [
        {"name": "shape", "op": "Const", "attr": {"dtype": {"type": "DT_INT32"}, "value": {"tensor": none}}},
        {"name": "x", "op": "RandomUniform", "input": ["shape"], "attr": {"dtype": {"type": "DT_DOUBLE"}}},
    ]
    graph = pb.graph.GraphDef(node=nodes).SerializeToString()
    leaf = {
        "graph_def": {"type_url": "type.googleapis.com/tensorflow.GraphDef", "value": graph},
        "result": {"tensor": {"tensor_name": "x:0"}},
    }
    signature = {"function": {"result": {"tensor": {"dtype": "DT_DOUBLE"}}}}
    return package.Computation(pb.value.Computation(type=signature, leaf=leaf).SerializeToString())


def test_only_its_user_can_reach_a_private_worker_and_nothing_is_left():
    with private() as (runtime, process):
        path = socket_of(process)
        assert (path.stat().st_mode | path.parent.stat().st_mode) & 0o077 == 0
        assert process.net_connections("inet") == []
    assert has_ended(process) and not path.parent.exists()
    with pytest.raises(RuntimeError, match="closed"):
        runtime.invoke(SQUARES, [1])


def test_a_private_worker_finishes_its_trace(tmp_path):
    with package.Runtime(flags=[f"--trace={tmp_path}/trace.json"]) as runtime:
        runtime.invoke(SQUARES, [1, 2])
    assert json.loads((tmp_path / "trace.json").read_text())


def test_a_long_temporary_folder_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / ("x" * 120)))
    assert package.Runtime(flags=FLAGS).invoke(SQUARES, [3]) == 9


@pytest.mark.parametrize("ending", ["exit", "SIGKILL"])
def test_the_worker_ends_with_python(ending):
    program = f"import muster, sys; runtime = muster.Runtime(flags={FLAGS}); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        python.stdout.readline()
        (worker,) = private_workers(python.pid)
        folder = socket_of(worker).parent
        python.kill() if ending == "SIGKILL" else python.stdin.close()
        until(lambda: has_ended(worker) and not folder.exists())


def test_the_worker_outlives_the_thread_that_started_it_and_a_fork():
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        runtime = thread.submit(package.Runtime, flags=FLAGS).result()
    assert runtime.invoke(SQUARES, [2]) == 4
    program = """
import muster, os, sys
runtime, squares = muster.Runtime(flags=["--threads=1"]), muster.load(sys.argv[1])
if os.fork() == 0:
    try:
        runtime.invoke(squares, [1])
    except RuntimeError as error:
        print(error)
    sys.exit()
os.wait()
print(runtime.invoke(squares, [3]))
"""
    file = TESTS / "serialization" / "data" / "sum_of_squares.muster"
    run = subprocess.run([sys.executable, "-c", program, file], capture_output=True, text=True, timeout=120)
    assert "after a fork" in run.stdout and run.stdout.endswith("\n9\n"), run.stderr


def test_a_worker_that_cannot_start_says_why(tmp_path, monkeypatch):
    with fails("UNAVAILABLE", "exited with status 1 as it started", "is not a folder"):
        package.Runtime(flags=[f"--data-root={tmp_path}/missing"])
    monkeypatch.setenv("MUSTER", str(tmp_path / "worker"))
    with fails("UNAVAILABLE", "cannot start", "No such file", str(tmp_path / "worker")):
        package.Runtime(flags=FLAGS)
    for body, cause in ("kill -ILL $$", "killed by SIGILL"), ("exec sleep 100", "did not start to listen"):
        (tmp_path / "worker").write_text(f"#!/bin/sh\necho last words >&2\n{body}\n")
        (tmp_path / "worker").chmod(0o700)
        with fails("UNAVAILABLE", cause, "last words"):
            package.Runtime(flags=FLAGS)


def test_a_death_raises_and_the_next_call_starts_another_worker(loop):
    with private() as (runtime, process), concurrent.futures.ThreadPoolExecutor(1) as thread:
        call = thread.submit(runtime.invoke, loop, ENDLESS)
        wait_until_busy(process)
        process.kill()
        with fails("UNAVAILABLE", "the worker was killed by SIGKILL", "listening on"):
            call.result(60)
        assert runtime.invoke(SQUARES, [2]) == 4


def test_ctrl_c_stops_the_work_and_leaves_the_runtime_usable(loop):
    with private(threads=1) as (runtime, process):
        assert os.getpgid(process.pid) != os.getpgid(0)  # A terminal signals the whole group.
        threading.Thread(target=lambda: (wait_until_busy(process), os.kill(os.getpid(), signal.SIGINT))).start()
        with pytest.raises(KeyboardInterrupt):
            runtime.invoke(loop, ENDLESS)
        assert runtime.invoke(loop, 3) == 33  # The worker's only thread is free again.
        assert not has_ended(process)


def test_a_seed_repeats_a_run_but_no_draw_within_it(noise):
    def draws(**options):
        with package.Runtime(**options) as runtime:
            return [runtime.invoke(noise) for _ in range(3)]

    first = draws(seed=0)
    assert draws(seed=0) == draws(seed=0, flags=FLAGS) == first
    assert len({*first, *draws(seed=1), *draws(), *draws()}) == 12
    with private(seed=0) as (runtime, process):
        process.kill()
        with fails("UNAVAILABLE", "SIGKILL"):
            runtime.invoke(noise)
        assert runtime.invoke(noise) not in first


def test_a_remote_workers_own_seed_decides_the_draws(noise):
    def draws():
        with listening("worker", "--seed=7") as worker, package.Runtime(address=worker.address) as runtime:
            return [runtime.invoke(noise) for _ in range(2)]

    first = draws()
    assert draws() == first and first[0] != first[1]


def test_a_remote_worker_gets_a_computation_once(worker):
    table = np.random.RandomState(0).rand(1 << 19)
    look_up = package.computation("int32")(lambda i: package.ops.gather(table, i))
    with counting_relay(worker.address) as (address, sent), package.Runtime(address=address) as runtime:
        assert [runtime.invoke(look_up, i) for i in range(4)] == list(table[:4])
    assert table.nbytes < sum(sent) < 2 * table.nbytes


def test_a_remote_worker_may_restart(start_worker, tmp_path):
    address = f"unix:{tmp_path}/socket"
    with fails("UNAVAILABLE", address):
        package.Runtime(address=address)
    with start_worker(f"--listen={address}"):
        runtime = package.Runtime(address=address)
        assert runtime.invoke(SQUARES, [1, 2]) == 5
    with fails("UNAVAILABLE", address):
        runtime.invoke(SQUARES, [1, 2])
    with start_worker(f"--listen={address}"), runtime:
        assert runtime.invoke(SQUARES, [1, 3]) == 10


@pytest.mark.parametrize("option", ["address", "workers"])
def test_the_first_call_after_a_restart_succeeds(option):
    with listening("worker") as worker, package.Runtime(**{option: worker.address}) as runtime:
        assert runtime.invoke(SQUARES, [1, 2]) == 5
        with restarted(worker, "worker"):
            assert runtime.invoke(SQUARES, [1, 3]) == 10


def of_a_text(pb, op):
    """A computation of type (str -> str). It gives the op's output, or its own argument if the op has none."""
    nodes = [
        {"name": "text", "op": "Placeholder", "attr": {"dtype": {"type": "DT_STRING"}}},
        {"name": "op", "op": op, "input": ["text"]},
        {"name": "result", "op": "Identity", "input": ["text", "^op"] if op == "PrintV2" else ["op"]},
    ]
    graph = pb.graph.GraphDef(node=nodes).SerializeToString()
    leaf = {
        "graph_def": {"type_url": "type.googleapis.com/tensorflow.GraphDef", "value": graph},
        "parameter": {"tensor": {"tensor_name": "text:0"}},
        "result": {"tensor": {"tensor_name": "result:0"}},
    }
    text = {"tensor": {"dtype": "DT_STRING"}}
    signature = {"function": {"parameter": text, "result": text}}
    return package.Computation(pb.value.Computation(type=signature, leaf=leaf).SerializeToString())


def test_a_computation_reads_files_only_under_a_data_root(pb, tmp_path):
    read = of_a_text(pb, "ReadFile")
    (tmp_path / "root").mkdir()
    inside, outside = tmp_path / "root" / "note", tmp_path / "note"
    inside.write_text("shared")
    outside.write_text("private")
    with package.Runtime() as runtime:
        for invoke in read, lambda path: runtime.invoke(read, path):
            with pytest.raises(package.Error, match="data.root"):
                invoke(str(inside))
    with package.Runtime(data_root=tmp_path / "root") as runtime:
        assert runtime.invoke(read, str(inside)) == b"shared"
        with pytest.raises(package.Error, match="outside"):
            runtime.invoke(read, str(outside))


def test_what_a_graph_prints_reaches_stderr_before_python_exits(pb, tmp_path):
    of_a_text(pb, "PrintV2").save(tmp_path / "print.muster")
    program = r"import muster, sys; muster.load(sys.argv[1])('[[1 2]\n [3 4]]')"
    run = subprocess.run([sys.executable, "-c", program, tmp_path / "print.muster"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "[[1 2]\n [3 4]]\n")


def test_what_a_graph_prints_goes_to_pythons_own_stream(pb):
    with contextlib.redirect_stderr(io.StringIO()) as stream:
        of_a_text(pb, "PrintV2")("a\tb")
        until(stream.getvalue)
    assert stream.getvalue() == "a\tb\n"


def test_a_pool_and_a_remote_worker_under_mutual_tls(start_worker, tmp_path):
    subprocess.run([TESTS / "support" / "make_certificates.sh", tmp_path], check=True)
    flags = [f"--tls-cert={tmp_path}/server.pem", f"--tls-key={tmp_path}/server.key"]
    tls = package.Tls(tmp_path / "ca.pem", tmp_path / "client.pem", tmp_path / "client.key")
    with start_worker(*flags, f"--tls-client-ca={tmp_path}/ca.pem") as worker:
        for place in {"address": worker.address}, {"workers": [worker.address]}:
            with package.Runtime(tls=tls, **place) as runtime:
                assert runtime.invoke(SQUARES, [1, 2, 3]) == 14
        with fails("UNAVAILABLE", worker.address):
            package.Runtime(address=worker.address, tls=package.Tls(tmp_path / "ca.pem"))
        with package.Runtime(tls=tls, workers=[worker.address], flags=FLAGS) as runtime:
            assert runtime.invoke(SQUARES, [1, 2, 3]) == 14
    for impatient in {"flags": ["--patience=0"]}, {"patience": 0}:
        with fails("ABORTED", worker.address):
            package.Runtime(workers=[worker.address], tls=tls, **impatient).invoke(SQUARES, [1])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"workers": []}, "empty"),
        ({"seed": -1}, "seed"),
        ({"threads": -1}, "threads"),
        ({"patience": float("nan")}, "patience"),
        ({"data_root": __file__}, "is not a folder"),
        ({"address": "localhost:1", "seed": 0}, "`seed` is for a private worker"),
        ({"address": "localhost"}, "HOST:PORT"),
        ({"tls": package.Tls("ca.pem")}, "`workers` or `address`"),
    ],
)
def test_wrong_options(options, why):
    with fails("INVALID_ARGUMENT", why):
        package.Runtime(**options)
