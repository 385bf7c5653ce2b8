"""Each limit, lowered: a request at it is served, one past it is refused by name, and the worker goes on."""

import contextlib
import os
import queue
import sqlite3

import greedy
import grpc
import pytest
from processes import peak_mib
from sessions import Session
from wire_values import fails, number, number_in

LOWERED = (
    "--max-tensor=1M",
    "--max-nesting=12",
    "--max-tuple-elements=63",
    "--max-graph-nodes=100",
    "--max-call-depth=5",
    "--max-clients=50",
    "--max-endless-seconds=0",
    "--max-session-values=20",
    "--max-session-bytes=3M",
    "--max-value=512K",
    "--grpc_max_message_length_megabytes=2",
)


@pytest.fixture(scope="module")
def lowered(start_worker):
    with start_worker(*LOWERED) as worker:
        yield worker


@pytest.fixture
def session(pb, lowered):
    bystander = Session(pb, lowered.channel)
    kept = bystander.value(number(5))
    yield Session(pb, lowered.channel)
    assert number_in(bystander.compute(kept)) == 5


def octets(count):
    return {"array": {"dtype": "DT_UINT8", "shape": {"dim": [count]}, "content": bytes(count)}}


def clients(count):
    return [{"placement": {"uri": "clients"}, "cardinality": count}]


@pytest.mark.parametrize(
    ("make", "most", "result", "code", "limit"),
    [
        (greedy.sum_of_ones, 1 << 18, 1 << 18, "RESOURCE_EXHAUSTED", "max-tensor"),
        (greedy.sum_of_constant, 1 << 18, 1 << 18, "RESOURCE_EXHAUSTED", "max-tensor"),
        (greedy.chain, 100, -1, "RESOURCE_EXHAUSTED", "max-graph-nodes"),
        (greedy.nested_calls, 5, 7, "INVALID_ARGUMENT", "max-call-depth"),
        (greedy.nested_loops, 4, 0, "INVALID_ARGUMENT", "max-call-depth"),
    ],
)
def test_graphs(pb, session, make, most, result, code, limit):
    assert number_in(session.call(make(pb, most))) == result
    with fails(code, limit):
        session.call(make(pb, most + 1))


def test_only_a_dataset_that_cannot_end_is_cut_short(pb, session):
    assert number_in(session.call(greedy.counted_dataset(pb, 500))) == 500
    assert number_in(session.call(greedy.counted_dataset(pb, -1, chosen=True))) == 2000
    with fails("RESOURCE_EXHAUSTED", "endless", "max-endless-seconds"):
        session.call(greedy.counted_dataset(pb, -1))


def test_nesting(session):
    value = number(1)
    for _ in range(11):
        value = {"tuple": {"element": [{"value": value}]}}
    deepest = session.value(value)
    assert session.compute(deepest).HasField("tuple")
    with fails("INVALID_ARGUMENT", "max-nesting"):
        session.compute(session.rpc("CreateTuple", element=[{"ref": deepest}]).ref)
    with fails("INVALID_ARGUMENT", "max-nesting"):
        session.value({"tuple": {"element": [{"value": value}]}})


def test_tuple_elements(session):
    assert len(session.call(greedy.doubled_tuple(5)).tuple.element) == 2
    with fails("RESOURCE_EXHAUSTED", "max-tuple-elements"):
        session.call(greedy.doubled_tuple(6))


def test_clients(pb, lowered):
    Session(pb, lowered.channel, cardinalities=clients(50))
    with fails("RESOURCE_EXHAUSTED", "51 clients", "max-clients"):
        Session(pb, lowered.channel, cardinalities=clients(51))


def test_values_of_a_session(session):
    refs = [session.value(number(n)) for n in range(20)]
    with fails("RESOURCE_EXHAUSTED", "max-session-values"):
        session.value(number(20))
    session.rpc("Dispose", ref=refs[:1])
    assert number_in(session.compute(session.value(number(20)))) == 20


def test_steps_of_a_session_that_are_yet_to_be_computed(pb, start_worker):
    def extended(start):
        ref = session.rpc("CreateCall", function=many_maps, argument=start).ref
        session.rpc("Dispose", ref=[start])
        return ref

    at_server = {"type": {"placement": {"value": {"uri": "server"}}, "all_equal": True}, "value": [number(7)]}
    with start_worker("--max-session-values=20") as worker:
        session = Session(pb, worker.channel)
        many_maps = session.value({"computation": greedy.many_maps(8192)})
        chain = session.value({"federated": at_server})
        for _ in range(8):
            chain = extended(chain)
        with fails("RESOURCE_EXHAUSTED", "65536 steps", "max-session-values"):
            session.compute(session.pair(chain, chain))
        assert number_in(session.compute(chain).federated.value[0]) == 7
        assert number_in(session.compute(extended(chain)).federated.value[0]) == 7


def test_bytes_of_a_session(session):
    refs = [session.value(octets((1 << 20) - 1000)) for _ in range(3)]
    with fails("RESOURCE_EXHAUSTED", "max-session-bytes"):
        session.value(octets(3000))
    session.rpc("Dispose", ref=refs[:1])
    assert len(session.compute(session.value(octets(3000))).array.content) == 3000


