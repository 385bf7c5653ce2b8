"""New cases for an op, made from its golden ones. audit.py runs them."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import Array, array, supported
from recorder import CLOSE, SHAPE_ONLY, Cases, eager_attr
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.framework import op_def_registry

SEEDS_PER_OP = 3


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
    for attr in call.definition.attr:
        if attr.type == "type":
            for dtype in supported(call.definition.name, attr.name):
                pairs = zip(call.definition.input_arg, call.inputs, strict=True)
                inputs = [[converted(v, dtype) for v in vs] if a.type_attr == attr.name else vs for a, vs in pairs]
                yield call.changed(inputs, **{attr.name: dtype})
        elif attr.type == "bool":
            yield call.changed(**{attr.name: not call.attrs.get(attr.name, attr.default_value.b)})
        elif attr.type == "string":
            yield from (call.changed(**{attr.name: choice}) for choice in attr.allowed_values.list.s)


def other_values(call: Call) -> Iterator[Call]:
    for place, values in enumerate(call.inputs):
        if not values or values[0].size == 0 or values[0].dtype not in (np.float32, np.float64):
            continue
        for special in (np.nan, np.inf, -np.inf):
            for index in {0, values[0].size - 1}:
                spoiled = values[0].copy()
                spoiled.flat[index] = special
                yield call.changed([*call.inputs[:place], [spoiled, *values[1:]], *call.inputs[place + 1 :]])
    for rows in {values[0].shape[:1] for values in call.inputs[:1] if values} - {()}:
        yield call.changed([[v[:0] if v.shape[:1] == rows else v for v in values] for values in call.inputs])


def vary(op: str, golden: list[Any]) -> Cases:
    """Prefers cases in float32, whose values carry over to other dtypes, and spreads out among those."""
    usual = [case for case in golden if any(t.dtype == tf.float32 for t in case.attr["inputs"].list.tensor)] or golden
    cases = Cases()
    for number, case in enumerate(usual[:: -(-len(usual) // SEEDS_PER_OP)]):
        call = read_call(case)
        check = SHAPE_ONLY if case.attr["compare"].s == b"shape" else CLOSE
        fetch = [int(name.split(b":")[1]) for name in case.attr["fetches"].list.s]
        for varied in [*(other_attrs(call) if number < 2 else ()), *other_values(call)]:
            before = len(cases)
            cases.op(op, *varied.arguments(), check=check, fetch=fetch, **varied.attrs)
            if len(cases) == before and "InvalidArgumentError" in cases.problems[-1]:
                cases.op_fails(op, *varied.arguments(), **varied.attrs)
    return cases
