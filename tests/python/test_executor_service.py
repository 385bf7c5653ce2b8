"""Drives muster.v1.ExecutorService with a generated client."""

import queue

import grpc
import pytest
from google.protobuf import descriptor_pb2
from sessions import Session
from wire_values import INT32, binary_op, fails, number, number_in, real


@pytest.fixture
def session(pb, worker):
    return Session(pb, worker.channel)


def test_all_six_rpcs(pb, session):
    ten, three = session.value(number(10)), session.value(number(3))
    pair = session.pair(ten, three)
    subtract = session.value({"computation": binary_op(pb, "Sub")})
    difference = session.rpc("CreateCall", function=subtract, argument=pair).ref
    by_name = session.rpc("CreateSelection", source=pair, name="b").ref
    by_index = session.rpc("CreateSelection", source=pair, index=0).ref
    assert [element.name for element in session.compute(pair).tuple.element] == ["a", "b"]

    session.rpc("Dispose", ref=[ten, three, pair, subtract])
    assert [number_in(session.compute(ref)) for ref in (difference, by_name, by_index)] == [7, 3, 10]
    assert session.rpc("RenewSession").live_references == 3


def test_a_call_may_have_no_argument(session):
    constant = {"lambda": {"result": {"literal": {"value": number(42)["array"]}}}}
    call = session.rpc("CreateCall", function=session.value({"computation": constant})).ref
    assert number_in(session.compute(call)) == 42


def test_type_and_value_errors_give_their_reason(pb, session):
    assert number_in(session.compute(session.value(real(10.0), type=INT32))) == 10
    with fails("INVALID_ARGUMENT", "10.5", "int32"):
        session.value(real(10.5), type=INT32)
    divide, zero = session.value({"computation": binary_op(pb, "FloorDiv")}), session.value(number(0))
    with fails("INVALID_ARGUMENT", "<a=int32,b=int32>", "<a=int32,b=float64>"):
        session.rpc("CreateCall", function=divide, argument=session.pair(zero, session.value(real(1))))
    with fails("INVALID_ARGUMENT", "needs an argument"):
        session.rpc("CreateCall", function=divide)
    with fails("INVALID_ARGUMENT", "index or a name"):
        session.rpc("CreateSelection", source=zero)
    with fails("INVALID_ARGUMENT", "already in use"):
        session.value(number(1), ref=session.value(number(1), ref=5))
    call = session.rpc("CreateCall", function=divide, argument=session.pair(zero, zero)).ref
    with fails("INVALID_ARGUMENT", "FloorDiv"):
        session.compute(call)


def test_disposed_unknown_and_foreign_references_are_not_found(pb, worker, session):
    disposed = session.value(number(1))
    session.rpc("Dispose", ref=[disposed])
    foreign = Session(pb, worker.channel).value(number(2))
    for ref in (disposed, foreign, 987):
        with fails("NOT_FOUND", str(ref)):
            session.compute(ref)
        with fails("NOT_FOUND", str(ref)):
            session.pair(ref, ref)
        with fails("NOT_FOUND", str(ref)):
            session.rpc("Dispose", ref=[ref])
    session.rpc("CloseSession")
    with fails("NOT_FOUND", "session"):
        session.value(number(1))


def test_a_silent_session_ends_with_its_lease_but_a_busy_one_does_not(pb, start_worker):
    with start_worker("--lease=3") as worker:
        busy = Session(pb, worker.channel, lease_seconds=60)
        assert busy.opened.lease_seconds == 3
        requests = queue.Queue()
        requests.put(pb.service.ExecuteRequest(session=busy.id))
        stream = busy.stub.Execute(iter(requests.get, None))
        ref = busy.value(number(4))

        silent = Session(pb, worker.channel)
        with pytest.raises(grpc.FutureTimeoutError):
            stream.result(timeout=5)
        with fails("NOT_FOUND", "session"):
            silent.rpc("RenewSession")
        assert number_in(busy.compute(ref)) == 4
        requests.put(None)


def test_a_value_beyond_the_default_message_limit_travels_in_chunks(pb, session):
    content = bytes(range(256)) * (24 << 10)
    array = {"dtype": "DT_UINT8", "shape": {"dim": [len(content)]}, "part": 1}
    head = pb.value.Value(array=array).SerializeToString()
    chunks = [{"part_size": [len(head), len(content)], "data": head}]
    chunks += [{"data": content[at : at + 1_000_000]} for at in range(0, len(content), 1_000_000)]

    def upload(some):
        requests = (pb.service.CreateValueRequest(session=session.id, chunk=chunk) for chunk in some)
        return session.stub.CreateValueInChunks(requests).ref

    first, *rest = session.stub.ComputeInChunks(pb.service.ComputeRequest(session=session.id, ref=upload(chunks)))
    assert pb.value.Value.FromString(first.chunk.data) == pb.value.Value(array=array)
    assert b"".join(response.chunk.data for response in rest) == content

    with fails("INVALID_ARGUMENT", "last chunk"):
        upload(chunks[:-1])
    with fails("INVALID_ARGUMENT", "past the end"):
        upload([*chunks[:-1], chunks[1]])
    with fails("INVALID_ARGUMENT", "no part"):
        upload(chunks[1:])
    with fails("RESOURCE_EXHAUSTED", "at most"):
        upload([{"part_size": [1 << 50]}])
    assert session.rpc("RenewSession").live_references == 1


