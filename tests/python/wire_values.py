"""Messages for tests, as the dictionaries that generated classes accept."""

import contextlib

import grpc
import pytest

INT32 = {"tensor": {"dtype": "DT_INT32"}}


def number(n):
    return {"array": {"dtype": "DT_INT32", "int32_list": {"value": [n]}}}


def real(x):
    return {"array": {"dtype": "DT_DOUBLE", "float64_list": {"value": [x]}}}


def number_in(value):
    (n,) = value.array.int32_list.value
    return n


def named(**types):
    return {"tuple": {"element": [{"name": name, "value": value} for name, value in types.items()]}}


def identity(of):
    return {
        "type": {"function": {"parameter": of, "result": of}},
        "lambda": {"parameter_name": "x", "result": {"reference": {"name": "x"}}},
    }


def binary_op(pb, op):
    """A graph of type (<a=int32,b=int32> -> int32)."""
    nodes = [{"name": name, "op": "Placeholder", "attr": {"dtype": {"type": "DT_INT32"}}} for name in "ab"]
    graph = pb.graph.GraphDef(node=[*nodes, {"name": "c", "op": op, "input": ["a", "b"]}])
    a, b, c = ({"tensor": {"tensor_name": f"{name}:0"}} for name in "abc")
    packed = {"type_url": "type.googleapis.com/tensorflow.GraphDef", "value": graph.SerializeToString()}
    return {
        "type": {"function": {"parameter": named(a=INT32, b=INT32), "result": INT32}},
        "leaf": {"graph_def": packed, "parameter": {"tuple": {"element": [a, b]}}, "result": c},
    }


@contextlib.contextmanager
def fails(code, *texts):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    for text in texts:
        assert text in caught.value.details()


def tensor(dtype, *dims):
    return {"tensor": {"dtype": dtype, "dims": dims}}
