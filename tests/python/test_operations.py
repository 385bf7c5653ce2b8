"""Traces, metrics, logs, status, help, and stopping a worker."""

import collections
import datetime
import gzip
import json
import re
import shlex
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import pytest
import test_pool
from processes import MUSTER, listening, until
from sessions import Session
from test_command_line import SUM_OF_SQUARES, assert_one_line
from test_pool import listed, paused, train
from wire_values import fails, number

data, workers = test_pool.data, test_pool.workers
LOOP = Path(__file__).resolve().parents[1] / "conformance" / "stress_inputs" / "loop.pb.gz"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def next_address(process):
    return process.stderr.readline().split()[-1]


def health(channel):
    return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60)


def scrape(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as page:
        lines = page.read().decode().splitlines()
    return {line.rpartition(" ")[0]: float(line.split()[-1]) for line in lines if not line.startswith("#")}


@pytest.fixture
def status(muster):
    return lambda worker: json.loads(muster("status", "--json", "--timeout=50", worker.address).stdout)


@pytest.fixture
def start_loop(pb, status):
    """Gives the future of a loop that is running on the worker, or that has ended already."""

    def start(worker, steps=1 << 50):
        session = Session(pb, worker.channel)
        loop = session.value(pb.value.Value.FromString(gzip.decompress(LOOP.read_bytes())))
        count = session.value({"array": {"dtype": "DT_INT64", "int64_list": {"value": [steps]}}})
        call = session.rpc("CreateCall", function=loop, argument=count).ref
        future = session.stub.Compute.future(pb.service.ComputeRequest(session=session.id, ref=call))
        until(lambda: future.done() or status(worker)["running_computations"])
        return future

    return start


class Trace:
    def __init__(self, path):
        content = json.loads(path.read_text())
        self.summary, events = content["otherData"], content["traceEvents"]
        processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
        self.spans = [{**e, "process": processes[e["pid"]]} for e in events if e["ph"] == "X"]
        open_ends = collections.defaultdict(list)
        for span in self.spans:  # A viewer drops those of a row that do not nest.
            start, ends = round(span["ts"] * 1000), open_ends[span["tid"]]
            ends[:] = [end for end in ends if end > start] + [start + round(span["dur"] * 1000)]
            assert ends == sorted(ends, reverse=True)

    def of(self, category):
        return [span for span in self.spans if span["cat"] == category]

    def clients(self):
        return collections.Counter(span["args"]["client"] for span in self.of("client"))


def test_a_trace_has_each_client_and_its_ops(muster, tmp_path):
    result = muster("run", SUM_OF_SQUARES, "--arg=[1,2,3]", "--trace", tmp_path / "trace")
    assert result.stdout == "14\n"
    trace = Trace(tmp_path / "trace")
    assert trace.clients() == {0: 1, 1: 1, 2: 1}
    assert sorted(op["args"]["client"] for op in trace.of("op") if op["name"] == "Mul") == [0, 1, 2]
    assert re.search(r"% +3 +[0-9.]+  Mul$", result.stderr, re.M)


def test_an_ops_time_leaves_out_the_ops_inside_it(data, tmp_path):
    assert train(data, "--rounds=1", "--threads=1", f"--trace={tmp_path / 'trace'}")[0] == 0
    trace = Trace(tmp_path / "trace")
    totals = {row["op"]: row for row in trace.summary["ops"]}
    assert {op: row["calls"] for op, row in totals.items()} == collections.Counter(op["name"] for op in trace.of("op"))
    loops = [op for op in trace.of("op") if op["name"] == "ReduceDataset"]
    assert loops and totals["ReduceDataset"]["microseconds"] < sum(op["dur"] for op in loops)


def test_a_drivers_trace_shows_its_workers_and_theirs(data, workers, tmp_path):
    leaf, direct = workers(f"--trace={tmp_path / 'leaf'}"), workers()
    coordinator = workers(listed([leaf]))
    for pool, name in ([direct], direct.address), ([coordinator], f"{coordinator.address} > {leaf.address}"):
        traced = train(data, listed(pool), "--rounds=2", f"--trace={tmp_path / 'driver'}")
        assert traced[:2] == train(data, "--rounds=2")[:2]
        trace = Trace(tmp_path / "driver")
        assert trace.clients() == dict.fromkeys(range(12), 2)
        assert {op["process"] for op in trace.of("op") if "client" in op["args"]} == {f"worker {name}"}
        assert sum(span["args"]["clients"] for span in trace.of("range") if span["process"] == f"worker {name}") == 24

    leaf.process.terminate()
    assert leaf.process.wait(60) == 0
    trace = Trace(tmp_path / "leaf")
    assert trace.clients() == dict.fromkeys(range(12), 2)
    assert {"Execute", "computation"} <= {call["name"] for call in trace.of("call")}


def test_a_trace_is_bounded_and_its_summary_is_whole(workers, start_loop, tmp_path):
    worker = workers(f"--trace={tmp_path / 'trace'}")
    start_loop(worker, 200_000).result()
    worker.process.terminate()
    assert "did not fit" in worker.process.stderr.read()
    text = (tmp_path / "trace").read_text()
    summary = json.loads("{" + text[text.rindex('"otherData"') :])["otherData"]
    assert text.count('"cat":"op"') == 400_000 == sum(row["calls"] for row in summary["ops"]) - summary["dropped"]
    assert '"name":"Compute"' in text


def test_an_interrupted_run_leaves_its_trace(data, tmp_path):
    def interrupt(number, driver):
        if number == 1:
            driver.send_signal(signal.SIGINT)

    flags = ["--rounds=1000000", f"--trace={tmp_path / 'trace'}"]
    assert train(data, *flags, after_round=interrupt)[0] in (-signal.SIGINT, 128 + signal.SIGINT)
    assert len(Trace(tmp_path / "trace").clients()) == 12


def test_a_trace_that_does_not_fit_on_the_disk_is_an_error(muster):
    result = muster("run", SUM_OF_SQUARES, "--arg=[1]", "--trace=/dev/full")
    assert result.returncode == 1 and "No space left" in result.stderr.splitlines()[-1]


def test_metrics_count_what_happened(pb, workers, data):
    worker = workers("--metrics-port=0")
    url = next_address(worker.process)
    assert url.startswith("http://127.0.0.1:")
    session = Session(pb, worker.channel)
    assert session.compute(session.value(number(1))) and session.value(number(2))
    with fails("NOT_FOUND"):
        session.compute(99)

    compute = 'grpc_service="muster.v1.ExecutorService",method="Compute"'
    expected = {
        f'muster_calls_total{{code="OK",{compute}}}': 1,
        f'muster_calls_total{{code="NOT_FOUND",{compute}}}': 1,
        f"muster_call_duration_seconds_count{{{compute}}}": 2,
        f"muster_calls_in_progress{{{compute}}}": 0,
        f"muster_received_messages_total{{{compute}}}": 2,
        f"muster_sent_messages_total{{{compute}}}": 1,
        'muster_computations_total{code="OK"}': 1,
        "muster_sessions": 1,
        "muster_live_values": 2,
        "muster_threads": 1,
    }
    metrics = scrape(url)
    assert {name: metrics.get(name) for name in expected} == expected

    assert 0 < metrics["muster_live_value_bytes"] < metrics["process_resident_memory_bytes"]

    train(data, listed([worker]), "--rounds=2")
    metrics = scrape(url)
    assert metrics["muster_clients_total"] == 24
    assert metrics['muster_cache_hits_total{cache="plan"}'] > metrics['muster_cache_misses_total{cache="plan"}'] > 0
    with pytest.raises(urllib.error.HTTPError, match="404"):
        scrape(url.replace("/metrics", "/etc/passwd"))


def test_metrics_show_load(workers, start_loop):
    worker = workers("--metrics-port=0")
    url = next_address(worker.process)
    loops = [start_loop(worker), start_loop(worker)]
    load = {"muster_computations_in_progress": 2, "muster_busy_threads": 1, "muster_queued_tasks": 1}
    until(lambda: load.items() <= scrape(url).items())
    assert all([loop.cancel() for loop in loops])
    until(lambda: dict.fromkeys(load, 0).items() <= scrape(url).items())


def test_a_function_server_has_metrics_and_a_status(muster, status):
    with listening("serve", f"squares={SUM_OF_SQUARES}", "--metrics-port=0") as server:
        url = next_address(server.process)
        assert muster("call", server.address, "squares", "[1,2,3]").stdout == "14\n"
        assert status(server)["state"] == "serving"
        metrics = scrape(url)
    assert metrics['muster_computations_total{code="OK"}'] == 1
    assert any(count for name, count in metrics.items() if "received_messages" in name and "FunctionService" in name)


def test_json_logs_keep_any_text_on_one_line(muster, tmp_path):
    name = 'a"b\\c\n%v{}é'
    result = muster("run", name, "--log-format=json", "--metrics-port=0", "--trace", tmp_path / "trace")
    lines = [json.loads(line) for line in result.stderr.splitlines()]
    assert result.returncode == 1 and [line["level"] for line in lines] == ["info", "info", "error"]
    assert 'a"b\\c\\x0a%v{}é' in lines[-1]["message"]
    assert datetime.datetime.fromisoformat(lines[0]["time"]).tzinfo == datetime.UTC


def test_status_has_a_row_a_server_and_names_those_that_fail(pb, muster, workers, status):
    first, second, dead = workers(), workers("--threads=3"), workers()
    dead.process.kill()
    dead.process.wait()
    Session(pb, second.channel).value(number(1))
    result = muster("status", "--timeout=50", first.address, f"{dead.address},{second.address}")
    header, *rows = (line.split() for line in result.stdout.splitlines())
    rows = [dict(zip(header, row, strict=True)) for row in rows]
    assert [(row["ADDRESS"], row["SESSIONS"], row["VALUES"], row["LOAD"]) for row in rows] == [
        (first.address, "0", "0", "0/1"),
        (second.address, "1", "1", "0/3"),
    ]
    assert rows[0]["VERSION"] == muster("--version").stdout.split()[-1]
    assert result.returncode == 1 and dead.address in result.stderr
    before, after = status(first), status(first)
    assert 0 < before["uptime_seconds"] < after["uptime_seconds"] and after["resident_bytes"] > 1 << 20


def test_status_gives_up_on_a_frozen_server(muster, workers):
    worker = workers()
    worker.process.send_signal(signal.SIGSTOP)
    assert_one_line(muster("status", "--timeout=0.2", worker.address), worker.address)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["status"], "ADDRESS"),
        (["status", ","], "no address"),
        (["status", "nonsense"], "'nonsense'"),
        (["train", "--trace=absent/trace"], "'absent/trace'"),
        (["train", "--log-format=xml"], "'xml'"),
        (["train", "--metrics-listen=localhost"], "--metrics-port"),
        (["train", "--metrics-listen=localhost:1,localhost", "--metrics-port=0"], "--metrics-listen"),
        (["worker", "--port=0", "--metrics-port=TAKEN"], "in use"),
        (["worker", "--port=0", "--health-port=TAKEN"], "in use"),
    ],
)
def test_a_mistake_gets_one_line(muster, arguments, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_one_line(muster(*(a.replace("TAKEN", str(taken.getsockname()[1])) for a in arguments)), cause)


def test_every_command_has_an_example_that_uses_its_own_flags(muster):
    commands = re.findall(r"^  ([a-z]+) ", muster("--help").stdout.partition("Subcommands:")[2].split("\n\n")[0], re.M)
    assert {"train", "worker", "status"} <= set(commands)
    for command in commands:
        usage, _, example = muster(command, "--help").stdout.partition("Example:")
        words = shlex.split(example)
        assert words[:2] == ["muster", command]
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= set(re.findall(r"--[\w-]+", usage))


def test_sigterm_lets_a_computation_finish(workers, start_loop):
    worker, steps = workers("--drain-timeout=600"), 100_000
    while (loop := start_loop(worker, steps := steps * 4)).done():
        pass
    worker.process.terminate()
    assert loop.result().value.array.int64_list.value
    assert worker.process.wait(60) == 0


def test_a_draining_worker_says_so_and_a_second_signal_ends_the_wait(pb, workers, start_loop, status):
    worker = workers("--drain-timeout=600", "--health-port=0")
    with grpc.insecure_channel(next_address(worker.process), [("grpc.enable_http_proxy", 0)]) as probes:
        watch = probes.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=120)
        assert next(watch) == health(probes) == health(worker.channel) == SERVING
        with fails("UNIMPLEMENTED"):
            Session(pb, probes)
        loop, session = start_loop(worker), Session(pb, worker.channel)

        worker.process.terminate()
        assert next(watch) == health(probes) == health(worker.channel) == NOT_SERVING
        assert status(worker)["state"] == "draining"
        with fails("UNAVAILABLE", "handed the work back"):
            session.compute(session.value(number(1)))
        assert not loop.done()

        worker.process.terminate()
        assert loop.exception().code().name == "UNAVAILABLE" and worker.process.wait(60) == 0


