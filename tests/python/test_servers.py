"""Servers keep serving, open what they were told to, and say what they are."""

import contextlib
import fcntl
import json
import os
import queue
import socket
import subprocess
from concurrent import futures

import grpc
import psutil
import pytest
from processes import MUSTER, listening, until
from test_command_line import SUM_OF_SQUARES, assert_one_line
from test_operations import NOT_SERVING, SERVING, health, next_address, scrape
from wire_values import fails

SERVERS = [["worker"], ["serve", f"squares={SUM_OF_SQUARES}"]]
each_server = pytest.mark.parametrize("command", SERVERS, ids=["worker", "serve"])


def connect(address):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(address, options)


def has_ipv6_loopback():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def descriptors(soft, hard):
    """A prefix for a command. With `preexec_fn`, gRPC's own threads would run in the child and could abort it."""
    return ["prlimit", f"--nofile={soft}:{hard}"]


@contextlib.contextmanager
def started(*arguments, under=(), **options):
    with subprocess.Popen([*under, MUSTER, *arguments], stdin=subprocess.DEVNULL, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def flood(address, count):
    host, port = address.rsplit(":", 1)
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(socket.create_connection((host, int(port))))
        yield


@each_server
def test_a_server_that_ran_out_of_descriptors_says_so_and_recovers(muster, command):
    flags = ["--port=0", "--health-port=0", "--metrics-port=0"]
    with started(*command, *flags, stderr=subprocess.PIPE, under=descriptors(64, 64)) as server:
        address, probes, url = (next_address(server) for _ in range(3))
        with connect(probes) as watcher:
            watch = watcher.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=300)
            assert next(watch) == SERVING
            with flood(address, 100), connect(probes) as late:
                assert next(watch) == health(late) == NOT_SERVING
                assert "limit of 64 open files" in server.stderr.readline()
                assert scrape(url)["muster_draining"] == 0
            assert next(watch) == SERVING
            until(lambda: muster("status", address).returncode == 0)
            until(lambda: health(watcher) == SERVING)


def test_the_health_and_metrics_ports_recover_too():
    flags = ["--port=0", "--health-port=0", "--metrics-port=0"]
    with started("worker", *flags, stderr=subprocess.PIPE, under=descriptors(64, 64)) as server:
        _, probes, url = (next_address(server) for _ in range(3))
        with flood(probes, 100), flood(url.split("/")[2], 100):
            assert "have to wait" in server.stderr.readline()
        with connect(probes) as channel:
            grpc.channel_ready_future(channel).result(120)
            until(lambda: health(channel) == SERVING)
        until(lambda: len(psutil.Process(server.pid).net_connections()) < 10)
        assert scrape(url)["muster_sessions"] == 0


@each_server
def test_the_soft_limit_on_descriptors_is_raised(command):
    with started(*command, "--port=0", stderr=subprocess.PIPE, under=descriptors(32, 512)) as server:
        address = next_address(server)
        with flood(address, 100), connect(address) as channel:
            assert health(channel) == SERVING


