"""Runs cases in TensorFlow, and records what it answers.

A golden file is a gzipped GraphDef with one node a case, so that its reader needs no format of its own. The node's op
is the op under test, or "Graph". Its attributes are the case's `graph`, its `feeds` and their `inputs`, its `fetches`,
and either the `expected` tensors with how to `compare` them and the `tolerance`, or TensorFlow's `error`.
"""

import dataclasses
import gzip
import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import Array, array, strings
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_library, op_def_registry


@dataclasses.dataclass(frozen=True)
class Check:
    """How results are compared. Dtypes and shapes must always agree."""

    compare: str
    tolerance: float = 0.0


def close(factor: float) -> Check:
    """Floats within `factor` times their dtype's tolerance, and all else exactly."""
    return Check("close", factor)


CLOSE = close(1.0)
EXACT = Check("exact")
SHAPE_ONLY = Check("shape")

# A case with an input of the wrong dtype, or without an attribute, would fail before it reaches the kernel.
_MISWRITTEN = re.compile("cannot compute .* as input|No attr named|missing attr")


@dataclasses.dataclass
class _Case:
    op: str
    title: str
    graph: GraphDef
    feeds: dict[str, tf.Tensor]
    fetches: list[str]
    run: Callable[[], Sequence[Any]]


def _session_config() -> tf.compat.v1.ConfigProto:
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    config.operation_timeout_in_ms = 5000  # A dequeue may wait for ever.
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config


def _as_tensor(value: Any, hint: tf.DType | None = None) -> tf.Tensor:
    """NumPy values keep their dtype. Python values take the hint if they can, or else are int32, float32 and so on."""
    if isinstance(value, np.ndarray | np.generic):
        return tf.constant(value, dtype=tf.string if value.dtype == object else None)
    return tf.convert_to_tensor(value, dtype_hint=hint)


def _is_list(argument: Any) -> bool:
    return bool(argument.number_attr or argument.type_list_attr)


def _bind_inputs(
    definition: Any, inputs: Sequence[Any], given: dict[str, Any]
) -> tuple[list[tf.Tensor], dict[str, Any]]:
    """The op's inputs as a flat list of tensors, and its attributes with those that follow from them."""
    flat: list[tf.Tensor] = []
    attrs = dict(given)
    for argument, value in zip(definition.input_arg, inputs, strict=True):
        hint = tf.as_dtype(argument.type) if argument.type else attrs.get(argument.type_attr)
        tensors = [_as_tensor(v, hint) for v in (value if _is_list(argument) else [value])]
        flat += tensors
        if argument.number_attr:
            attrs[argument.number_attr] = len(tensors)
        if argument.type_list_attr:
            attrs[argument.type_list_attr] = [t.dtype for t in tensors]
        if argument.type_attr and tensors:
            attrs.setdefault(argument.type_attr, tensors[0].dtype)
    return flat, attrs


def eager_attr(attr: AttrValue) -> Any:
    """An attribute as the eager runtime takes it."""
    if attr.HasField("list"):
        fields = attr.list.ListFields()
        return [eager_attr(AttrValue(**{field.name: item})) for field, items in fields for item in items]
    return tf.TensorShape(attr.shape) if attr.HasField("shape") else getattr(attr, attr.WhichOneof("value"))


def _count_outputs(definition: Any, attrs: dict[str, Any]) -> int:
    return sum(
        attrs[a.number_attr] if a.number_attr else len(attrs.get(a.type_list_attr, [])) if a.type_list_attr else 1
        for a in definition.output_arg
    )


