"""Replays calls that were recorded between TFF 0.87.0 and its own worker."""

import contextlib
from pathlib import Path

import pytest
from processes import MUSTER
from replay import Worker, check
from wire import Case, find_cases

HERE = Path(__file__).resolve().parent


@contextlib.contextmanager
def started(flags=""):
    worker = Worker(f"{MUSTER} worker {flags}")
    try:
        yield worker
    finally:
        worker.stop()


def address_of(worker):
    return "127.0.0.1:" + worker.process.args[-1].removeprefix("--port=")


def two_answers(case, flags):
    with started(flags) as worker:
        executor = worker.executor(case.clients)
        return [bytes(worker.invoke(executor, case)) for _ in range(2)]


@pytest.fixture(scope="module")
def pool():
    with started() as first, started() as second:
        yield f"--workers={address_of(first)},{address_of(second)}"


@pytest.mark.parametrize("on_pool", [False, True])
def test_answers_are_those_of_the_stock_worker(pool, on_pool):
    with started(pool if on_pool else "") as worker:
        verdicts = {path.name: check(worker, Case.load(path)) for path in find_cases([HERE / "cases"])}
    assert verdicts and verdicts == dict.fromkeys(verdicts)


@pytest.mark.parametrize("name", ["dropout", "dp_noise", "clock_seed"])
def test_a_seed_repeats_a_run_and_nothing_else_does(pool, name):
    case = Case.load(HERE / "cases" / f"{name}.case")
    seeded = two_answers(case, "--seed=1")
    assert two_answers(case, "--seed=1 --threads=3") == seeded
    assert two_answers(case, f"--seed=1 {pool}") == seeded
    others = [answer for flags in ("--seed=2", "", "") for answer in two_answers(case, flags)]
    assert len({*seeded, *others}) == 8
