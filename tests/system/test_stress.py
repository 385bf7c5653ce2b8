"""Runs the stress scenarios on one worker, and through a coordinator whose children are watched too."""

import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import grpc
import psutil
import pytest
from processes import peak_mib
from soak import MUSTER, Coordinator, Peer, loop_at_clients, stress

STRESS = Path(stress.__file__)


def run_scenarios(command, *names):
    run = subprocess.run([sys.executable, STRESS, "--worker", command, *names], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.fixture
def pool():
    """The command of a coordinator, and its two children."""
    with contextlib.ExitStack() as stack:
        peers = [Peer(), Peer()]
        for peer in peers:
            stack.callback(peer.kill)
        command = f"{MUSTER} worker --workers=" + ",".join(f"127.0.0.1:{peer.port}" for peer in peers)
        yield command, [psutil.Process(peer.process.pid) for peer in peers]


@pytest.fixture
def coordinator(pool):
    started = Coordinator(pool[0])
    yield started
    started.stop()


def test_every_scenario_holds_on_one_worker():
    run_scenarios(f"{MUSTER} worker")


def test_every_scenario_holds_through_a_coordinator(pool):
    run_scenarios(pool[0])


def test_the_childrens_memory_and_threads_do_not_grow_with_the_cohort(pool, coordinator):
    children = pool[1]
    for seed in range(5):
        stress.run_round(coordinator, 10, stress.LARGE, seed)
    before = [(peak_mib(child), child.num_threads()) for child in children]
    stress.run_round(coordinator, 1000, stress.LARGE)
    stress.run_round(coordinator, 20_000)
    for child, (mib, threads) in zip(children, before, strict=True):
        assert peak_mib(child) <= mib + 64
        assert child.num_threads() <= threads + 8


def test_an_abandoned_loop_at_the_clients_stops_on_the_children(pool, coordinator):
    children = pool[1]
    stress.run_round(coordinator, 4)
    spent = sum(child.cpu_times().user for child in children)
    assert stress.status_of(lambda: loop_at_clients(coordinator, 2)) == grpc.StatusCode.DEADLINE_EXCEEDED
    assert sum(child.cpu_times().user for child in children) > spent + 0.1
    time.sleep(1.5)
    assert max(child.cpu_percent(interval=0.5) for child in children) < 5
    stress.run_round(coordinator, 4)


def test_connections_to_a_stalled_child_do_not_pile_up():
    steady, stalled = Peer(), Peer()
    with contextlib.ExitStack() as stack:
        for peer in (steady, stalled):
            stack.callback(peer.kill)
        workers = f"--workers=127.0.0.1:{steady.port},127.0.0.1:{stalled.port}"
        coordinator = Coordinator(f"{MUSTER} worker {workers} --worker-timeout=1 --patience=30")
        stack.callback(coordinator.stop)

        def work_for(seconds):
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                stress.run_round(coordinator, 10)
                time.sleep(0.05)

        work_for(1)
        before = psutil.Process(stalled.process.pid).num_fds()
        for seconds in (2.0, 2.4, 2.8, 3.2, 3.6, 4.0):
            stalled.process.send_signal(signal.SIGSTOP)
            work_for(seconds)
            stalled.process.send_signal(signal.SIGCONT)
            work_for(1)
        work_for(6)
        assert psutil.Process(stalled.process.pid).num_fds() <= before + 1  # One channel may be kept for a minute.
