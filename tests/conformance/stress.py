#!/usr/bin/env python3
"""Stresses a worker that speaks the ExecutorGroup protocol, from outside, with a fresh process per scenario.

COMMAND must be the worker itself or exec it: memory, threads and CPU are those of the process it starts.
"""

import argparse
import copy
import functools
import gzip
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import psutil
from replay import NO_PROXY, NOT_A_VERDICT, Worker
from wire import Case, encode, leaves, parse

Message = bytes | memoryview

INPUTS = Path(__file__).resolve().parent / "stress_inputs"
MIB = 1 << 20
RSS_LIMIT_MIB, SCENARIO_LIMIT_S = 6 * 1024, 120
SMALL, LARGE = 1 << 10, 1 << 20  # Elements of a float32 tensor: 4 KB and 4 MB.
STAND_IN_TABLE = (np.arange(LARGE) % 7 + 1).astype("f4")
MODULUS, ENDLESS = 1_000_003, 1 << 50  # For the `loop` input: its arithmetic, and a step count it never reaches.
FLOAT, INT32, INT64 = 1, 3, 9


class Short(Exception):
    """The worker fell short in a way that ends the scenario."""


class Subject(Worker):
    """A worker under a watchdog, which samples its threads and ends it if it grows too large or takes too long."""

    def __init__(self, command: str) -> None:
        super().__init__(command, SCENARIO_LIMIT_S)
        self.stats = psutil.Process(self.process.pid)
        self.figures: list[str] = []  # Printed with the verdict, even if the scenario ends early.
        self.ended_for = ""
        self.peak_threads = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        deadline = time.monotonic() + SCENARIO_LIMIT_S
        try:
            while time.monotonic() < deadline and self.rss_mib() <= RSS_LIMIT_MIB:
                self.peak_threads = max(self.peak_threads, self.stats.num_threads())
                time.sleep(0.005)
        except psutil.NoSuchProcess:
            return
        self.ended_for = f"{RSS_LIMIT_MIB} MiB RSS" if time.monotonic() < deadline else f"{SCENARIO_LIMIT_S} s"
        self.process.kill()

    def rss_mib(self) -> float:
        return self.stats.memory_info().rss / MIB

    def create(self, executor: Message, value: bytes) -> memoryview:
        return self.rpc("CreateValue", encode(1, value), encode(2, executor))

    def compute(self, executor: Message, ref: Message) -> memoryview:
        return self.rpc("Compute", encode(1, ref), encode(2, executor))

    def call(self, executor: Message, function: bytes, argument: bytes) -> np.ndarray:
        """Invokes a function whose result is one tensor, and disposes of every value involved."""
        return tensor_of(self.invoke(executor, Case(0, function, argument)))


# Messages: muster/proto has the field numbers.

@functools.cache
def load(name: str) -> bytes:
    return gzip.decompress((INPUTS / f"{name}.pb.gz").read_bytes())


def scalar(dtype: int, x: float) -> bytes:
    number, item = (13, np.float32(x).tobytes()) if dtype == FLOAT else (6 if dtype == INT32 else 7, int(x))
    return encode(6, encode(1, dtype) + encode(2, b"") + encode(number, encode(1, item)))


def floats(content: Message, *shape: int) -> bytes:
    return encode(6, encode(1, FLOAT) + encode(2, b"".join(encode(1, n) for n in shape)) + encode(18, content))


def struct(*elements: bytes) -> bytes:
    return encode(3, b"".join(encode(1, encode(2, element)) for element in elements))


def placed(uri: bytes, members: Sequence[bytes], *shape: int) -> bytes:
    """A federated value of float32 members, all-equal at the server."""
    member = encode(4, encode(1, FLOAT) + b"".join(encode(2, n) for n in shape))
    kind = encode(1, encode(2, encode(1, uri))) + encode(2, int(uri == b"server")) + encode(3, member)
    return encode(5, encode(1, kind) + b"".join(encode(2, value) for value in members))


def edited(message: Message, path: Sequence[int], value: int | bytes) -> bytes:
    """Sets the field that a path of field numbers leads to."""
    fields = parse(message)
    fields[path[0]] = [edited(fields.get(path[0], [b""])[0], path[1:], value) if path[1:] else value]
    return b"".join(encode(number, item) for number, items in fields.items() for item in items)


def keyed(function: bytes, cache_key: int) -> bytes:
    return edited(function, (2, 2, 5, 1), cache_key)


def tensor_of(value: Message) -> np.ndarray:
    (_, _, tensor), = leaves(value)
    return np.asarray(tensor)