@pytest.mark.parametrize("limit", [5, 8, 12])
def test_too_few_descriptors_are_named(worker, limit):
    run = ["run", SUM_OF_SQUARES, "--arg=[1]"]
    for arguments in (
        [*run, f"--remote={worker.address}"],
        [*run, f"--workers={worker.address}"],
        ["status", worker.address],
        ["call", worker.address, "squares", "[1]"],
        *([*command, "--port=0"] for command in SERVERS),
    ):
        command = [*descriptors(limit, limit), MUSTER, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert_one_line(result, f"limit of {limit} open files")


@pytest.mark.skipif(not has_ipv6_loopback(), reason="this machine has no ::1")
def test_a_fixed_metrics_port_is_on_both_loopback_addresses():
    port = free_port()
    with listening("worker", f"--metrics-port={port}"):
        for host in ("127.0.0.1", "[::1]"):
            assert scrape(f"http://{host}:{port}/metrics?from=test")["muster_sessions"] == 0
    with listening("worker", "--metrics-listen=::1", "--metrics-port=0") as worker:
        url = next_address(worker.process)
        assert url.startswith("http://[::1]:") and scrape(url)["muster_sessions"] == 0


def test_silent_and_garbled_connections_do_not_hold_up_the_metrics():
    with listening("worker", "--metrics-port=0") as worker:
        url = next_address(worker.process)
        host, port = url.split("/")[2].split(":")
        with flood(f"{host}:{port}", 50), socket.create_connection((host, int(port))) as garbled:
            garbled.sendall(b"\x00\xff no request\r\n\r\n")
            assert scrape(url)["muster_sessions"] == 0


def log_a_line(address):
    """Has a coordinator log the loss of one of its workers."""
    command = [MUSTER, "run", SUM_OF_SQUARES, "--arg=[1,2,3]", f"--remote={address}"]
    assert subprocess.run(command, capture_output=True, text=True, timeout=120).stdout == "14\n"


@pytest.mark.parametrize("reader", ["gone", "stuck"])
def test_a_worker_does_not_depend_on_the_reader_of_its_log(worker, tmp_path, reader):
    pool = f"--workers=unix:{tmp_path}/absent,{worker.address}"
    read_end, write_end = os.pipe()
    with started("worker", "--port=0", pool, stderr=write_end) as coordinator, open(read_end) as log:
        address = log.readline().split()[-1]
        if reader == "gone":
            log.close()
        else:
            os.write(write_end, b"\n" * fcntl.fcntl(write_end, fcntl.F_GETPIPE_SZ))
        os.close(write_end)
        log_a_line(address)
        assert coordinator.poll() is None


def test_a_closed_standard_error_is_not_replaced_by_a_socket(tmp_path):
    path = tmp_path / "socket"
    with started("worker", f"--listen=unix:{path}", under=["sh", "-c", 'exec "$@" 2>&-', "sh"]) as worker:
        until(path.exists)
        assert os.readlink(f"/proc/{worker.pid}/fd/2") == "/dev/null"


@each_server
def test_a_unix_socket_that_cannot_be_made_names_the_systems_error(muster, command, tmp_path):
    assert_one_line(muster(*command, f"--listen=unix:{tmp_path}/absent/socket"), "absent/socket", "No such file")
    (tmp_path / "file").write_text("kept")
    assert_one_line(muster(*command, f"--listen=unix:{tmp_path}/file"), "in use")
    assert (tmp_path / "file").read_text() == "kept"


def test_the_socket_of_a_killed_worker_is_taken_over_and_removed_at_the_end(tmp_path):
    path = tmp_path / "socket"
    with started("worker", f"--listen=unix:{path}", stderr=subprocess.PIPE) as killed:
        next_address(killed)
    assert path.exists()
    with listening("worker", f"--listen=unix:{path}") as worker, connect(worker.address) as channel:
        assert health(channel) == SERVING
    assert not path.exists()


def test_the_status_gives_the_numerics_class(muster):
    with started("worker", "--port=0", stderr=subprocess.PIPE, under=["env", "MUSTER_MAX_ISA=SSE41"]) as worker:
        address = next_address(worker)
        numerics = json.loads(muster("status", "--json", address).stdout)["numerics"]
        assert numerics.startswith("SSE41-") and muster("status", address).stdout.split()[-1] == numerics


def test_many_reflection_streams_are_open_at_once(worker):
    reflect = worker.channel.stream_stream("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
    list_services = b"\x3a\x01*"
    requests, streams = [queue.Queue() for _ in range(40)], []
    try:
        for pending in requests:
            pending.put(list_services)
            streams.append(reflect(iter(pending.get, None), timeout=120))
            assert b"muster.v1.ExecutorService" in next(streams[-1])
    finally:
        for pending in requests:
            pending.put(None)


def test_the_wrong_kind_of_muster_server_is_named(muster):
    run = ["run", SUM_OF_SQUARES, "--arg=[1]"]
    with listening(*SERVERS[1], "--health-port=0") as functions, listening("worker") as worker:
        remote = f"--remote={functions.address}"
        for flags in [remote], [remote, "--mode=request-reply"], [remote, "--mode=tff"]:
            assert_one_line(muster(*run, *flags), functions.address, "function server", "muster call")
        assert "function server" in muster(*run, f"--workers={functions.address}").stderr.splitlines()[-1]
        assert_one_line(muster("status", next_address(functions.process)), "--health-port")
        with connect(worker.address) as channel, fails("UNIMPLEMENTED", "Muster worker"):
            channel.unary_unary("/muster.v1.FunctionService/Call")(b"", timeout=60)


@pytest.mark.parametrize(("is_tff", "texts"), [(True, ["TFF's own worker", "--mode tff"]), (False, ["neither"])])
def test_another_projects_server_is_named(muster, is_tff, texts):
    class Refusing(grpc.GenericRpcHandler):
        """Answers as gRPC's C++ server does, which gives no message for a method that it lacks."""

        def service(self, call):
            known = is_tff and call.method.startswith("/tensorflow_federated.")
            code = grpc.StatusCode.FAILED_PRECONDITION if known else grpc.StatusCode.UNIMPLEMENTED
            return grpc.stream_stream_rpc_method_handler(lambda _, context: context.abort(code, ""))

    server = grpc.server(futures.ThreadPoolExecutor(2), [Refusing()])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        for mode in ("streaming", "request-reply"):
            assert_one_line(muster("run", SUM_OF_SQUARES, "--arg=[1]", f"--remote={address}", f"--mode={mode}"), *texts)
        assert_one_line(muster("status", address), *texts)
    finally:
        server.stop(None)


@pytest.mark.parametrize("command", [*SERVERS, ["worker", "--insecure"]], ids=["worker", "serve", "insecure"])
def test_a_server_with_data_refuses_calls_on_behalf_of_another_user(command, tmp_path):
    """Real other users need root, and are in tests/system/test_users.py."""
    with listening(*command, f"--data-root={tmp_path}") as server, connect(server.address) as channel:
        assert health(channel) == SERVING
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        with contextlib.nullcontext() if "--insecure" in command else fails("PERMISSION_DENIED", "its own user"):
            assert check(b"", timeout=60, metadata=[("muster-for-another-user", "1")]) == SERVING
