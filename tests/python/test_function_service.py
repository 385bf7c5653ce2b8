"""Drives `muster serve` with a generated client, and with `muster call`."""

import contextlib
import importlib
import json
import queue
import signal
from pathlib import Path

import grpc
import pytest
from processes import listening
from wire_values import binary_op, fails, identity, named, number, number_in, real, tensor

ROOT = Path(__file__).resolve().parents[2]
SQUARES = ROOT / "tests" / "serialization" / "data" / "sum_of_squares.muster"
FULL_BATCHES = "--max-wait=1e6"  # So that a lone call stays where a test can see it.


@pytest.fixture(scope="module")
def fn(pb):
    return importlib.import_module("muster.proto.function_service_pb2")


@pytest.fixture(scope="module")
def serve(pb, tmp_path_factory):
    stubs = importlib.import_module("muster.proto.function_service_pb2_grpc")
    folder = tmp_path_factory.mktemp("functions")
    add = binary_op(pb, "AddV2")
    add["type"]["function"] = {
        "parameter": named(a=tensor("DT_INT32", 2), b=tensor("DT_INT32", 2)),
        "result": tensor("DT_INT32", 2),
    }
    pick = binary_op(pb, "Gather") | {"type": add["type"]}  # a[b], so one row can read another.
    functions = {
        "minus": binary_op(pb, "Sub"),
        "add": add,
        "pick": pick,
        "echo": identity({"tensor": {"dtype": "DT_UINT8", "unknown_rank": True}}),
        "text": identity(tensor("DT_STRING")),
        "one": identity(named(x=tensor("DT_INT32"))),
    }
    for name, computation in functions.items():
        (folder / name).write_bytes(pb.value.Computation(**computation).SerializeToString())

    @contextlib.contextmanager
    def start(*flags):
        files = [f"{name}={folder / name}" for name in functions]
        with listening("serve", *files, f"squares={SQUARES}", *flags, stop=signal.SIGINT) as server:
            with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as server.channel:
                server.stub = stubs.FunctionServiceStub(server.channel)
                yield server

    return start


@pytest.fixture(scope="module")
def server(serve):
    with serve(FULL_BATCHES) as started:
        yield started


def call(name, *numbers, **fields):
    return {"function": name, "argument": [number(n) for n in numbers], **fields}


class Stream:
    def __init__(self, fn, server):
        self.fn, self.requests = fn, queue.SimpleQueue()
        self.responses = server.stub.Stream(iter(self.requests.get, None), timeout=60)
        self.results = (result for response in self.responses for result in response.result)

    def send(self, *calls, **fields):
        self.requests.put(self.fn.FunctionRequests(call=calls, **fields))

    def take(self, count):
        return {result.id: result for result in (next(self.results) for _ in range(count))}

    def finish(self):
        self.requests.put(None)
        return list(self.results)


def test_listing_and_single_calls(fn, server):
    listed = {f.name: f for f in server.stub.ListFunctions(fn.ListFunctionsRequest()).function}
    assert list(listed) == ["add", "echo", "minus", "one", "pick", "squares", "text"]
    assert [parameter.name for parameter in listed["minus"].parameter] == ["a", "b"]
    assert (listed["minus"].batch_size, listed["add"].batch_size) == (0, 2)

    assert number_in(server.stub.Call(fn.FunctionCall(**call("minus", 10, 3))).value) == 7
    with fails("INVALID_ARGUMENT", "2 arguments", "got 1"):
        server.stub.Call(fn.FunctionCall(**call("minus", 10)))
    with fails("INVALID_ARGUMENT", "arg[1]", "int32", "float64"):
        server.stub.Call(fn.FunctionCall(function="minus", argument=[number(1), real(1)]))
    with fails("NOT_FOUND", "'plus'", "'minus'"):
        server.stub.Call(fn.FunctionCall(function="plus"))


def test_single_calls_and_streams_share_batches(fn, server):
    stream = Stream(fn, server)
    stream.send(call("add", 1, 2, id=5))
    assert number_in(server.stub.Call(fn.FunctionCall(**call("add", 10, 20)), timeout=60).value) == 30
    ((id_, value),) = [(result.id, number_in(result.value)) for result in stream.finish()]
    assert (id_, value) == (5, 3)


def test_bad_calls_spoil_neither_their_stream_nor_their_batch(fn, server):
    stream = Stream(fn, server)
    stream.send(call("add", 100, 0, id=1))
    stream.send(call("add", 100, 0, id=2), cancel=[1, 2])
    assert [result.failure.code for result in stream.take(2).values()] == [grpc.StatusCode.CANCELLED.value[0]] * 2
    stream.send(call("add", 200, 0, id=1, timeout_seconds=0.01))
    assert stream.take(1)[1].failure.code == grpc.StatusCode.DEADLINE_EXCEEDED.value[0]

    short = {"array": {"dtype": "DT_INT32", "content": b"\1"}}
    stream.send(
        call("add", 1, 2, id=1),
        {"id": 2, "function": "add", "argument": [number(1), short]},
        {"id": 3, "function": "add", "chunk": {"part_size": [100], "data": b"cut short"}},
        call("add", 1, 2, id=4, timeout_seconds=float("nan")),
        call("add", 3, 4, id=5),
    )
    results = stream.take(5)
    assert [number_in(results[i].value) for i in (1, 5)] == [3, 7]
    for i, text in {2: b"arg[1]", 3: b"chunks", 4: b"timeout"}.items():
        assert results[i].failure.code == grpc.StatusCode.INVALID_ARGUMENT.value[0]
        assert text in results[i].failure.message
    assert stream.finish() == []


