"""Pools of real worker processes, and real signals."""

import contextlib
import json
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from processes import MUSTER

TESTS = Path(__file__).resolve().parents[1]
ROUNDS = 12
LONG = "--rounds=40"  # Its reports do not fit in the pipe.


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A small data set in IDX files."""
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for split, count in (("train", 1200), ("t10k", 50)):
        for name, array in (
            ("images-idx3", random.integers(0, 256, (count, 8, 8))),
            ("labels-idx1", random.integers(0, 4, count)),
        ):
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
            (folder / f"{split}-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())
    return folder


@pytest.fixture
def workers(start_worker):
    """Starts workers that last until the end of the test, even if they were stopped."""
    with contextlib.ExitStack() as stack:

        def start(*flags):
            worker = stack.enter_context(start_worker("--threads=1", *flags))
            stack.callback(worker.process.kill)
            return worker

        yield start


def listed(pool):
    return "--workers=" + ",".join(worker.address for worker in pool)


def train(data, *flags, after_round=lambda number, process: None):
    """Returns the exit status, the last hash and the log. Nearly all the time is spent inside rounds."""
    command = [MUSTER, "train", f"--data={data}", "--clients=24", "--cohort=12", "--epochs=2", "--eval-every=0"]
    command += [f"--rounds={ROUNDS}", "--json", *map(str, flags)]
    # With a small pipe and no buffer, a long run cannot get far ahead of the round that was last read.
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, pipesize=4096, bufsize=0) as process:
            report = {}
            for line in process.stdout:
                report = json.loads(line)
                after_round(report["round"], process)
        log.seek(0)
        return process.returncode, report.get("weights_hash"), log.read()


def paused(driver, action):
    """Acts while the driver is stopped, most likely in the middle of a round."""
    driver.send_signal(signal.SIGSTOP)
    action()
    driver.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module")
def local_hash(data):
    status, weights_hash, log = train(data)
    assert status == 0, log
    return weights_hash


@pytest.fixture(scope="module")
def long_hash(data):
    return train(data, LONG)[1]


@pytest.mark.parametrize("count", [1, 2, 4])
def test_any_number_of_workers_gives_the_local_bits(data, workers, local_hash, count):
    assert train(data, listed([workers() for _ in range(count)])) == (0, local_hash, "")


def test_two_levels_give_the_local_bits(data, workers, local_hash):
    coordinators = [workers(listed([workers(), workers()])) for _ in range(2)]
    assert train(data, listed(coordinators)) == (0, local_hash, "")


@pytest.mark.parametrize(
    ("size", "lost", "how"), [(2, 1, signal.SIGKILL), (2, 1, signal.SIGSTOP), (4, 3, signal.SIGKILL)]
)
def test_lost_workers_change_no_bit(data, workers, long_hash, size, lost, how):
    pool = [workers() for _ in range(size)]

    def strike(number, driver):
        if number == 2:
            paused(driver, lambda: [worker.process.send_signal(how) for worker in pool[:lost]])

    status, weights_hash, log = train(data, LONG, listed(pool), "--worker-timeout=4", after_round=strike)
    assert (status, weights_hash) == (0, long_hash), log
    assert all(f"lost the worker {worker.address}" in log for worker in pool[:lost])


def test_a_worker_restarted_on_its_port_is_used_again(data, workers, long_hash):
    first = workers()

    def restart():
        first.process.kill()
        first.process.wait()
        workers(f"--listen={first.address}")

    status, weights_hash, log = train(
        data, LONG, listed([first]), "--patience=30", after_round=lambda n, driver: n == 2 and paused(driver, restart)
    )
    assert (status, weights_hash) == (0, long_hash), log
    assert f"the worker {first.address} is back" in log


def test_a_killed_driver_resumes_on_a_pool(data, workers, long_hash, tmp_path):
    flags = [LONG, listed([workers(), workers()]), f"--checkpoint={tmp_path / 'run'}"]
    status, _, _ = train(data, *flags, after_round=lambda n, driver: n == 3 and driver.kill())
    assert status == -signal.SIGKILL
    rounds = []
    assert train(data, *flags, after_round=lambda n, _: rounds.append(n))[:2] == (0, long_hash)
    assert rounds[0] > 1


def test_a_driver_exits_cleanly_while_it_probes_dead_workers(data, workers):
    pool = [workers() for _ in range(4)]
    for worker in pool[1:]:
        worker.process.kill()
        worker.process.wait()
    assert [train(data, listed(pool), "--model=softmax")[0] for _ in range(20)] == [0] * 20


def test_with_no_worker_left_the_error_names_each(data, workers):
    pool = [workers(), workers()]
    for worker in pool:
        worker.process.kill()
        worker.process.wait()
    status, _, log = train(data, listed(pool), "--patience=0.2")
    assert status == 1
    assert all(text in log.splitlines()[-1] for text in ["no worker is left", *(w.address for w in pool)])


@pytest.mark.parametrize(("flag", "cause"), [("--workers=,", "at least one"), ("--workers=nonsense", "nonsense")])
def test_a_bad_list_gets_one_line(data, flag, cause):
    status, _, log = train(data, flag)
    assert status != 0 and cause in log and len(log.splitlines()) == 1


def test_data_stays_on_its_workers(data, workers, muster, tmp_path):
    assert muster("split", f"--data={data}", "--clients=24", "--workers=2", f"--out={tmp_path}").returncode == 0
    pool = [workers(f"--data-root={tmp_path / f'worker-{i}'}") for i in range(2)]
    run = [tmp_path / "driver", "--data-on-workers", "--patience=0.2"]
    status, weights_hash, log = train(*run, listed(pool))
    assert status == 0, log
    assert train(*run, listed(pool[::-1]))[1] == weights_hash

    pool[1].process.kill()
    pool[1].process.wait()
    status, _, log = train(*run, listed(pool))
    assert status == 1 and pool[1].address in log.splitlines()[-1] and "for client" in log.splitlines()[-1]
    status, _, log = train(*run, listed(pool), "--allow-missing-clients")
    assert status == 0 and "of 12 clients contributed" in log


def test_mutual_tls_applies_on_every_hop(data, workers, local_hash, tmp_path):
    subprocess.run([TESTS / "support" / "make_certificates.sh", tmp_path], check=True)
    identity = [f"--tls-cert={tmp_path / 'server.pem'}", f"--tls-key={tmp_path / 'server.key'}"]
    serving = [*identity, f"--tls-client-ca={tmp_path / 'ca.pem'}"]
    driving = [*identity, f"--tls-ca={tmp_path / 'ca.pem'}"]
    assert train(data, listed([workers(*serving, listed([workers(*serving)]))]), *driving) == (0, local_hash, "")

    over_plaintext = workers(*serving, listed([workers()]), "--patience=0.2")
    status, _, log = train(data, listed([over_plaintext]), *driving, "--patience=0.2")
    assert status == 1 and "no worker is left" in log


def test_run_takes_workers(workers, muster):
    saved = TESTS / "serialization" / "data" / "sum_of_squares.muster"
    assert muster("run", saved, "--arg=[1,2,3]", listed([workers(), workers()])).stdout == "14\n"


def test_a_worker_warns_once_of_a_client_that_diverges(workers, data):
    worker = workers("--warn-non-finite")
    train(data, listed([worker]), "--learning-rate=1e9")
    worker.process.terminate()
    assert worker.process.stderr.read().count("brought NaN or infinity") == 1
