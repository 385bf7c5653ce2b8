"""Pools of real worker processes, and real signals."""

import contextlib
import gzip
import json
import os
import signal
import socket
import struct
import subprocess
import tempfile
import threading
from pathlib import Path
from unittest import mock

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


def test_a_worker_warns_once_of_a_client_that_diverges(workers, muster, pb, tmp_path):
    scaled_mean = gzip.decompress((TESTS / "conformance/stress_inputs/scaled_mean_1024.pb.gz").read_bytes())
    (tmp_path / "mean.pb").write_bytes(pb.value.Value.FromString(scaled_mean).computation.SerializeToString())
    overflowing = json.dumps({"model": [1e30] * 1024, "factors": [1, 1e30, 1e30]})
    worker = workers("--warn-non-finite")
    assert muster("run", tmp_path / "mean.pb", f"--arg={overflowing}", listed([worker])).returncode == 0
    worker.process.terminate()
    assert worker.process.stderr.read().count("brought NaN or infinity") == 1


def held_to(isa):
    """Processes that start within it have this numerics class."""
    return mock.patch.dict(os.environ, MUSTER_MAX_ISA=isa)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture(scope="module")
def narrow_hash(data, local_hash):
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the processor has too few instruction sets")
    with held_to("AVX"):
        weights_hash = train(data)[1]
    assert weights_hash != local_hash
    return weights_hash


@pytest.mark.parametrize("behind_coordinator", [False, True])
def test_a_mixed_pool_gives_the_bits_of_a_local_run(data, workers, local_hash, narrow_hash, behind_coordinator):
    with held_to("AVX"):
        narrow = workers()
    pool = [narrow, workers()]
    if behind_coordinator:
        pool = [workers(listed(pool))]

    status, weights_hash, log = train(data, listed(pool))
    assert (status, weights_hash) == (0, local_hash), log
    assert behind_coordinator or f"{narrow.address} gets no work: it has the numerics class AVX-" in log
    with held_to("AVX"):
        assert train(data, listed(pool))[:2] == (0, narrow_hash)


@pytest.mark.usefixtures("narrow_hash")
def test_avx2_and_avx512_are_one_class(data, workers, local_hash):
    with held_to("AVX2"):
        held = workers()
    for pool in [held], [held, workers()]:
        status, weights_hash, log = train(data, listed(pool))
        assert (status, weights_hash) == (0, local_hash), log
        assert "numerics class" not in log


def test_the_class_does_not_depend_on_which_worker_answers_first(data, workers, narrow_hash):
    """The driver's class is neither worker's, so the wider of theirs is chosen."""
    with held_to("SSE41"):
        prompt = workers()
    with held_to("AVX"):
        late = workers()
    late.process.send_signal(signal.SIGSTOP)
    threading.Timer(1, late.process.send_signal, [signal.SIGCONT]).start()
    status, weights_hash, log = train(data, listed([prompt, late]))
    assert (status, weights_hash) == (0, narrow_hash), log
    assert "the run keeps to the numerics class AVX-" in log


@pytest.mark.usefixtures("narrow_hash")
def test_a_run_does_not_move_to_another_class(data, workers):
    first = workers()

    def replace():
        first.process.kill()
        first.process.wait()
        with held_to("AVX"):
            workers(f"--listen={first.address}")

    status, _, log = train(
        data, LONG, listed([first]), "--patience=2", after_round=lambda n, driver: n == 2 and paused(driver, replace)
    )
    assert status == 1
    assert all(text in log.splitlines()[-1] for text in [first.address, "numerics class AVX-", "MUSTER_MAX_ISA"])


@pytest.mark.usefixtures("narrow_hash")
def test_data_that_only_another_class_holds_is_never_left_out(data, workers, muster, tmp_path):
    assert muster("split", f"--data={data}", "--clients=24", "--workers=2", f"--out={tmp_path}").returncode == 0
    pool = [workers(f"--data-root={tmp_path / 'worker-0'}")]
    with held_to("AVX"):
        pool.append(workers(f"--data-root={tmp_path / 'worker-1'}"))
    status, _, log = train(tmp_path / "driver", "--data-on-workers", "--allow-missing-clients", listed(pool))
    assert status == 1 and f"{pool[1].address} holds" in log and "MUSTER_MAX_ISA" in log.splitlines()[-1]


def test_an_unknown_instruction_set_is_refused(data):
    with held_to("AVX3"):
        status, _, log = train(data)
    assert status == 1 and "MUSTER_MAX_ISA must be" in log and "'AVX3'" in log


def test_coordinators_skip_themselves_and_each_other(data, workers, local_hash):
    first, second = free_address(), free_address()
    ring = [
        workers(f"--listen={first}", f"--workers={first},{second}"),
        workers(f"--listen={second}", f"--workers={first},{workers().address}"),
    ]
    for entry in ring:
        assert train(data, listed([entry])) == (0, local_hash, "")


def test_a_run_outlives_the_workers_of_one_coordinator(data, workers, long_hash):
    doomed = workers()
    pool = [workers(listed([worker]), "--patience=3600") for worker in (doomed, workers())]
    status, weights_hash, log = train(
        data, LONG, listed(pool), after_round=lambda n, driver: n == 2 and paused(driver, doomed.process.kill)
    )
    assert (status, weights_hash) == (0, long_hash), log


def test_a_driver_that_is_out_of_memory_blames_no_worker(workers, muster, tmp_path):
    wide = tmp_path / "wide.npz"
    np.savez(wide, x=np.random.default_rng(0).integers(0, 256, (40, 26214), dtype=np.uint8), y=np.arange(40) % 2)
    flags = [f"--data={wide}", "--clients=8", "--epochs=1", "--rounds=2", "--learning-rate=1e-4"]
    pool = listed([workers(), workers()])
    logs = [muster("train", *flags, pool, f"--max-memory={limit}M").stderr for limit in (60, 80, 100, 120)]
    assert any("(max-memory)" in log for log in logs)
    assert not any("lost the worker" in log or "is unavailable" in log for log in logs)