def _op_case(op: str, inputs: Sequence[Any], attrs: dict[str, Any], fetch: Sequence[int] | None) -> _Case:
    """The graph is written directly and the op runs eagerly, so that no shape inference refuses a bad case early."""
    definition = op_def_registry.get(op)
    tensors, all_attrs = _bind_inputs(definition, inputs, attrs)
    feeds = {f"in{i}": t for i, t in enumerate(tensors)}
    graph = GraphDef()
    graph.versions.producer = tf.version.GRAPH_DEF_VERSION
    for name, tensor in feeds.items():
        graph.node.add(name=name, op="Placeholder", attr={"dtype": AttrValue(type=tensor.dtype.as_datatype_enum)})
    node = graph.node.add(name="out", op=op, input=list(feeds))
    kinds = {attr.name: attr.type for attr in definition.attr}
    for name, value in all_attrs.items():
        node.attr[name].CopyFrom(op_def_library.value_to_attr_value(value, kinds[name], name))
    num_outputs = _count_outputs(definition, all_attrs)
    outputs = range(num_outputs) if fetch is None else fetch

    def run() -> list[Any]:
        values = {a.name: a.default_value for a in definition.attr if a.HasField("default_value")} | dict(node.attr)
        flat_attrs = tuple(part for name, value in values.items() for part in (name, eager_attr(value)))
        results = execute.execute(op.encode(), num_outputs, tensors, flat_attrs, context.context())
        return [results[i].numpy() for i in outputs]

    title = ", ".join(f"{name}={getattr(value, 'name', value)}" for name, value in attrs.items())
    return _Case(op, title, graph, feeds, [f"out:{i}" for i in outputs], run)


def _graph_case(title: str, build: Callable[..., Any], inputs: Sequence[Any], known_shapes: bool) -> _Case:
    feeds = {f"in{i}": _as_tensor(value) for i, value in enumerate(inputs)}
    graph = tf.Graph()
    with graph.as_default():
        placeholders = [
            tf.compat.v1.placeholder(t.dtype, t.shape if known_shapes else None, name) for name, t in feeds.items()
        ]
        results = tf.nest.flatten(build(*placeholders), expand_composites=True)
        fetches = [tf.convert_to_tensor(result).name for result in results]
    definition = graph.as_graph_def()
    definition.ClearField("debug_info")
    return _session_case(title, graph, definition, feeds, fetches)


def _session_case(
    title: str, graph: tf.Graph, definition: GraphDef, feeds: dict[str, tf.Tensor], fetches: list[str]
) -> _Case:
    def run() -> list[Any]:
        with tf.compat.v1.Session(graph=graph, config=_session_config()) as session:
            return list(session.run(fetches, {f"{name}:0": t.numpy() for name, t in feeds.items()}))

    return _Case("Graph", title, definition, feeds, fetches, run)


