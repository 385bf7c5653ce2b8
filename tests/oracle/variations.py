"""New cases, made from the golden ones of an op or from a golden graph. audit.py runs them."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import Array, array, supported
from recorder import CLOSE, SHAPE_ONLY, Cases, Check, eager_attr
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.framework import op_def_registry

SEEDS_PER_OP = 3
VARIATIONS_PER_GRAPH = 12


@dataclasses.dataclass(frozen=True)
class Call:
    """An op's inputs, with a list for each argument, and its attributes."""

    definition: Any
    inputs: list[list[Array]]
    attrs: dict[str, Any]

    def changed(self, inputs: list[list[Array]] | None = None, **attrs: Any) -> "Call":
        return Call(self.definition, self.inputs if inputs is None else inputs, self.attrs | attrs)

    def arguments(self) -> list[Any]:
        pairs = zip(self.definition.input_arg, self.inputs, strict=True)
        return [values if a.number_attr or a.type_list_attr else values[0] for a, values in pairs]


def read_call(case: Any) -> Call:
    definition = op_def_registry.get(case.op)
    attrs = {name: eager_attr(value) for name, value in GraphDef.FromString(case.attr["graph"].s).node[-1].attr.items()}
    flat = (tf.make_ndarray(tensor) for tensor in case.attr["inputs"].list.tensor)
    counts = (
        attrs[a.number_attr] if a.number_attr else len(attrs[a.type_list_attr]) if a.type_list_attr else 1
        for a in definition.input_arg
    )
    return Call(definition, [[next(flat) for _ in range(count)] for count in counts], attrs)


def converted(values: Array, dtype: tf.DType) -> Array:
    if dtype == tf.string:
        return array(np.vectorize(lambda x: repr(x).encode(), [object])(values), dtype)
    if values.dtype == object:
        return array(np.vectorize(len, [int])(values), dtype)
    real = np.real(values).astype(np.float64)
    return array(np.abs(real) if dtype.is_unsigned else real, dtype)


def other_attrs(call: Call) -> Iterator[Call]:
    lengths = {a.number_attr for a in call.definition.input_arg}
    for attr in call.definition.attr:
        value = call.attrs.get(attr.name, eager_attr(attr.default_value) if attr.HasField("default_value") else None)
        if attr.type == "type":
            for dtype in supported(call.definition.name, attr.name):
                pairs = zip(call.definition.input_arg, call.inputs, strict=True)
                inputs = [[converted(v, dtype) for v in vs] if a.type_attr == attr.name else vs for a, vs in pairs]
                yield call.changed(inputs, **{attr.name: dtype})
        elif attr.type == "bool":
            yield call.changed(**{attr.name: not value})
        elif attr.type == "string":
            yield from (call.changed(**{attr.name: choice}) for choice in attr.allowed_values.list.s)
        elif attr.type in ("int", "float") and attr.name not in lengths and "seed" not in attr.name:
            choices = {-2, -1, 0, value + 1} - {value}
            yield from (call.changed(**{attr.name: n}) for n in choices if not attr.has_minimum or n >= attr.minimum)
        elif attr.type == "list(int)":
            for i in range(len(value)):
                yield call.changed(**{attr.name: [*value[:i], value[i] + 1, *value[i + 1 :]]})


def awkward_values(x: Array) -> list[Any]:
    """What may take the place of one element."""
    if x.dtype in (np.float32, np.float64):
        return [np.nan, np.inf, -np.inf, 0]
    if x.dtype in (np.int32, np.int64):
        return [-2, -1, 0, int(x.max()) % 100 + 1, 100]
    return [b"", b" -1 ", b"\xff\xc3\xa9"] if x.dtype == object else []


def other_tensors(x: Array) -> Iterator[Array]:
    for index in {0, x.size - 1} if x.size else ():
        for value in awkward_values(x):
            spoiled = x.copy()
            spoiled.flat[index] = value
            yield spoiled
    yield x[None]
    if x.ndim > 0 and x.size > 0:
        yield from (x[0, ...], x[:0], x[..., :0], x[..., 1:])


def other_values(call: Call) -> Iterator[Call]:
    for place, values in enumerate(call.inputs):
        for x in other_tensors(values[0]) if values else ():
            yield call.changed([*call.inputs[:place], [x, *values[1:]], *call.inputs[place + 1 :]])
    for size in {size for values in call.inputs for v in values for size in v.shape}:
        yield call.changed(
            [[v[(*(slice(0 if n == size else n) for n in v.shape), ...)] for v in values] for values in call.inputs]
        )


def check_of(case: Any) -> Check:
    return SHAPE_ONLY if case.attr["compare"].s == b"shape" else CLOSE


def was_refused(cases: Cases, count_before: int) -> bool:
    return len(cases) == count_before and "InvalidArgumentError" in cases.problems[-1]


def vary_graph(case: Any, should_run: Callable[[int], bool]) -> Cases:
    """Changes one input, or one constant of the graph or of its functions."""
    graph = GraphDef.FromString(case.attr["graph"].s)
    feeds = dict(
        zip((name.decode() for name in case.attr["feeds"].list.s), case.attr["inputs"].list.tensor, strict=True)
    )
    fetches = [name.decode() for name in case.attr["fetches"].list.s]
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    for node in nodes:
        node.attr.pop("_output_shapes", None)
        if node.name in feeds:
            node.attr.pop("shape", None)
    constants = [(node.name, node.attr["value"].tensor) for node in nodes if node.op == "Const"]
    changes = [
        (name, tensor, x)
        for name, tensor in [*feeds.items(), *constants]
        if tensor.dtype != tf.variant and all(axis.size > 0 for axis in tensor.tensor_shape.dim)
        for x in other_tensors(tf.make_ndarray(tensor))
    ]
    random.Random(0).shuffle(changes)
    cases = Cases()
    for number, (name, tensor, x) in enumerate(changes[:VARIATIONS_PER_GRAPH]):
        if not should_run(number):
            continue
        original = tensor.SerializeToString()
        tensor.CopyFrom(tf.make_tensor_proto(x, tensor.dtype))
        title = f"{case.name} with {name}={x.tolist()} of shape {x.shape}"
        inputs = {feed: tf.make_ndarray(value) for feed, value in feeds.items()}
        before = len(cases)
        cases.graph_def(title, graph, inputs, fetches, check_of(case))
        if was_refused(cases, before):
            cases.graph_def(title, graph, inputs, fetches, None)
        tensor.ParseFromString(original)
    return cases


def vary(golden: list[Any], should_run: Callable[[int], bool]) -> Cases:
    """Prefers cases in float32, whose values carry over to other dtypes, and spreads out among those."""
    op = golden[0].op
    usual = [case for case in golden if any(t.dtype == tf.float32 for t in case.attr["inputs"].list.tensor)] or golden
    if op == "Graph":
        return vary_graph(usual[0], should_run)
    cases = Cases()
    numbers = itertools.count()
    for case in usual[:: -(-len(usual) // SEEDS_PER_OP)]:
        call = read_call(case)
        fetch = [int(name.split(b":")[1]) for name in case.attr["fetches"].list.s]
        for varied in [*other_attrs(call), *other_values(call)]:
            if not should_run(next(numbers)):
                continue
            before = len(cases)
            cases.op(op, *varied.arguments(), check=check_of(case), fetch=fetch, **varied.attrs)
            if was_refused(cases, before):
                cases.op_fails(op, *varied.arguments(), **varied.attrs)
    return cases