def test_what_outlasts_the_drain_is_handed_back(workers, start_loop):
    worker = workers("--drain-timeout=0.1")
    loop = start_loop(worker)
    worker.process.terminate()
    with fails("UNAVAILABLE", "handed the work back"):
        loop.result()
    assert worker.process.wait(60) == 0


def test_a_range_that_is_handed_back_does_not_count_as_a_try(data, workers, start_loop, status):
    """The one range goes to each stopping worker in turn. Losing that many would fail the call."""
    stopping, last = [workers("--drain-timeout=600") for _ in range(4)], workers()
    flags = ["--cohort=1", "--model=softmax", "--rounds=300"]

    def drain():
        for worker in stopping:
            loops.append(start_loop(worker))
            worker.process.terminate()
            until(lambda worker=worker: status(worker)["state"] == "draining")

    loops = []
    code, weights_hash, log = train(
        data, *flags, listed([*stopping, last]), after_round=lambda n, driver: n == 20 and paused(driver, drain)
    )
    assert log.count("handed the work back") == 4
    assert code == 0 and weights_hash == train(data, *flags)[1]


def test_idle_workers_that_stop_together_do_not_use_up_a_ranges_tries(data, workers):
    stopping, last = [workers() for _ in range(6)], workers()
    flags = ["--cohort=1", "--model=softmax", "--rounds=300"]

    def stop():
        for worker in stopping:
            worker.process.terminate()
            worker.process.wait()

    code, weights_hash, log = train(
        data, *flags, listed([*stopping, last]), after_round=lambda n, driver: n == 20 and paused(driver, stop)
    )
    assert code == 0 and weights_hash == train(data, *flags)[1] and "lost the worker" in log


def test_a_driver_counts_its_retries(data, workers, status):
    lost, kept = workers(), workers()
    command = [MUSTER, "train", f"--data={data}", "--clients=24", "--rounds=1000000", "--json", "--metrics-port=0"]
    with subprocess.Popen(
        [*command, listed([lost, kept])], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as driver:
        try:
            url = next_address(driver).decode()
            until(lambda: status(lost)["values"] > 3)
            lost.process.terminate()
            until(lambda: scrape(url)["muster_range_retries_total"] > 0)
            assert scrape(url)["muster_workers_lost_total"] == 1
        finally:
            driver.kill()