# Calls whose results are checked.

def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise Short(complaint)


def run_round(worker: Subject, clients: int, size: int = SMALL, seed: int = 0, decades: int = 0) -> np.ndarray:
    """Runs broadcast, map and mean on seeded data; the clients' factors spread over `decades` powers of ten."""
    rng = np.random.default_rng([clients, seed])
    model = rng.uniform(1, 2, size).astype("f4")
    factors = (rng.uniform(1, 2, clients) * 10 ** rng.uniform(0, decades, clients)).astype("f4")
    argument = struct(placed(b"server", [floats(model.tobytes(), size)], size),
                      placed(b"clients", [scalar(FLOAT, factor) for factor in factors]))
    got = worker.call(worker.executor(clients), load(f"scaled_mean_{size}"), argument)
    want = model * factors.mean(dtype="f8")
    require(got.shape == want.shape and np.allclose(got, want, rtol=5e-5, atol=0), f"wrong mean of {clients} clients")
    return got


def run_short_loop(worker: Subject) -> None:
    want = functools.reduce(lambda x, i: (x * 31 + i) % MODULUS, range(100), 0)
    got = worker.call(worker.executor(0), load("loop"), scalar(INT64, 100))
    require(np.array_equal(got, want), f"a short loop gave {got}, not {want}")


def run_endless_loop(worker: Subject) -> None:
    """Disposes of nothing, so that only the deadline or a signal can stop the work."""
    executor = worker.executor(0)
    function, steps = (worker.create(executor, value) for value in (load("loop"), scalar(INT64, ENDLESS)))
    worker.compute(executor, worker.rpc("CreateCall", encode(1, function), encode(2, steps), encode(3, executor)))


def status_of(action: Callable[[], object]) -> grpc.StatusCode:
    try:
        action()
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


# Scenarios: each returns whether its pass mark holds.

def cohort_memory(worker: Subject) -> bool:
    """Broadcast of 4 MB, map and mean: the peak RSS at 1,000 clients is within 64 MiB of the peak at 10."""
    peaks = []
    for clients in (10, 100, 1000):
        run_round(worker, clients, LARGE)
        peaks.append(worker.peak_mib())
        worker.figures.append(f"peak {peaks[-1]:.0f} MiB at {clients} clients")
    return peaks[-1] - peaks[0] <= 64


def threads(worker: Subject) -> bool:
    """The peak thread count at 20,000 clients is at most 8 above the peak at 10."""
    peaks = []
    for clients, rounds in ((10, 20), (1000, 1), (20_000, 1)):  # One round of 10 could fall between two samples.
        worker.peak_threads = 0
        for seed in range(rounds):
            run_round(worker, clients, seed=seed)
        peaks.append(max(worker.peak_threads, worker.stats.num_threads()))
        worker.figures.append(f"{peaks[-1]} threads at {clients} clients")
    return peaks[-1] - peaks[0] <= 8


def distinct_graphs(worker: Subject) -> bool:
    """300 graphs, each with its own 4 MB constant and disposed of after use: RSS grows by under 600 MiB."""
    before, after = load("lookup").split(STAND_IN_TABLE.tobytes())
    executor, rng, sizes = worker.executor(0), np.random.default_rng(0), []
    for key in range(1, 301):
        table, index = rng.random(LARGE, "f4"), rng.integers(LARGE)
        got = worker.call(executor, keyed(before + table.tobytes() + after, key), scalar(INT32, index))
        require(np.array_equal(got, table[index]), f"graph {key} gave {got}, not {table[index]}")
        sizes.append(worker.rss_mib())
        worker.figures = [f"RSS {sizes[-1] - sizes[0]:+.0f} MiB over {key} graphs"]
    return sizes[-1] - sizes[0] < 600


def cache_key(worker: Subject) -> bool:
    """Two different graphs sent in turn under one cache key each give their own result."""
    executor, want = worker.executor(0), [13.0, 30.0] * 2
    got = [worker.call(executor, keyed(load(name), 42), scalar(FLOAT, 10)).tolist()
           for name in ("add_three", "times_three") * 2]
    worker.figures.append(f"got {got}, expected {want}")
    return got == want