def test_execute_pipelines_steps_and_keeps_failures_apart(pb, session):
    steps = [
        {"create_value": {"ref": 1, "value": number(6)}},
        {"create_value": {"ref": 2, "value": {"array": {"dtype": "DT_INT32"}}}},
        {"create_value": {"ref": 3, "value": {"computation": binary_op(pb, "Mul")}}},
        {"create_tuple": {"ref": 4, "element": [{"ref": 1}, {"ref": 1}]}},
        {"create_call": {"ref": 5, "function": 3, "argument": 4}},
        {"dispose": {"ref": [1, 3, 4]}},
        *({"compute": {"ref": ref, "id": ref}} for ref in (5, 2, 1)),
    ]
    answers = {a.id: a for a in session.stub.Execute(iter([pb.service.ExecuteRequest(open={}, step=steps)]))}
    assert number_in(answers[5].value) == 36
    assert answers[2].failure.code == grpc.StatusCode.INVALID_ARGUMENT.value[0]
    assert answers[1].failure.code == grpc.StatusCode.NOT_FOUND.value[0]

    with fails("INVALID_ARGUMENT", "already in use"):
        list(session.stub.Execute(iter([pb.service.ExecuteRequest(open={}, step=steps[:1] * 2)])))


def test_a_session_outlives_a_stream_that_joined_it(pb, session):
    steps = [{"create_value": {"ref": 1, "value": number(6)}}]
    assert list(session.stub.Execute(iter([pb.service.ExecuteRequest(session=session.id, step=steps)]))) == []
    assert number_in(session.compute(1)) == 6


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


@pytest.mark.parametrize("service", [b"", b"muster.v1.ExecutorService", b"tensorflow_federated.v0.ExecutorGroup"])
def test_health(worker, service):
    serving = b"\x08\x01"
    check = worker.channel.unary_unary("/grpc.health.v1.Health/Check")
    assert check(field(1, service)) == serving
    with fails("NOT_FOUND"):
        check(field(1, service + b"x"))
    watch = worker.channel.unary_stream("/grpc.health.v1.Health/Watch")(field(1, service))
    assert next(watch) == serving
    assert watch.cancel()


def test_reflection_lists_and_describes_the_services(pb, worker):
    reflect = worker.channel.stream_stream("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
    list_services, file_containing_symbol = 7, 4
    for described in (pb.service.DESCRIPTOR, pb.tff.DESCRIPTOR):
        (service,) = described.services_by_name.values()
        name = service.full_name.encode()
        listing, files = reflect(iter([field(list_services, b"*"), field(file_containing_symbol, name)]))
        assert name in listing
        for method in descriptor_pb2.FileDescriptorProto.FromString(described.serialized_pb).service[0].method:
            assert method.input_type.encode() in files
        assert b"muster/proto/graph.proto" in files and b"tensor_content" in files


def test_reflection_finds_files_and_methods_and_names_what_it_lacks(worker):
    reflect = worker.channel.stream_stream("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
    file_by_filename, file_containing_symbol = 3, 4
    requests = [
        field(file_by_filename, b"muster/proto/status.proto"),
        field(file_containing_symbol, b"grpc.health.v1.Health.Watch"),
        field(file_containing_symbol, b"no.Such"),
    ]
    status, health, unknown = reflect(iter(requests))
    assert b"uptime_seconds" in status and b"NOT_SERVING" in health and b"'no.Such' is not known" in unknown


@pytest.mark.parametrize("on_unix_socket", [False, True])
def test_a_client_that_names_no_session_gets_its_connections(pb, start_worker, tmp_path, on_unix_socket):
    flags = [f"--listen=unix:{tmp_path / 'socket'}"] if on_unix_socket else []
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with start_worker(*flags) as worker, grpc.insecure_channel(worker.address, options) as other_channel:
        mine, other = (pb.service_grpc.ExecutorServiceStub(channel) for channel in (worker.channel, other_channel))

        def compute(stub, ref):
            return number_in(stub.Compute(pb.service.ComputeRequest(ref=ref)).value)

        ten = mine.CreateValue(pb.service.CreateValueRequest(value=number(10))).ref
        assert compute(mine, ten) == 10
        with fails("NOT_FOUND", "its connection has none"):
            compute(other, ten)

        for stub, value in (mine, 1), (other, 2):
            stub.CreateValue(pb.service.CreateValueRequest(ref=5, value=number(value)))
        assert (compute(mine, 5), compute(other, 5)) == (1, 2)
        assert mine.RenewSession(pb.service.SessionRequest()).live_references == 2

        mine.CloseSession(pb.service.SessionRequest())
        with fails("NOT_FOUND"):
            compute(mine, ten)
        assert compute(other, 5) == 2
