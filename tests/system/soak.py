"""Runs mixed traffic on a pool while drivers and workers are killed and one worker is stalled.

It passes if every result is right, and the memory, threads and open files of the processes that live throughout
level off.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import psutil

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "conformance"))

import replay  # noqa: E402
import stress  # noqa: E402
from wire import Case  # noqa: E402

MUSTER = os.environ.get("MUSTER", str(HERE.parents[1] / "build" / "muster"))
TRAIN = [MUSTER, "train", "--model=softmax", "--clients=1000", "--cohort=40", "--rounds=6", "--eval-every=0", "--json"]
PATIENCE = ["--worker-timeout=4", "--patience=60"]

# How far the median of the last third may lie above that of the middle third.
SLACK = {"MiB": 16, "threads": 4, "files": 4}


class Peer:
    """A worker that comes back on its port."""

    def __init__(self) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.start()

    def start(self) -> None:
        command = [MUSTER, "worker", f"--port={self.port}", "--threads=1", "--lease=5"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Coordinator(replay.Worker):
    """As the stress scenarios' worker, without their watchdog."""

    call = stress.Subject.call


class Soak:
    def __init__(self, stack: contextlib.ExitStack, pause: float) -> None:
        self.pause, self.over = pause, threading.Event()
        self.counts: collections.Counter[str] = collections.Counter()
        self.steady, self.victim, self.stalled = peers = [Peer() for _ in range(3)]
        for peer in peers:
            stack.callback(peer.kill)
        self.pool = ["--workers=" + ",".join(f"127.0.0.1:{peer.port}" for peer in peers), *PATIENCE]
        self.coordinator = Coordinator(" ".join([MUSTER, "worker", *self.pool]))
        stack.callback(self.coordinator.stop)
        self.cases = [Case.load(path) for path in sorted((HERE.parent / "conformance" / "cases").glob("*.case"))]
        self.local_hash = last_hash(subprocess.run(TRAIN, capture_output=True, text=True, check=True).stdout)
        self.samples: dict[tuple[str, str], list[float]] = collections.defaultdict(list)

    def train(self, chance: random.Random) -> str:
        command = [*TRAIN, *self.pool]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:
            assert driver.stdout
            if chance.random() < 0.4:
                driver.stdout.readline()
                driver.kill()
                return "drivers killed"
            output, log = driver.communicate()
        stress.require(driver.returncode == 0 and last_hash(output) == self.local_hash, f"training went wrong: {log}")
        return "trainings right"

    def call_as_tff(self, chance: random.Random) -> str:
        if chance.random() < 0.5:
            stress.run_round(self.coordinator, chance.randint(1, 300), seed=chance.randrange(1000))
        else:
            why = replay.check(self.coordinator, chance.choice(self.cases))
            stress.require(why is None, f"a recorded call went wrong: {why}")
        return "TFF calls right"

    def abandon(self, _: random.Random) -> str:
        status = stress.status_of(lambda: loop_at_clients(self.coordinator, seconds=0.1))
        stress.require(status == grpc.StatusCode.DEADLINE_EXCEEDED, f"an endless loop ended with {status.name}")
        return "endless loops abandoned"

    def kill_worker(self, chance: random.Random) -> str:
        self.victim.kill()
        self.over.wait(chance.uniform(0, 2))
        self.victim.start()
        return "workers killed"

    def stall_worker(self, chance: random.Random) -> str:
        self.stalled.process.send_signal(signal.SIGSTOP)
        self.over.wait(chance.uniform(1, 8))
        self.stalled.process.send_signal(signal.SIGCONT)
        return "stalls"

    def sample(self, _: random.Random) -> str:
        for name, of in (("coordinator", self.coordinator), ("steady", self.steady), ("stalled", self.stalled)):
            process = psutil.Process(of.process.pid)
            self.samples[name, "MiB"].append(process.memory_info().rss / (1 << 20))
            self.samples[name, "threads"].append(process.num_threads())
            self.samples[name, "files"].append(process.num_fds())
        return "samples"

    def repeat(self, step: Callable[[random.Random], str], seconds_between: float) -> None:
        chance = random.Random(step.__name__)
        try:
            while not self.over.wait(chance.uniform(0, 2 * seconds_between)):
                self.counts[step(chance)] += 1
        finally:
            self.over.set()

    def run(self, seconds: float) -> None:
        steps = [(self.train, 8 * self.pause), (self.call_as_tff, self.pause), (self.abandon, 10 * self.pause)]
        steps += [(self.kill_worker, 5), (self.stall_worker, 10), (self.sample, 0.5)]
        with ThreadPoolExecutor(len(steps)) as threads:
            running = [threads.submit(self.repeat, *step) for step in steps]
            try:
                self.over.wait(seconds)
            finally:
                self.over.set()
        for one in running:
            one.result()

    def report(self) -> bool:
        print(", ".join(f"{count} {what}" for what, count in sorted(self.counts.items())))
        level = True
        for (name, unit), values in self.samples.items():
            third = len(values) // 3
            first, middle, last = (statistics.median(values[i * third : (i + 1) * third]) for i in range(3))
            rising = last > middle + SLACK[unit]
            print(f"{name} {unit}, by thirds: {first:.0f}, {middle:.0f}, {last:.0f}{' RISING' if rising else ''}")
            level &= not rising
        return level


def last_hash(output: str) -> str:
    return str(json.loads(output.splitlines()[-1])["weights_hash"])


def loop_at_clients(worker: replay.Worker, seconds: float) -> None:
    """Starts an endless loop at each of four clients, and gives up on it without disposing of anything."""
    encode, executor = stress.encode, worker.executor(4)
    kind = encode(1, encode(2, encode(1, b"clients"))) + encode(3, encode(4, encode(1, stress.INT64)))
    steps = encode(5, encode(1, kind) + encode(2, stress.scalar(stress.INT64, stress.ENDLESS)) * 4)
    values = encode(2, encode(3, encode(1, b"federated_map"))), stress.struct(stress.load("loop"), steps)
    function, argument = (worker.rpc("CreateValue", encode(1, value), encode(2, executor)) for value in values)
    call = worker.rpc("CreateCall", encode(1, function), encode(2, argument), encode(3, executor))
    compute = worker.channel.unary_unary("/tensorflow_federated.v0.ExecutorGroup/Compute")
    compute(encode(1, call) + encode(2, executor), timeout=seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--pause", type=float, default=0.2, help="the mean seconds between TFF calls")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        soak = Soak(stack, args.pause)
        start = time.monotonic()
        soak.run(60 * args.minutes)
        print(f"{(time.monotonic() - start) / 60:.1f} minutes")
        return 0 if soak.report() else 1


if __name__ == "__main__":
    sys.exit(main())