def abandoned_call(worker: Subject) -> bool:
    """Four endless loops each hit a 1 s deadline: CPU is under 5% within 2 s of each, and a small call answers."""
    run_short_loop(worker)
    loads = []
    for _ in range(4):
        worker.timeout = 1
        status = status_of(lambda: run_endless_loop(worker))
        require(status == grpc.StatusCode.DEADLINE_EXCEEDED, f"an endless loop ended with {status.name}")
        time.sleep(1.5)
        loads.append(worker.stats.cpu_percent(interval=0.5))
    worker.figures.append(f"CPU {', '.join(f'{percent:.0f}%' for percent in loads)} 2 s after each deadline")
    worker.timeout, start = 5, time.monotonic()
    status = status_of(lambda: run_short_loop(worker))
    worker.figures.append(f"then a small call: {status.name} in {time.monotonic() - start:.2f} s")
    return max(loads) < 5 and status == grpc.StatusCode.OK


def bad_requests(worker: Subject) -> dict[str, Callable[[], object]]:
    """A worker may check lazily, so each action goes on to `Compute`, and bad tensors are fed to a graph."""
    executor, one, mean = worker.executor(3), scalar(FLOAT, 1), load(f"scaled_mean_{SMALL}")
    unknown = encode(1, b"987654321")

    def echo(value: bytes, on: Message = executor) -> object:
        return worker.compute(on, worker.create(on, value))

    def call(function: bytes, argument: bytes, on: Message = executor) -> object:
        return worker.invoke(on, Case(0, function, argument))

    def select_out_of_range() -> object:
        pair = worker.create(executor, struct(one, one))
        return worker.compute(
            executor, worker.rpc("CreateSelection", encode(1, pair), encode(3, 2), encode(4, executor)))

    def dispose_twice() -> object:
        ref = worker.create(executor, one)
        return [worker.rpc("Dispose", encode(1, ref), encode(2, executor)) for _ in range(2)]

    def cohort(clients: int, content: bytes = bytes(4 * SMALL)) -> bytes:
        return struct(placed(b"server", [floats(content, SMALL)], SMALL), placed(b"clients", [one] * clients))

    return {
        "garbage bytes": lambda: worker.rpc("CreateValue", b"\xff" * 64),
        "unknown value": lambda: worker.compute(executor, unknown),
        "unknown function": lambda: worker.compute(
            executor, worker.rpc("CreateCall", encode(1, unknown), encode(3, executor))),
        "unknown executor": lambda: echo(one, unknown),
        "wrong client count": lambda: call(mean, cohort(5)),
        "content shorter than shape": lambda: call(mean, cohort(3, bytes(8))),
        "huge declared shape": lambda: call(load("add_three"), floats(bytes(8), 1 << 20, 1 << 20)),
        "negative cardinality": lambda: call(mean, cohort(3), worker.executor(-3 % (1 << 64))),
        "selection out of range": select_out_of_range,
        "calling a tensor": lambda: call(one, one),
        "unknown op": lambda: call(keyed(load("add_three").replace(b"AddV2", b"NoAdd"), 0), one),
        "unknown intrinsic": lambda: call(encode(2, encode(3, encode(1, b"no_such_intrinsic"))), one),
        "nesting 10,000 deep": lambda: echo(functools.reduce(lambda inner, _: struct(inner), range(10_000), one)),
        "double dispose": dispose_twice,
    }


def malformed(worker: Subject) -> bool:
    """Each bad request is answered within 5 s, with an error if one is due, and a good round follows it.

    The error must be one that TFF's client does not retry forever, except for an unknown executor.
    Disposing of a value twice may succeed, because TFF's client does it.
    """
    allowed = {"unknown executor": grpc.StatusCode.FAILED_PRECONDITION, "double dispose": grpc.StatusCode.OK}
    requests, times, refused = bad_requests(worker), [], 0
    worker.timeout = 5
    for name, action in requests.items():
        start = time.monotonic()
        status = status_of(action)
        times.append(time.monotonic() - start)
        if status == allowed.get(name) or status not in (grpc.StatusCode.OK, *NOT_A_VERDICT):
            refused += 1
        else:
            worker.figures.append(f"{name}: {status.name}")
        require(status_of(lambda: run_round(worker, 3)) == grpc.StatusCode.OK, f"no good round after {name}")
    worker.figures.append(f"{refused} of {len(requests)} answered properly, the slowest in {max(times):.2f} s")
    return refused == len(requests) and max(times) <= 5


def many_drivers(worker: Subject) -> bool:
    """8 concurrent drivers, each with its own connection and client count, get 20 right rounds each."""
    address = f"127.0.0.1:{worker.process.args[-1].removeprefix('--port=')}"

    def drive(clients: int) -> None:
        driver = copy.copy(worker)
        with grpc.insecure_channel(address, [NO_PROXY, ("grpc.use_local_subchannel_pool", 1)]) as driver.channel:
            for seed in range(20):
                run_round(driver, clients, seed=seed)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(drive, (1, 2, 3, 5, 10, 20, 50, 100)))
    worker.figures.append(f"160 rounds right, peak {worker.peak_mib():.0f} MiB")
    return True