def test_a_value_in_chunks(pb, session):
    def upload(size):
        head = pb.value.Value(array={"dtype": "DT_UINT8", "shape": {"dim": [size]}, "part": 1}).SerializeToString()
        chunks = [{"part_size": [len(head), size], "data": head}, {"data": bytes(size)}]
        return session.stub.CreateValueInChunks(
            pb.service.CreateValueRequest(session=session.id, chunk=c) for c in chunks
        )

    assert upload((512 << 10) - 20).ref
    with fails("RESOURCE_EXHAUSTED", "max-value"):
        upload(512 << 10)


def test_a_message(session):
    def halves(size):
        return {"tuple": {"element": [{"value": octets(size // 2)}] * 2}}

    assert session.value(halves((2 << 20) - 200))
    with fails("RESOURCE_EXHAUSTED", "larger than max", str(2 << 20)):
        session.value(halves(2 << 20))


def test_sessions(pb, start_worker):
    with start_worker("--max-sessions=2") as worker:
        first, second = Session(pb, worker.channel), Session(pb, worker.channel)
        with fails("RESOURCE_EXHAUSTED", "max-sessions"):
            Session(pb, worker.channel)
        first.rpc("CloseSession")
        for session in (second, Session(pb, worker.channel)):
            assert number_in(session.compute(session.value(number(3)))) == 3


def test_calls_in_flight(pb, start_worker):
    def open_stream(steps):
        requests = queue.Queue()
        requests.put(pb.service.ExecuteRequest(open={}, step=steps))
        return requests, stub.Execute(iter(requests.get, None), timeout=120)

    with start_worker("--max-calls=2", "--threads=4") as worker:
        stub = pb.service_grpc.ExecutorServiceStub(worker.channel)
        endless = [{"create_value": {"ref": 1, "value": {"computation": greedy.nested_loops(pb, 0)}}}]
        endless += [{"create_call": {"ref": 2, "function": 1}}, *({"compute": {"ref": 2, "id": n}} for n in (1, 2, 3))]
        echo = [{"create_value": {"ref": 1, "value": number(4)}}, {"compute": {"ref": 1, "id": 1}}]
        streams = [open_stream(endless), open_stream(echo)]
        try:
            refused = next(streams[0][1])
            assert refused.id == 3
            assert b"max-calls" in refused.failure.message
            assert number_in(next(streams[1][1]).value) == 4
            with fails("RESOURCE_EXHAUSTED", "max-calls"):
                Session(pb, worker.channel)
            assert worker.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
        finally:
            for requests, stream in streams:
                stream.cancel()
                requests.put(None)

        def admitted():
            try:
                return Session(pb, worker.channel)
            except grpc.RpcError:
                return None

        assert any(admitted() for _ in range(10_000))


@pytest.mark.parametrize(
    ("make", "within", "result", "beyond"),
    [
        (greedy.sum_of_ones, 40 << 20, 40 << 20, 70 << 20),
        (greedy.sum_of_constant, 40 << 20, 40 << 20, 70 << 20),
        (greedy.doubled_text, 26, 1 << 26, 40),
        (greedy.tiled_text, 200_000, 100_000_000, 3_000_000),
    ],
)
@pytest.mark.skipif(os.environ.get("MUSTER_SANITIZER") == "tsan", reason="that build limits tensors alone")
def test_memory(pb, start_worker, make, within, result, beyond):
    with start_worker("--max-memory=256M") as worker:
        session = Session(pb, worker.channel)
        with fails("RESOURCE_EXHAUSTED", "256 MiB", "max-memory"):
            session.call(make(pb, beyond))
        if "MUSTER_SANITIZER" in os.environ:
            return  # Its shadow memory leaves less room.
        assert number_in(session.call(make(pb, within))) == result
        assert peak_mib(worker.process) < 256 + 64  # The program's code is resident too.


def test_a_querys_sort_neither_spills_to_disk_nor_outgrows_memory(pb, start_worker, tmp_path):
    def largest(count):
        numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
        query = f"{numbers} SELECT max(i) FROM (SELECT i, zeroblob(1000) FROM n UNION SELECT 0, 0)"
        return number_in(session.call(greedy.first_row(pb, str(tmp_path / "db"), query)))

    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("CREATE TABLE unused (x)")
    with start_worker("--max-memory=128M", f"--data-root={tmp_path}") as worker:
        session = Session(pb, worker.channel)
        with fails("RESOURCE_EXHAUSTED", "max-memory", "SQL"):
            largest(1 << 40)
        assert largest(1000) == 1000


def test_a_compressed_request_is_refused_before_it_is_inflated(pb, session):
    request = pb.service.CreateValueRequest(session=session.id, value=octets(100_000))
    with fails("UNIMPLEMENTED", "gzip"):
        session.stub.CreateValue(request, compression=grpc.Compression.Gzip)


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--max-memory=lots", "a size such as 512M"),
        ("--max-memory=512", "max-memory, in bytes, must be at least"),
        ("--max-nesting=257", "at most 256"),
        ("--max-call-depth=201", "at most 200"),
    ],
)
def test_a_limit_out_of_range_is_refused(muster, flag, complaint):
    run = muster("worker", "--port=0", flag)
    assert run.returncode != 0
    assert complaint in run.stderr
