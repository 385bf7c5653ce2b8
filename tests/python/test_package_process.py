"""The native module as a part of Python's process: threads, signals, forks, the exit, stubs and help."""

import ast
import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from wire_values import fails

import muster as package
from muster import ops

ROOT = Path(__file__).resolve().parents[2]
ENDLESS = 1 << 60
PRELUDE = """
import os, sys, threading, time, muster
from muster import ops
started = threading.Event()
announce = muster.python_function(started.set, "<>")
count = muster.computation("int64")(lambda n: (announce(), ops.while_(n * 0, lambda i: i < n, lambda i: i + 1))[1])
"""


def run(program, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def counter():
    """A computation that counts up to its argument, and an event that it sets as it starts."""
    started = threading.Event()

    @package.computation("int64")
    def count(limit):
        package.python_function(started.set, "<>")()
        return ops.while_(limit * 0, lambda i: i < limit, lambda i: i + 1)

    return count, started


def test_computations_run_in_this_process(counter):
    before = psutil.Process().children()
    with package.Runtime(threads=1, seed=1) as runtime:
        assert runtime.invoke(counter[0], 3) == counter[0](3) == 3
        assert psutil.Process().children() == before


def test_other_threads_run_and_ctrl_c_stops_the_work(counter):
    count, started = counter
    threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
    with package.Runtime(threads=1) as runtime:
        with pytest.raises(KeyboardInterrupt):
            runtime.invoke(count, ENDLESS)
        assert runtime.invoke(count, 3) == 3  # The only thread is free again.


def test_closing_a_runtime_cancels_its_calls(counter):
    count, started = counter
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        with package.Runtime(threads=1) as runtime:
            call = thread.submit(runtime.invoke, count, ENDLESS)
            started.wait()
        with fails("CANCELLED", "closed"):
            call.result(60)
    with pytest.raises(RuntimeError, match="closed"):
        runtime.invoke(count, 1)


@pytest.mark.parametrize(
    "work",
    [
        "count(1 << 60)",
        "muster.Runtime(threads=2).invoke(count, 1 << 60)",
        "[count(1) for _ in iter(int, 1)]",
        "muster.computation(lambda: ops.reduce(ops.count(0, 1 << 60), 0, lambda n, _: (announce(), n)[1]))()",
        "muster.computation(muster.python_function(never_return, '<>'))()",
    ],
)
def test_python_exits_with_work_in_progress(work):
    program = f"""
import atexit
atexit.register(lambda: print(muster.computation(lambda: 7)()))
{PRELUDE}
def never_return():
    started.set()
    while True:
        time.sleep(0.001)
threading.Thread(target=lambda: {work}, daemon=True).start()
started.wait()
"""
    assert run(program) == "7\n"


def test_a_forked_process_computes_with_runtimes_of_its_own():
    program = f"""{PRELUDE}
import multiprocessing
parents = muster.Runtime(threads=2)
noise = muster.computation(lambda: ops.random_uniform("float64"))
def work(n):
    try:
        parents.invoke(count, n)
    except RuntimeError as error:
        assert "after a fork" in str(error)
        return count(n) + muster.Runtime(threads=1).invoke(count, n), noise()
assert parents.invoke(count, 1) == count(1) == 1
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    counts, draws = zip(*pool.map(work, range(4), 1))
print(*counts, len({{*draws, noise()}}), parents.invoke(count, 9), flush=True)
if os.fork() != 0:
    print(os.wait()[1])
"""
    assert run(program) == "0 2 4 6 5 9\n0\n"


def test_a_fork_during_a_call_or_after_a_connection_gets_an_error_and_no_hang(worker):
    program = f"""{PRELUDE}
def in_a_child(call):
    if os.fork() == 0:
        try:
            call()
        except muster.Error as error:
            print(error.details())
        sys.exit()
    assert os.wait()[1] == 0
remote = muster.Runtime(address=sys.argv[1])
in_a_child(lambda: muster.Runtime(address=sys.argv[1]))
threading.Thread(target=count, args=[1 << 60], daemon=True).start()
started.wait()
in_a_child(lambda: count(1))
print(remote.invoke(muster.computation(lambda: 7)))
"""
    network, threads, parents = run(program, worker.address).splitlines()
    assert "forked after Muster started to use the network" in network
    assert "forked after Muster started its threads" in threads and parents == "7"


def test_help_shows_every_name_and_loads_no_framework():
    program = """
import muster, pydoc, sys
assert "numpy" not in sys.modules
print(pydoc.render_doc(muster, renderer=pydoc.plaintext), pydoc.render_doc(muster.ops, renderer=pydoc.plaintext))
assert not {"ray", "tensorflow", "torch"} & sys.modules.keys()
"""
    text = run(program)
    assert [name for name in (*package.__all__, *ops.__all__) if name not in text] == []
    assert "Applies a function to each member of a federated value" in text


def test_the_stubs_are_those_of_the_module(tmp_path):
    subprocess.run([ROOT / "scripts" / "write_stubs.sh", tmp_path / "_core.pyi"], check=True)
    written, kept = ((folder / "_core.pyi").read_text() for folder in (tmp_path, ROOT / "python" / "muster"))
    assert written == kept, "run scripts/write_stubs.sh"
    declared = {getattr(node, "name", None) for node in ast.parse(kept).body}
    assert {name for name in vars(package._core) if not name.startswith("_")} <= declared
    assert "muster::" not in written  # So nanobind names a class that is not bound yet.


@pytest.mark.parametrize("modules", ["muster._core, grpc_tools.protoc", "grpc_tools.protoc, muster._core"])
def test_the_module_loads_beside_another_protobuf(modules, tmp_path):
    program = f"""
import {modules}, muster, sys
print(grpc_tools.protoc.main(["protoc", *sys.argv[1:]]))
print(muster.Computation(muster.computation(lambda: 7).serialized)())
"""
    assert run(program, f"-I{ROOT}", f"--python_out={tmp_path}", "muster/proto/graph.proto") == "0\n7\n"


def test_the_module_exports_only_its_entry_point():
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", package._core.__file__], text=True)
    assert [line.split()[-1] for line in symbols.splitlines()] == ["PyInit__core"]
