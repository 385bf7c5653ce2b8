"""Drives TFF's ExecutorGroup as each version of TFF's client would, without TensorFlow."""

import re

import pytest
from wire_values import INT32, fails, named, number, number_in

CLIENTS = {"value": {"uri": "clients"}}


class Executor:
    def __init__(self, pb, channel, clients):
        self.pb, self.stub = pb.tff.Tff, pb.tff_grpc.ExecutorGroupStub(channel)
        cardinality = {"placement": {"uri": "clients"}, "cardinality": clients}
        self.id = self.stub.GetExecutor(self.pb.GetExecutor(cardinalities=[cardinality])).id

    def rpc(self, method, **fields):
        return getattr(self.stub, method)(getattr(self.pb, method)(executor=self.id, **fields))

    def echo(self, value):
        return self.rpc("Compute", value_ref=self.rpc("CreateValue", value=value).id).value


@pytest.fixture
def executor(pb, worker):
    return Executor(pb, worker.channel, 3)


def test_a_scalar_array_has_both_forms_that_tff_087_may_look_for(executor):
    result = executor.echo(number(7))
    assert (number_in(result), result.array.content) == (7, b"\x07\0\0\0")


def test_a_client_that_sends_tensor_protos_gets_them(pb, executor):
    tensor = pb.graph.TensorProto(dtype="DT_INT32", tensor_shape={}, int_val=[7])
    packed = {"type_url": "type.googleapis.com/tensorflow.TensorProto", "value": tensor.SerializeToString()}
    assert pb.graph.TensorProto.FromString(executor.echo({"tensor": packed}).tensor.value) == tensor


def test_a_client_that_has_sent_no_tensor_gets_both_encodings(pb, worker, executor):
    constant = {"lambda": {"result": {"literal": {"value": number(7)["array"]}}}}
    call = executor.rpc("CreateCall", function_ref=executor.rpc("CreateValue", value={"computation": constant}).id)
    compute = worker.channel.unary_unary("/tensorflow_federated.v0.ExecutorGroup/Compute")
    raw = compute(pb.tff.Tff.Compute(value_ref=call.id, executor=executor.id).SerializeToString())
    assert b"tensorflow.TensorProto" in raw
    assert number_in(pb.tff.Tff.Computed.FromString(raw).value) == 7


def test_a_client_that_lists_elements_gets_a_list_in_declared_order(executor):
    elements = [{"flat_value": [number(n)["array"], number(n + 1)["array"]]} for n in (1, 3)]
    result = executor.echo({"sequence": {"element_type": named(z=INT32, a=INT32), "element": elements}}).sequence
    assert [[leaf.int32_list.value[0] for leaf in element.flat_value] for element in result.element] == [[1, 2], [3, 4]]
    assert not result.HasField("dataset_graph")


def counting(pb, count, passes):
    """A leaf of no parameter, whose result is `passes` times the numbers below `count`."""

    def constant(name, n):
        tensor = {"dtype": "DT_INT64", "tensor_shape": {}, "int64_val": [n]}
        return {"name": name, "op": "Const", "attr": {"dtype": {"type": "DT_INT64"}, "value": {"tensor": tensor}}}

    nodes = [constant("start", 0), constant("stop", count), constant("step", 1), constant("passes", passes)]
    nodes.append({"name": "range", "op": "RangeDataset", "input": ["start", "stop", "step"]})
    nodes.append({"name": "repeated", "op": "RepeatDataset", "input": ["range", "passes"]})
    graph = pb.graph.GraphDef(node=nodes).SerializeToString()
    return {
        "type": {"function": {"result": {"sequence": {"element": {"tensor": {"dtype": "DT_INT64"}}}}}},
        "leaf": {
            "graph_def": {"type_url": "type.googleapis.com/tensorflow.GraphDef", "value": graph},
            "result": {"sequence": {"variant_tensor_name": "repeated:0"}},
        },
    }


def result_of(executor, computation):
    function = executor.rpc("CreateValue", value={"computation": computation}).id
    return executor.rpc("Compute", value_ref=executor.rpc("CreateCall", function_ref=function).id).value


def test_a_client_that_has_sent_no_sequence_gets_a_graph_and_a_whole_list(pb, executor):
    result = result_of(executor, counting(pb, 10000, 2)).sequence
    assert result.HasField("dataset_graph")
    assert [element.flat_value[0].int64_list.value[0] for element in result.element] == [*range(10000)] * 2


