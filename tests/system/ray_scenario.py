"""Trains on a Ray pool whose actors and workers are killed. test_ray.py runs it where there is only loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import ray
from isolation import require_loopback_only
from processes import has_ended, until

import muster

TRAIN = [os.environ["MUSTER"], "train", "--model=mlp", "--rounds=6", "--eval-every=0", "--json"]
SQUARES = muster.load(Path(__file__).resolve().parents[1] / "serialization" / "data" / "sum_of_squares.muster")


def start_ray(folder):
    require_loopback_only()
    assert ray.__version__ == "2.55.1", "check what this release of Ray contacts before running it"
    # The probe comes from the dashboard's process, which Ray starts whatever its settings say.
    ray._private.node.Node.start_api_server = lambda *_, **__: None
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(
        address="local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=folder
    )


def worker_at(address):
    for process in psutil.process_iter(["cmdline"]):
        if f"--listen={address}" in (process.info["cmdline"] or []):
            return process
    return None


def wait_for_another(address, old):
    return until(lambda: (new := worker_at(address)) != old and new)


@contextlib.contextmanager
def refusal(text):
    try:
        yield
    except muster.Error as error:
        assert text in error.details(), error
    else:
        raise AssertionError(f"no error with {text!r}")


def train_through_deaths(pool):
    first, second = addresses = list(pool)
    old = [worker_at(address) for address in addresses]
    hashes = []
    with subprocess.Popen([*TRAIN, f"--workers={pool}", "--patience=180"], stdout=subprocess.PIPE) as driver:
        for line in driver.stdout:
            hashes.append(json.loads(line)["weights_hash"])
            if len(hashes) == 1:
                # With both gone, the run can end only on workers that Ray has brought back.
                driver.send_signal(signal.SIGSTOP)
                old[0].parent().kill()  # The actor.
                old[1].kill()  # The worker alone.
                until(lambda: worker_at(first) != old[0])
                driver.send_signal(signal.SIGCONT)
                assert driver.poll() is None
    assert driver.returncode == 0
    wait_for_another(first, old[0])
    wait_for_another(second, old[1])
    assert pool.addresses == addresses
    return hashes


def restart_with_the_port_taken(pool):
    (address,) = pool.addresses
    worker = worker_at(address)
    actor = worker.parent()
    actor.suspend()  # So that Ray restarts nothing until the port is ours.
    worker.kill()
    until(lambda: has_ended(worker))
    with until(lambda: try_to_listen(address)):
        actor.kill()
        until(lambda: pool.addresses != [address])
        assert muster.Runtime(workers=pool).invoke(SQUARES, [3]) == 9


def try_to_listen(address):
    host, _, port = address.rpartition(":")
    with contextlib.suppress(OSError):
        return socket.create_server((host, int(port)))


def memory_limit(address):
    (flag,) = [flag for flag in worker_at(address).cmdline() if flag.startswith("--max-memory=")]
    return flag.partition("=")[2]


def main():
    local = [json.loads(line)["weights_hash"] for line in subprocess.check_output(TRAIN).splitlines()]
    with refusal("3 workers need 3 CPUs"):
        muster.ray.start_pool(3)
    with muster.ray.start_pool(2) as pool:
        until(lambda: ray.available_resources().get("CPU", 0) == 0)
        with refusal("free CPUs"):
            muster.ray.start_pool(1, timeout=1)
        half = str(int(ray.cluster_resources()["memory"] / 2))
        assert [memory_limit(address) for address in pool] == [half, half]
        hashes = train_through_deaths(pool)
        print(f"weights_hash: {local[-1]} locally, {hashes[-1]} on Ray")
        assert hashes == local
        with muster.Runtime(workers=pool) as runtime:
            assert runtime.invoke(SQUARES, [1, 2, 3]) == 14
        addresses = pool.addresses
    until(lambda: not any(map(worker_at, addresses)) and ray.available_resources().get("CPU") == 2)

    with refusal("is not a folder"):
        muster.ray.start_pool(1, flags=["--data-root=/no/such/folder"])
    with muster.ray.start_pool(1, flags=["--max-memory=1G"]) as pool:
        assert memory_limit(str(pool)) == "1G"
        restart_with_the_port_taken(pool)
    with muster.ray.start_pool(1, cpus=2, insecure=True) as pool:
        assert "--threads=2" in worker_at(str(pool)).cmdline()
        assert muster.Runtime(workers=pool).invoke(SQUARES, [2]) == 4


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start_ray(scratch)
        try:
            main()
        finally:
            ray.shutdown()