def same_bits(worker: Subject) -> bool:
    """A float mean over 200 clients, spread over six powers of ten, has identical bytes in 10 runs."""
    results = {run_round(worker, 200, decades=6).tobytes() for _ in range(10)}
    worker.figures.append(f"{len(results)} distinct result(s) in 10 runs")
    return len(results) == 1


def large_value(worker: Subject) -> bool:
    """A 600 MB tensor comes back unchanged, with a peak RSS of at most 3.5 times its size."""
    tensor, executor = np.random.default_rng(0).random(150_000_000, "f4"), worker.executor(0)
    ref = worker.create(executor, floats(tensor.data.cast("B"), tensor.size))
    require(np.array_equal(tensor_of(worker.compute(executor, ref)), tensor), "the tensor came back changed")
    ratio = worker.peak_mib() * MIB / tensor.nbytes
    worker.figures.append(f"peak {worker.peak_mib():.0f} MiB, {ratio:.2f} times the tensor")
    return ratio <= 3.5


def varying_cohort(worker: Subject) -> bool:
    """300 rounds of 80 to 120 clients, no executor disposed of: RSS grows by under 32 MiB after round 100."""
    sizes = []
    for seed, clients in enumerate(np.random.default_rng(0).integers(80, 121, 300).tolist()):
        run_round(worker, clients, seed=seed)
        sizes.append(worker.rss_mib())
    worker.figures.append(f"RSS {sizes[99] - sizes[0]:+.0f} MiB in warm-up, {sizes[-1] - sizes[99]:+.0f} MiB after it")
    worker.figures.append(f"{worker.stats.num_threads()} threads left")
    return sizes[-1] - sizes[99] < 32


def shutdown(worker: Subject) -> bool:
    """SIGINT during an endless call: within 5 s the process exits with 0 and the caller gets an error."""
    run_short_loop(worker)
    worker.timeout = 6  # One second of running, then the five allowed.
    with ThreadPoolExecutor(1) as pool:
        caller = pool.submit(status_of, lambda: run_endless_loop(worker))
        time.sleep(1)
        require(not caller.done(), "an endless loop ended before the signal")
        start = time.monotonic()
        worker.process.send_signal(signal.SIGINT)
        try:
            code = worker.process.wait(5)
        except subprocess.TimeoutExpired:
            raise Short("still running 5 s after SIGINT") from None
        worker.figures.append(f"exit status {code} after {time.monotonic() - start:.2f} s")
    worker.figures.append(f"the caller got {caller.result().name}")
    return code == 0 and caller.result() not in (grpc.StatusCode.OK, grpc.StatusCode.DEADLINE_EXCEEDED)


SCENARIOS = {scenario.__name__: scenario for scenario in (
    cohort_memory, threads, distinct_graphs, cache_key, abandoned_call, malformed, many_drivers, same_bits,
    large_value, varying_cohort, shutdown)}


def run(command: str, name: str) -> bool:
    worker, start, held = Subject(command), time.monotonic(), False
    try:
        held = SCENARIOS[name](worker)
    except Exception as error:  # A failed call or an unreadable reply is a verdict, whatever the cause.
        why = f"{error.code().name}: {error.details()}" if isinstance(error, grpc.RpcError) else repr(error)
        worker.figures.append(f"ended by the watchdog above {worker.ended_for}" if worker.ended_for else
                              str(error) if isinstance(error, Short) else " ".join(why.split())[:200])
    finally:
        seconds = time.monotonic() - start
        worker.channel.close()
        worker.stop()
    print(f"{'ok' if held else 'SHORT':5} {name}: {'; '.join(worker.figures)} ({seconds:.1f} s)", flush=True)
    return held


def main() -> int:
    marks = "\n".join(f"  {name}: {str(scenario.__doc__).splitlines()[0]}" for name, scenario in SCENARIOS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"scenarios:\n{marks}",
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="default: all of them")
    parser.add_argument("--worker", required=True, metavar="COMMAND", help="starts the worker; --port=N is appended")
    args = parser.parse_args()
    if unknown := [name for name in args.scenarios if name not in SCENARIOS]:
        parser.error(f"no such scenario: {', '.join(unknown)}")
    # Either signal stops the current worker, and no worker inherits an ignored SIGINT from a background shell.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    results = [run(args.worker, name) for name in args.scenarios or SCENARIOS]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
