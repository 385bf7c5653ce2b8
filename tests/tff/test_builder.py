"""TFF's own worker runs programs written with Muster's builder, and must give Muster's results."""

import subprocess

import grpc
import numpy as np
import pytest
from processes import BUILD
from run_program import OPTIONS
from tensorflow.python.framework import op_def_registry
from tensorflow_federated.proto.v0 import computation_pb2, executor_pb2, executor_pb2_grpc
from tensorflow_federated.python.core.impl.compiler import array
from tensorflow_federated.python.core.impl.types import dtype_utils

TIMEOUT = 120


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    subprocess.run([BUILD / "tests/builder/export_programs", folder], check=True, timeout=TIMEOUT)
    return folder


@pytest.fixture(scope="module")
def stub(stock_worker):
    with grpc.insecure_channel(stock_worker, OPTIONS) as channel:
        yield executor_pb2_grpc.ExecutorGroupStub(channel)


def read(path):
    return executor_pb2.Value.FromString(path.read_bytes())


def count_clients(value):
    if value.federated.type.placement.value.uri == "clients":
        return len(value.federated.value)
    return max((count_clients(element.value) for element in value.struct.element), default=0)


def invoke(stub, computation, argument):
    clients = executor_pb2.Cardinality(
        placement=computation_pb2.Placement(uri="clients"), cardinality=count_clients(argument)
    )
    executor = stub.GetExecutor(executor_pb2.GetExecutorRequest(cardinalities=[clients]), TIMEOUT).executor
    function_ref, argument_ref = (
        stub.CreateValue(executor_pb2.CreateValueRequest(executor=executor, value=value), TIMEOUT).value_ref
        for value in (computation, argument)
    )
    call = executor_pb2.CreateCallRequest(executor=executor, function_ref=function_ref, argument_ref=argument_ref)
    result = stub.CreateCall(call, TIMEOUT).value_ref
    return stub.Compute(executor_pb2.ComputeRequest(executor=executor, value_ref=result), TIMEOUT).value


def tensors(value):
    if value.HasField("struct"):
        return [leaf for element in value.struct.element for leaf in tensors(element.value)]
    if value.HasField("federated"):
        return [leaf for member in value.federated.value for leaf in tensors(member)]
    encoded = value.array if value.HasField("array") else value.computation.literal.value
    if not encoded.HasField("content"):
        return [np.asarray(array.from_proto(encoded))]
    return [np.frombuffer(encoded.content, dtype_utils.from_proto(encoded.dtype)).reshape(encoded.shape.dim)]


@pytest.mark.parametrize("family", ["fedavg softmax", "fedavg mlp", "fedavg cnn", "gradient", "program"])
def test_stock_worker_gives_our_result(programs, stub, family):
    folders = sorted(programs.glob(f"{family}*"))
    assert folders
    failures = []
    for folder in folders:
        try:
            theirs = tensors(invoke(stub, read(folder / "computation"), read(folder / "argument")))
            for got, ours in zip(theirs, tensors(read(folder / "result")), strict=True):
                assert (got.dtype, got.shape) == (ours.dtype, ours.shape)
                if got.dtype.kind in "OSU":
                    np.testing.assert_array_equal(got, ours)
                else:
                    np.testing.assert_allclose(got, ours, rtol=1e-4, atol=1e-5, equal_nan=False)
        except (grpc.RpcError, AssertionError) as error:
            failures.append(f"{folder.name}: {error}")
    assert not failures, "\n".join(failures)


def test_ops_name_their_outputs_as_tensorflow_does(programs):
    ours = {op: names for op, *names in map(str.split, (programs / "outputs.txt").read_text().splitlines())}
    known = {op: definition for op in ours if (definition := op_def_registry.get(op))}
    assert "MatMul" in known
    theirs = {op: [output.name for output in definition.output_arg] for op, definition in known.items()}
    assert not [f"{op}: {ours[op]} != {names}" for op, names in theirs.items() if ours[op] != names]