def _caller() -> str:
    """The line of the family's module that declared the current case."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else ""


def _tensor_proto(value: Any) -> Any:
    is_text = isinstance(value, bytes) or value.dtype == object
    return tf.make_tensor_proto(strings(value) if is_text else np.asarray(value), tf.string if is_text else None)


class Cases:
    """Collects the cases of one family. `check` is the comparison of those that name none."""

    def __init__(self) -> None:
        self.check = CLOSE
        self.rng = np.random.default_rng(0)
        self.problems: list[str] = []
        self._golden = GraphDef()

    def __len__(self) -> int:
        return len(self._golden.node)

    def serialize(self) -> bytes:
        return gzip.compress(self._golden.SerializeToString(deterministic=True), mtime=0)

    def random(self, shape: Sequence[int], dtype: tf.DType = tf.float32, low: float = -9, high: float = 9) -> Array:
        """Seeded values from `low` up to, and not including, `high`; or bools; or short words."""
        if dtype == tf.string:
            words = strings([b"", b"a", b"bc", b"def", b"ghij", b"k l", b"more than sixteen bytes long"])
            return strings(words[self.rng.integers(len(words), size=shape)])
        if dtype == tf.bool:
            return array(self.rng.integers(2, size=shape), dtype)
        if dtype.is_integer:
            return array(self.rng.integers(max(low, 0) if dtype.is_unsigned else low, high, size=shape), dtype)
        real = self.rng.uniform(low, high, size=shape)
        return array(real + 1j * self.rng.uniform(low, high, size=shape) if dtype.is_complex else real, dtype)

    def op(
        self, op: str, /, *inputs: Any, check: Check | None = None, fetch: Sequence[int] | None = None, **attrs: Any
    ) -> None:
        """One op on its inputs, in order; a list input is a list. `fetch` limits the outputs that are compared."""
        self._record(lambda: _op_case(op, inputs, attrs, fetch), check or self.check)

    def op_fails(self, op: str, /, *inputs: Any, **attrs: Any) -> None:
        self._record(lambda: _op_case(op, inputs, attrs, None), None)

    def graph(
        self, title: str, build: Callable[..., Any], *inputs: Any, check: Check | None = None, known_shapes: bool = True
    ) -> None:
        """The tensors that `build` makes from placeholders. Wrap it in tf.function to run stateful ops in order."""
        self._record(lambda: _graph_case(title, build, inputs, known_shapes), check or self.check)

    def graph_like(self, title: str, build: Callable[..., Any], model: Callable[..., Any], *inputs: Any) -> None:
        """A graph that TensorFlow's reference kernels cannot run, and which must give what `model` does."""

        def make_case() -> _Case:
            run = _graph_case(title, model, inputs, True).run
            return dataclasses.replace(_graph_case(title, build, inputs, True), run=run)

        self._record(make_case, self.check)

    def graph_fails(self, title: str, build: Callable[..., Any], *inputs: Any, known_shapes: bool = False) -> None:
        """A graph that can be built, and fails when it runs."""
        self._record(lambda: _graph_case(title, build, inputs, known_shapes), None)

    def graph_def(
        self, title: str, definition: GraphDef, feeds: dict[str, Array], fetches: list[str], check: Check | None
    ) -> None:
        """A graph that is already written. Without a check, it must fail."""

        def make_case() -> _Case:
            with tf.Graph().as_default() as graph:
                tf.import_graph_def(definition, name="")
            return _session_case(title, graph, definition, {k: _as_tensor(v) for k, v in feeds.items()}, fetches)

        self._record(make_case, check)

    def _record(self, make_case: Callable[[], _Case], check: Check | None) -> None:
        """Without a check, the case must fail."""
        try:
            case = make_case()
            outcome = self._expect_failure(case) if check is None else self._expect_results(case, check)
        except (tf.errors.OpError, AssertionError, KeyError, TypeError, ValueError) as error:
            message = str(getattr(error, "message", error)).split("Node: ")[-1]
            self.problems.append(f"{_caller()}: {type(error).__name__}: {' '.join(message.split())[:400]}")
            return
        node = self._golden.node.add(name=f"{_caller()} {case.title}".strip()[:200], op=case.op, attr=outcome)
        node.attr["graph"].s = case.graph.SerializeToString(deterministic=True)
        node.attr["feeds"].list.s.extend(name.encode() for name in case.feeds)
        node.attr["inputs"].list.tensor.extend(_tensor_proto(t.numpy()) for t in case.feeds.values())
        node.attr["fetches"].list.s.extend(name.encode() for name in case.fetches)

    @staticmethod
    def _expect_results(case: _Case, check: Check) -> dict[str, AttrValue]:
        assert case.fetches, "the case fetches nothing"
        return {
            "expected": AttrValue(list={"tensor": [_tensor_proto(result) for result in case.run()]}),
            "compare": AttrValue(s=check.compare.encode()),
            "tolerance": AttrValue(f=check.tolerance),
        }

    @staticmethod
    def _expect_failure(case: _Case) -> dict[str, AttrValue]:
        try:
            results = case.run()
        except tf.errors.OpError as error:
            assert not _MISWRITTEN.search(error.message), error.message
            return {"error": AttrValue(s=type(error).__name__.encode())}
        raise AssertionError(f"{case.op} should fail, but gave {results}")