def test_an_endless_sequence_never_passes_for_a_list(pb, executor):
    result = result_of(executor, counting(pb, 3, -1)).sequence
    assert result.HasField("dataset_graph")
    assert [len(element.flat_value) for element in result.element] == [0]
    executor.echo({"sequence": {"element_type": INT32, "element": [{"flat_value": [number(1)["array"]]}]}})
    with fails("RESOURCE_EXHAUSTED", "cannot be sent as a list"):
        result_of(executor, counting(pb, 3, -1))


def test_the_log_says_why_a_sequence_has_no_list(pb, start_worker):
    with start_worker() as worker:
        result_of(Executor(pb, worker.channel, 3), counting(pb, 3, -1))
        worker.process.terminate()
        assert re.search("graph alone: .* sent as a list.* --tff-sequence-lists", worker.process.stderr.read())


def test_a_worker_for_later_clients_gives_lists_from_the_start(pb, start_worker):
    with start_worker("--tff-sequence-lists") as worker:
        executor = Executor(pb, worker.channel, 3)
        result = result_of(executor, counting(pb, 3, 1)).sequence
        assert not result.HasField("dataset_graph")
        assert [element.flat_value[0].int64_list.value[0] for element in result.element] == [0, 1, 2]
        with fails("RESOURCE_EXHAUSTED", "cannot be sent as a list"):
            result_of(executor, counting(pb, 3, -1))


def test_a_print_logs_only_its_first_lines(pb, start_worker):
    seven = {"tensor": {"dtype": "DT_INT32", "tensor_shape": {}, "int_val": [7]}}
    attrs = {"first_n": {"i": 2}, "message": {"s": b"lucky"}}
    nodes = [{"name": "x", "op": "Const", "attr": {"value": seven}}]
    nodes.append({"name": "y", "op": "Print", "input": ["x", "x"], "attr": attrs})
    graph = pb.graph.GraphDef(node=nodes).SerializeToString()
    leaf = {
        "graph_def": {"type_url": "type.googleapis.com/tensorflow.GraphDef", "value": graph},
        "result": {"tensor": {"tensor_name": "y:0"}},
    }
    with start_worker() as worker:
        executor = Executor(pb, worker.channel, 3)
        for _ in range(5):
            assert number_in(result_of(executor, {"type": {"function": {"result": INT32}}, "leaf": leaf})) == 7
        worker.process.terminate()
        assert worker.process.stderr.read().count("lucky [7]") == 2


def test_results_have_no_names_and_a_member_for_each_client(executor):
    literal = {"computation": {"literal": {"value": number(7)["array"]}}}
    everywhere = {"federated": {"type": {"placement": CLIENTS, "all_equal": True}, "value": [literal]}}
    (element,) = executor.echo({"tuple": {"element": [{"name": "x", "value": everywhere}]}}).tuple.element
    assert element.name == ""
    assert not element.value.federated.type.all_equal
    assert [number_in(member) for member in element.value.federated.value] == [7, 7, 7]


def test_structs_and_selections(executor):
    refs = [{"value_ref": executor.rpc("CreateValue", value=number(n)).id} for n in (4, 5)]
    pair = executor.rpc("CreateStruct", element=refs).id
    selections = [executor.rpc("CreateSelection", source_ref=pair, index=index).id for index in (0, 1)]
    assert [number_in(executor.rpc("Compute", value_ref=ref).value) for ref in selections] == [4, 5]
    with fails("INVALID_ARGUMENT", "-1"):
        executor.rpc("CreateSelection", source_ref=pair, index=-1)


def test_only_a_lost_executor_gives_a_code_that_tff_retries(pb, worker, executor):
    assert number_in(Executor(pb, worker.channel, 0).echo(number(1))) == 1
    with fails("INVALID_ARGUMENT", "-3"):
        Executor(pb, worker.channel, -3)
    ref = executor.rpc("CreateValue", value=number(1)).id
    executor.rpc("Dispose", value_ref=[ref, ref, {"id": "words"}])
    with fails("NOT_FOUND"):
        executor.rpc("Compute", value_ref=ref)
    with fails("INVALID_ARGUMENT", "'words'"):
        executor.rpc("Compute", value_ref={"id": "words"})
    for _ in range(2):
        executor.rpc("DisposeExecutor")
    executor.rpc("Dispose", value_ref=[ref])
    with fails("FAILED_PRECONDITION"):
        executor.echo(number(1))
