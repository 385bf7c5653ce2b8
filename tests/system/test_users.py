"""What needs a second user, or a network of its own: who is admitted, and limits on threads."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OWNER, STRANGER, LIMITED = 61001, 61002, 61003  # They need no entries in /etc/passwd.
RUN = ["run", "sum_of_squares.muster", "--arg=[1,2,3]"]


@pytest.fixture(scope="module")
def folder():
    """Has the program and a computation where any user can reach them."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o1777)
        shutil.copy(os.environ["MUSTER"], f"{name}/muster")
        shutil.copy(ROOT / "tests/serialization/data/sum_of_squares.muster", name)
        yield Path(name)


def as_user(user, folder):
    return {"user": user, "group": user, "extra_groups": [], "cwd": folder, "text": True}


def run(folder, user, *arguments, **options):
    command = ["./muster", *arguments]
    return subprocess.run(command, capture_output=True, timeout=120, **as_user(user, folder), **options)


@contextlib.contextmanager
def serving(folder, *arguments, user=OWNER):
    command = ["./muster", *arguments, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, umask=0, **as_user(user, folder)) as process:
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()


def assert_refused(result):
    assert result.returncode == 1 and result.stdout == ""
    assert "admits only its own user" in result.stderr and "--insecure" in result.stderr


@pytest.mark.parametrize("listen", ["localhost", "127.0.0.2", "::1", "unix:socket"])
@pytest.mark.parametrize(("owner", "stranger"), [(OWNER, STRANGER), (OWNER, 0), (0, STRANGER)])
def test_a_worker_with_data_admits_only_its_own_user(folder, listen, owner, stranger):
    with serving(folder, "worker", "--data-root=.", f"--listen={listen}", user=owner) as address:
        for mode in ("streaming", "request-reply", "tff"):
            assert_refused(run(folder, stranger, *RUN, f"--remote={address}", f"--mode={mode}"))
        assert_refused(run(folder, stranger, *RUN, f"--workers={address}"))
        assert_refused(run(folder, stranger, "status", address))
        assert run(folder, owner, *RUN, f"--remote={address}").stdout == "14\n"


@pytest.mark.parametrize("flags", [[], ["--data-root=.", "--insecure"]])
def test_other_workers_admit_any_user(folder, flags):
    with serving(folder, "worker", *flags) as address:
        assert run(folder, STRANGER, *RUN, f"--remote={address}").stdout == "14\n"


def test_a_function_server_with_data_admits_only_its_own_user(folder):
    with serving(folder, "serve", "squares=sum_of_squares.muster", "--data-root=.") as address:
        assert_refused(run(folder, STRANGER, "call", address, "squares", "[1,2,3]"))
        assert run(folder, OWNER, "call", address, "squares", "[1,2,3]").stdout == "14\n"


def test_a_coordinator_is_no_way_in(folder):
    with serving(folder, "worker", "--data-root=.") as leaf, serving(folder, "worker", f"--workers={leaf}") as address:
        assert_refused(run(folder, STRANGER, *RUN, f"--remote={address}"))
        assert run(folder, OWNER, *RUN, f"--remote={address}").stdout == "14\n"


# Asks a master for the devices of its cluster, which makes it dial the other task.
LIST_DEVICES = """
import os, sys, grpc
channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
os.setuid(int(sys.argv[2]))  # After the imports, which that user may not read, and before the channel connects.
try:
    print(channel.unary_unary("/tensorflow.MasterService/ListDevices")(b"", timeout=60))
except grpc.RpcError as error:
    print(error.code().name, error.details())
"""


def test_a_cluster_session_on_another_worker_is_no_way_in(folder):
    with serving(folder, "worker", "--data-root=.") as reader:
        with serving(folder, "worker", f"--cluster=chief=localhost:1;reader={reader}", "--job=chief") as master:
            own, other = (
                subprocess.check_output([sys.executable, "-c", LIST_DEVICES, master, str(user)], text=True)
                for user in (OWNER, STRANGER)
            )
    assert "/job:reader" in own and "PERMISSION_DENIED" not in own
    assert other.startswith("PERMISSION_DENIED") and "admits only its own user" in other


@pytest.mark.parametrize("limit", range(1, 28, 3))
def test_with_few_threads_a_command_works_or_names_the_limit(folder, limit):
    def lower():
        resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))

    with serving(folder, "worker") as address:
        for flags in ["--threads=8"], [f"--remote={address}"], [f"--workers={address}"]:
            result = run(folder, LIMITED, *RUN, *flags, preexec_fn=lower)
            assert result.stdout == "14\n" or (result.returncode == 1 and "ulimit -u" in result.stderr), result


@pytest.mark.parametrize("limit", range(12, 24))
def test_with_few_threads_a_worker_serves_or_does_not_start(folder, limit):
    # The driver is another user, so that its threads do not count against the worker's limit.
    flags = ["--port=0", "--health-port=0", "--threads=8", "--insecure"]
    command = ["prlimit", f"--nproc={limit}", "./muster", "worker", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, **as_user(LIMITED, folder)) as worker:
        try:
            line = worker.stderr.readline()
            if "listening on" in line:
                assert run(folder, OWNER, *RUN, f"--workers={line.split()[-1]}").stdout == "14\n"
            else:
                assert "ulimit -u" in line and worker.wait(60) == 1
        finally:
            worker.kill()


@pytest.mark.parametrize(("listen", "families"), [("0.0.0.0", {"tcp"}), ("::", {"tcp6"})])
def test_a_wildcard_opens_the_family_that_was_named(folder, listen, families):
    """In a network namespace of its own, which nothing else can reach."""
    flags = [f"--listen={listen}", "--port=7000", "--insecure", "--health-port=7001"]
    command = ["unshare", "--net", folder / "muster", "worker", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as worker:
        try:
            assert b"listening on" in worker.stderr.readline()
            tables = {name: Path(f"/proc/{worker.pid}/net/{name}").read_text() for name in ("tcp", "tcp6")}
        finally:
            worker.terminate()
    assert {name for name, table in tables.items() if len(table.splitlines()) > 1} == families


def test_a_coordinator_without_tls_turns_away_the_site_of_another_user(folder):
    (folder / "doses.csv").write_text("dose,age\n" + "1.5,30\n2.5,40\n" * 20)
    command = ["./muster", *RUN[:2], "--accept=localhost:0", "--sites=1", "--timeout=60"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, **as_user(OWNER, folder)) as coordinator:
        address = coordinator.stderr.readline().split()[-1]
        command = ["./muster", "site", f"--join={address}", "--name=west", "--data=doses.csv", "--state=west"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **as_user(STRANGER, folder)) as site:
            verdict = coordinator.stderr.readline()
            site.kill()
        coordinator.kill()
    assert "admits only sites that its own user runs" in verdict
