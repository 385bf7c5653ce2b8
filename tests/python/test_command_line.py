"""The commands worker, run, inspect and ops."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from processes import MUSTER
from wire_values import INT32, binary_op, identity, named, tensor

TESTS = Path(__file__).resolve().parents[1]
SUM_OF_SQUARES = TESTS / "serialization" / "data" / "sum_of_squares.muster"


def at(placement, member):
    where = {"value": {"uri": placement}}
    return {"federated": {"placement": where, "all_equal": placement == "server", "member": member}}


@pytest.fixture
def bare(pb, tmp_path):
    def write(computation):
        path = tmp_path / "computation.pb"
        path.write_bytes(pb.value.Computation(**computation).SerializeToString())
        return path

    return write


def assert_one_line(result, *texts):
    assert result.returncode > 0
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    for text in texts:
        assert text in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no command"),
        (["wroker"], "'wroker' is not a command of muster; did you mean worker?"),
        (["trian", "--rounds=1"], "did you mean train?"),
        (["--verison"], "did you mean --version?"),
        (["worker", "--port=0", "--prot=1"], "'--prot' is not a flag of muster worker; did you mean --port?"),
        (["train", "--lr", "0.1"], "did you mean --learning-rate or --last-row?"),
        (["train", "--batch_size=5"], "did you mean --batch-size?"),
        (["split", "--outt", "folder"], "did you mean --out?"),
        (["train", "--zzzzzz"], "'muster train --help' lists them"),
        (["worker", "--port=many"], "'many'"),
        (["worker", "--port=70000"], "65535"),
        (["worker", "--port=0", "--seed=-1"], "--seed"),
        (["worker", "--port=0", "--data-root=absent"], "'absent'"),
        (["worker", "--port=0", "--tls-key=a.key"], "certificate"),
        (["inspect"], "FILE"),
        (["inspect", "absent\nfile"], "No such file"),
        (["inspect", __file__], "neither"),
        (["run", SUM_OF_SQUARES], "{int32}@CLIENTS"),
        (["run", SUM_OF_SQUARES, "--arg=[1,"], "JSON"),
        (["run", SUM_OF_SQUARES, "--arg=@absent"], "'absent'"),
        (["run", SUM_OF_SQUARES, "--arg=[1]", "--clients=2"], "2"),
        (["run", SUM_OF_SQUARES, "--arg=[1]", "--mode=tff"], "--remote"),
        (["run", SUM_OF_SQUARES, "--arg=[1]", "--tls-ca=ca.pem"], "--workers"),
        (["train", "--tls-ca=ca.pem"], "--workers"),
    ],
)
def test_a_mistake_gets_one_line(muster, arguments, cause):
    assert_one_line(muster(*arguments), cause)


def test_ops_are_listed_one_a_line(muster):
    ops = muster("ops").stdout.splitlines()
    assert ops == sorted(ops)
    assert {"AddV2", "Conv2D", "ReduceDataset"} <= set(ops)


def test_inspect(pb, muster, bare):
    lines = muster("inspect", SUM_OF_SQUARES).stdout.splitlines()
    assert lines[0] == "type: ({int32}@CLIENTS -> int32@SERVER)"
    assert {"structure:", "  federated_sum 1", "  Mul 1"} <= set(lines)
    assert "  NoSuchOp 1 (not supported)" in muster("inspect", bare(binary_op(pb, "NoSuchOp"))).stdout
    assert "value: <plain=" in muster("inspect", SUM_OF_SQUARES.with_name("version_1.muster")).stdout


def test_run_takes_an_argument_by_name_by_position_or_from_a_file(pb, muster, bare, tmp_path):
    (tmp_path / "argument").write_text("[10.0, 3]")
    for argument in ('{"b": 3, "a": 10}', "[10, 3]", f"@{tmp_path}/argument"):
        assert muster("run", bare(binary_op(pb, "Sub")), "--arg", argument).stdout == "7\n"


@pytest.mark.parametrize(
    ("of", "value"),
    [
        (tensor("DT_FLOAT", -1, 2), [[0.1, "NaN"], ["-Infinity", 1e30]]),
        (tensor("DT_HALF", -1, 2), []),
        (tensor("DT_UINT64"), 2**64 - 1),
        (tensor("DT_INT8", 2), [-128, 65]),
        (tensor("DT_COMPLEX64"), {"real": 1, "imag": -2.5}),
        (tensor("DT_STRING", 2), ['é"\n', {"base64": "/w=="}]),
        ({"sequence": {"element": named(z=tensor("DT_BOOL"), a=INT32)}}, [{"z": True, "a": 1}, {"z": False, "a": 2}]),
        (named(model=at("server", INT32), data=at("clients", INT32)), {"model": 1, "data": [2, 3]}),
    ],
)
def test_json_comes_back_unchanged(muster, bare, of, value):
    assert json.loads(muster("run", bare(identity(of)), "--arg", json.dumps(value)).stdout) == value


@pytest.mark.parametrize(
    ("dtype", "text"),
    [("DT_FLOAT", "[0.1,6,-0.0,1e-45,3.4028235e+38]"), ("DT_DOUBLE", "[0.30000000000000004,-7,5e-324,1e+300]")],
)
def test_floats_are_printed_in_their_shortest_form(muster, bare, dtype, text):
    assert muster("run", bare(identity(tensor(dtype, -1))), "--arg", text).stdout.strip() == text


@pytest.mark.parametrize(
    ("of", "text", "cause"),
    [
        (INT32, "10.5", "10.5"),
        (INT32, "3000000000", "int32"),
        (INT32, '"1"', "int32"),
        (tensor("DT_HALF"), "1e9", "float16"),
        (tensor("DT_INT32", 3), "[1, 2]", "int32[3]"),
        (tensor("DT_INT32", -1, -1), "[[1, 2], [3]]", "differ in length"),
        (named(a=INT32), '{"b": 1}', "'a'"),
        pytest.param(INT32, "[" * 50_000 + "]" * 50_000, "int32", id="deep"),
    ],
)
def test_json_that_does_not_fit_is_refused(muster, bare, of, text, cause):
    assert_one_line(muster("run", bare(identity(of)), "--arg", text), cause)


@pytest.mark.parametrize("mode", ["streaming", "request-reply", "tff"])
def test_run_on_a_worker(muster, worker, mode):
    assert muster("run", SUM_OF_SQUARES, "--arg=[1,2,3]", "--remote", worker.address, "--mode", mode).stdout == "14\n"


def test_mutual_tls(muster, start_worker, tmp_path):
    subprocess.run([TESTS / "support" / "make_certificates.sh", tmp_path], check=True)
    server, client = ([f"--tls-cert={tmp_path}/{n}.pem", f"--tls-key={tmp_path}/{n}.key"] for n in ("server", "client"))
    trust = f"--tls-ca={tmp_path}/ca.pem"
    with start_worker(*server, f"--tls-client-ca={tmp_path}/ca.pem") as worker:
        run = ["run", SUM_OF_SQUARES, "--arg=[3]", "--remote", worker.address]
        assert muster(*run, trust, *client).stdout == "9\n"
        assert_one_line(muster(*run, trust), worker.address, "client certificate")
        assert_one_line(muster(*run), worker.address, "expects TLS")


def has_ipv6():
    try:
        with socket.socket(socket.AF_INET6) as probe:
            probe.bind(("::1", 0))
    except OSError:
        return False
    return True


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_worker_takes_tffs_flags_listens_on_loopback_and_stops_cleanly(muster, start_worker, stop):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--max_concurrent_computation_calls=-1", "--grpc_max_message_length_megabytes=10000"]
    with start_worker(f"--port={port}", *flags) as worker:
        for host in ["127.0.0.1", "localhost"] + ["[::1]"] * has_ipv6():
            assert muster("run", SUM_OF_SQUARES, "--arg=[2]", f"--remote={host}:{port}").stdout == "4\n"
        assert_one_line(muster("worker", f"--port={port}"), "in use")
        worker.process.send_signal(stop)
        assert worker.process.wait(30) == 0


@pytest.mark.parametrize(("flags", "port"), [([], 10007), (["--port=10000"], 10000)])
def test_a_port_that_is_given_wins_over_the_clusters(flags, port):
    host = socket.inet_ntoa(bytes([127]) + (os.getpid() + 256).to_bytes(3))  # A loopback address of this run's own.
    command = [MUSTER, "worker", f"--listen={host}", f"--cluster=ps={host}:10007", "--job=ps", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        line = worker.stderr.readline()
        worker.terminate()
    assert line.endswith(f"listening on {host}:{port}\n")


def test_rounds_that_cannot_be_printed_are_a_failure(tmp_path):
    (tmp_path / "t.csv").write_text("x,label\n" + "".join(f"{x % 7},{x % 2}\n" for x in range(40)))
    command = [MUSTER, "train", "--json", "--rounds=1", "--data", tmp_path / "t.csv"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=60)
    assert result.returncode == 1 and "standard output" in result.stderr