def test_a_broken_stream_ends_alone(fn, server):
    stream = Stream(fn, server)
    stream.send(call("add", 1, 1, id=1), call("add", 2, 2, id=1))
    with fails("INVALID_ARGUMENT", "id 1"):
        stream.finish()
    with fails("INVALID_ARGUMENT", "malformed"):
        list(server.channel.stream_stream("/muster.v1.FunctionService/Stream")(iter([b"\x12\x7f"])))
    assert number_in(server.stub.Call(fn.FunctionCall(**call("minus", 2, 1))).value) == 1


def test_a_large_result_comes_whole_or_in_chunks(fn, server):
    content = bytes(range(256)) * 8192
    array = {"dtype": "DT_UINT8", "shape": {"dim": [len(content)]}, "content": content}
    large = {"function": "echo", "argument": [{"array": array}]}
    assert server.stub.Call(fn.FunctionCall(**large)).value.array.content == content
    stream = Stream(fn, server)
    stream.send(large)
    chunks = [result.chunk for result in stream.finish()]
    assert b"".join(chunk.data for chunk in chunks)[chunks[0].part_size[0] :] == content


def test_a_client_that_reads_late_loses_nothing(fn, server):
    stream = Stream(fn, server)
    argument = [{"array": {"dtype": "DT_UINT8", "shape": {"dim": [20_000]}, "content": bytes(20_000)}}]
    for first in range(0, 3000, 100):
        stream.send(*({"id": i, "function": "echo", "argument": argument} for i in range(first, first + 100)))
    assert number_in(server.stub.Call(fn.FunctionCall(**call("minus", 2, 1))).value) == 1
    assert sorted(result.id for result in stream.finish() if result.HasField("value")) == list(range(3000))


def test_waiting_calls_hear_that_the_server_closed(fn, serve):
    with serve(FULL_BATCHES) as server:
        stream = Stream(fn, server)
        stream.send(call("add", 1, 2, id=1), call("minus", 1, 2, id=2))
        assert list(stream.take(1)) == [2]
        server.process.send_signal(signal.SIGTERM)
        assert stream.take(1)[1].failure.message == b"server closed"
        with fails("UNAVAILABLE", "server closed"):
            stream.take(1)
        stream.requests.put(None)
        assert server.process.wait(60) == 0


@pytest.mark.parametrize(
    ("name", "argument", "result"),
    [
        ("minus", "[5, 3]", 2),
        ("minus", '{"b": 5, "a": 3}', -2),
        ("add", "[[1, 2], [10, 20]]", [11, 22]),
        ("echo", "[[1], [2]]", [[1], [2]]),
        ("text", '"a, b"', "a, b"),
        ("one", "-5", {"x": -5}),
        ("one", '{"x": 5}', {"x": 5}),
        ("squares", "[1, 2, 3]", 14),
    ],
)
def test_call_prints_json(muster, server, name, argument, result):
    done = muster("call", server.address, name, argument)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == result


def test_call_lists_functions_and_joins_batches(muster, serve):
    with serve() as server:
        assert "add(a=int32[2],b=int32[2]) -> int32[2], in batches of 2\n" in muster("call", server.address).stdout
        assert muster("call", server.address, "add", "[1, 2]").stdout == "3\n"
    with serve("--batch=off") as server:
        assert "rank 1" in muster("call", server.address, "add", "[1, 2]").stderr


def test_a_graph_that_mixes_rows_is_not_batched_whatever_the_wait(muster, serve):
    for flags in [], ["--max-wait=0.001"]:
        with serve(*flags) as server:
            assert muster("call", server.address, "pick", "[[7, 8], [1, 0]]").stdout == "[8,7]\n"
            refused = muster("call", server.address, "pick", "[7, 1]")
            assert refused.returncode == 1
            assert "Gather node 'c' may mix the rows" in refused.stderr and "--batch=on" in refused.stderr


def test_the_commands_name_their_mistakes(muster, server):
    for arguments, text in [
        (["call", server.address, "plus", "[]"], "'minus'"),
        (["call", server.address, "minus"], "takes 2 arguments, but got 0"),
        (["call", server.address, "minus", "[1, 2, 3]"], "length 3"),
        (["call", server.address, "add", "[[1, 2, 3], [1, 2]]"], "arg[0] must have shape [2], but has [3]"),
        (["call", server.address, "add", "[1, 2]", "--timeout=0.2"], "deadline"),
        (["call", "localhost:1,localhost:2", "minus", "[1, 2]"], "one address"),
        (["serve", SQUARES, "--port=0"], "NAME=FILE"),
        (["serve", "f=/no/such/file", "--port=0"], "/no/such/file"),
        (["serve", f"f={SQUARES}", f"f={SQUARES}", "--port=0"], "bound already"),
        (["serve", f"f={SQUARES}", "--port=0", "--batch=on"], "cannot batch"),
    ]:
        done = muster(*arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert text in done.stderr
