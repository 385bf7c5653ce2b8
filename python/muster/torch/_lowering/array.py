"""The value that rules compute with, and the one place where ops are emitted."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Union

import numpy as np
import sympy
import torch

from muster import _core
from muster.torch._lowering.dtypes import dtype_name, is_exact, promoted, wide
from muster.torch._trace import Call, Ref, Size

Shape = tuple[Size, ...]
# An array, or a number: Python's, or a sympy expression over the trace's symbols.
Operand = Union["Array", Any]


class Unsupported(Exception):
    """A rule cannot honour its arguments. The text completes "Muster cannot run aten.op ...", as "with p < 0" does."""


@dataclasses.dataclass
class Scope:
    """What is known while one trace is lowered."""

    evaluate: Callable[[Any], Array]  # Computes a sympy expression.
    call: Call | None = None
    # The value of each symbol. Beside them are the constants and sizes made so far, so that each is emitted once.
    known: dict[Any, Array] = dataclasses.field(default_factory=dict)


SCOPE: contextvars.ContextVar[Scope] = contextvars.ContextVar("scope")


@contextlib.contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    token = SCOPE.set(scope)
    try:
        yield scope
    finally:
        SCOPE.reset(token)


def nested_body() -> contextlib.AbstractContextManager[Scope]:
    """Surrounds the body of a loop or a branch, whose expressions must not be used again outside it."""
    scope = SCOPE.get()
    return entered(dataclasses.replace(scope, known=dict(scope.known)))


def _operator(op: str, *, reflected: bool = False, dtype: torch.dtype | None = None) -> Callable[[Array, Any], Array]:
    if reflected:
        return lambda x, other: elementwise(op, other, x, dtype=dtype)
    return lambda x, other: elementwise(op, x, other, dtype=dtype)


@dataclasses.dataclass(eq=False)
class Array:
    """A dense tensor of the graph that is being built. Its operators broadcast and promote as PyTorch's do."""

    expr: _core.Expr
    dtype: torch.dtype
    shape: Shape
    # (source, order) if this is `permute(source, order)`. An op that reads the source instead saves the transpose,
    # since the builder drops what nothing uses.
    permuted_from: tuple[Array, tuple[int, ...]] | None = None
    # For a rule's arguments: the trace's tensor, with its strides, and the tensor that it is a view of.
    ref: Ref | None = None
    base: Array | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    def axis(self, dim: int) -> int:
        """Counts a `dim` from the front. PyTorch lets a tensor without axes take 0 and -1."""
        return dim % max(self.rank, 1)

    def to(self, dtype: torch.dtype) -> Array:
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.ne(0)  # A cast would drop an imaginary part.
        attrs = {"SrcT": self.dtype, "DstT": dtype}
        return _broadcasting("Cast", [self], dtype, attrs)

    def widened(self) -> Array:
        """In float32, if it holds 16-bit floats."""
        return self.to(wide(self.dtype))

    __add__, __radd__ = _operator("AddV2"), _operator("AddV2", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", reflected=True)
    __mod__, __rmod__ = _operator("FloorMod"), _operator("FloorMod", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("FloorDiv"), _operator("FloorDiv", reflected=True)
    __and__, __or__ = _operator("LogicalAnd"), _operator("LogicalOr")
    __lt__, __le__ = _operator("Less", dtype=torch.bool), _operator("LessEqual", dtype=torch.bool)
    __gt__, __ge__ = _operator("Greater", dtype=torch.bool), _operator("GreaterEqual", dtype=torch.bool)
    eq, ne = _operator("Equal", dtype=torch.bool), _operator("NotEqual", dtype=torch.bool)

    def __truediv__(self, other: Operand) -> Array:
        return _divide(self, other)

    def __rtruediv__(self, other: Operand) -> Array:
        return _divide(other, self)

    def __neg__(self) -> Array:
        return elementwise("Neg", self)

    def __invert__(self) -> Array:
        return elementwise("LogicalNot" if self.dtype == torch.bool else "Invert", self)

    def __bool__(self) -> bool:
        raise TypeError("an array has no value while the graph is built")


def _plain(size: Size) -> Size:
    return int(size) if isinstance(size, sympy.Integer) else size


def type_of(dtype: torch.dtype, shape: Sequence[Size]) -> _core.Type:
    return _core.Type.tensor(dtype_name(dtype), [size if isinstance(size, int) else None for size in shape])


def emit(op: str, inputs: Sequence[Any], dtype: torch.dtype, shape: Sequence[Size], /, **attrs: Any) -> Array:
    """Adds one of Muster's ops, whose result has this dtype and shape. A size of None is decided by the data.

    An input that is not an Array is a size or a nested list of sizes, and becomes int64. An attribute may be a
    `torch.dtype`.
    """
    shape = tuple(map(_plain, shape))
    return _measured(_raw_op(op, inputs, attrs, type_of(dtype, shape)), dtype, shape)


def emit_several(
    op: str, inputs: Sequence[Any], results: Sequence[tuple[torch.dtype, Sequence[Size]]], /, **attrs: Any
) -> list[Array]:
    """As `emit`, with a dtype and a shape for each output."""
    plain = [(dtype, tuple(map(_plain, shape))) for dtype, shape in results]
    outputs = _raw_op(op, inputs, attrs, _core.Type.tuple([type_of(*result) for result in plain]))
    return [_measured(outputs[i], *result) for i, result in enumerate(plain)]


def _raw_op(op: str, inputs: Sequence[Any], attrs: dict[str, Any], result: _core.Type) -> _core.Expr:
    exprs = [(given if isinstance(given, Array) else integers(given)).expr for given in inputs]
    attrs = {name: _core.DType(dtype_name(v)) if isinstance(v, torch.dtype) else v for name, v in attrs.items()}
    return _core.raw_op(op, exprs, attrs, result)


def _measured(expr: _core.Expr, dtype: torch.dtype, shape: Shape) -> Array:
    if all(size is not None for size in shape):
        return Array(expr, dtype, shape)
    named = (sympy.Dummy(integer=True, nonnegative=True) if size is None else size for size in shape)
    result = Array(expr, dtype, tuple(named))
    bind_sizes(result)
    return result


def bind_sizes(x: Array) -> None:
    """Gives each symbol that is a size of `x`, and has no value yet, the size that `x` has at run time."""
    known = SCOPE.get().known
    for axis, size in enumerate(x.shape):
        if isinstance(size, sympy.Symbol) and size not in known:
            sizes = emit("Shape", [x], torch.int64, [x.rank], out_type=torch.int64)
            known[size] = emit("StridedSlice", [sizes, [axis], [axis + 1], [1]], torch.int64, [], shrink_axis_mask=1)


def constant(values: Any, dtype: torch.dtype) -> Array:
    """From a number, a nested list or a NumPy array. An integer that does not fit wraps around, as in PyTorch."""
    if dtype == torch.bfloat16:  # NumPy lacks it.
        return constant(values, torch.float32).to(dtype)
    with np.errstate(all="ignore"):
        elements = np.asarray(values).astype(dtype_name(dtype), order="C")
    return Array(_core.constant(elements), dtype, elements.shape)


def as_array(operand: Operand, dtype: torch.dtype) -> Array:
    if isinstance(operand, Array):
        return operand.to(dtype)
    scope = SCOPE.get()
    if isinstance(operand, sympy.Basic):
        return scope.evaluate(operand).to(dtype)
    key = dtype, repr(operand)  # 0.0 equals -0.0.
    if key not in scope.known:
        scope.known[key] = constant(operand, dtype)
    return scope.known[key]


def integers(sizes: Any) -> Array:
    """An int64 array from a size, or from a nested list of sizes and of arrays without axes."""
    if not isinstance(sizes, (list, tuple)):
        return as_array(sizes, torch.int64)
    known, key = SCOPE.get().known, _frozen(sizes)
    if key not in known:
        if _is_static(key):
            known[key] = constant(key, torch.int64)
        else:
            rows = [integers(row) for row in key]
            known[key] = emit("Pack", rows, torch.int64, [len(rows), *rows[0].shape], N=len(rows))
    return known[key]


def _frozen(sizes: Any) -> Any:
    return tuple(map(_frozen, sizes)) if isinstance(sizes, (list, tuple)) else _plain(sizes)


def _is_static(sizes: Any) -> bool:
    return all(map(_is_static, sizes)) if isinstance(sizes, tuple) else isinstance(sizes, int)


def reshape(x: Array, shape: Sequence[Size]) -> Array:
    """Every size must be given: there is no -1."""
    shape = tuple(map(_plain, shape))
    if shape == x.shape:
        return x
    if x.permuted_from is not None and (order := _order_after_reshape(x, shape)) is not None:
        return permute(reshape(x.permuted_from[0], [shape[axis] for axis in inverse(order)]), order)
    # A constant is cheaper than arithmetic on sizes. The kernel cannot infer a size beside a 0, nor two sizes.
    inferred = [size if isinstance(size, int) else -1 for size in shape]
    can_infer = inferred.count(-1) == 1 and 0 not in inferred
    return emit("Reshape", [x, inferred if can_infer else shape], x.dtype, shape)


def _stored_axes(x: Array) -> list[int]:
    """The axes that are longer than 1, in the order that they have in the source of `x`."""
    axes = inverse(x.permuted_from[1]) if x.permuted_from else range(x.rank)
    return [axis for axis in axes if x.shape[axis] != 1]


def _order_after_reshape(x: Array, shape: Shape) -> list[int] | None:
    """The order in which a reshape of the source of `x` gives this reshape of `x`.

    There is none if axes are merged that are not neighbours in the source.
    """
    stored = _stored_axes(x)
    if not stored or 0 in shape:
        return None
    places: list[int] = []  # For each new axis, where its elements lie among the stored axes.
    merged: list[int] = []
    for axis in sorted(stored):
        merged.append(stored.index(axis))
        size = math.prod(x.shape[: axis + 1])
        end = next((n for n in range(len(places) + 1, len(shape) + 1) if math.prod(shape[:n]) == size), None)
        if end is None:
            continue
        if merged != list(range(merged[0], merged[0] + len(merged))):
            return None
        places += [merged[0]] * (end - len(places))
        merged = []
    if merged:
        return None
    places += [places[-1]] * (len(shape) - len(places))  # Axes of size 1 at the end.
    return inverse(sorted(range(len(shape)), key=places.__getitem__))


def permute(x: Array, order: Sequence[int]) -> Array:
    """Axis i of the result is axis `order[i]` of `x`. Two transposes in a row become one, or none."""
    order = tuple(axis % x.rank for axis in order)
    if order == tuple(range(x.rank)):
        return x
    if x.permuted_from is not None:
        source, first = x.permuted_from
        return permute(source, [first[axis] for axis in order])

    shape = tuple(x.shape[axis] for axis in order)
    moved = [axis for axis in order if x.shape[axis] != 1]
    result = reshape(x, shape) if moved == sorted(moved) else emit("Transpose", [x, order], x.dtype, shape)
    return Array(result.expr, x.dtype, shape, permuted_from=(x, order))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            # Where a symbol meets another size, the trace's guard holds that the two are equal.
            if size != 1 and (result[axis] == 1 or isinstance(size, int)):
                result[axis] = size
    return tuple(result)


def untransposed(arrays: Sequence[Array]) -> tuple[list[Array], tuple[int, ...]] | None:
    """Arrays and an order that `permute` would turn into these, if that is likely to save a transpose.

    An op on them, followed by that one transpose, keeps images channels-last from one convolution to the next.
    """
    rank = max(x.rank for x in arrays)
    transposes = [x for x in arrays if x.permuted_from and x.rank == rank and len(_stored_axes(x)) > 1]
    if not transposes:
        return None
    leader = max(transposes, key=lambda x: len(_stored_axes(x)))
    _, order = leader.permuted_from or (leader, ())

    def is_in_order(x: Array) -> bool:
        places = [order[axis + rank - x.rank] for axis in _stored_axes(x)]
        return places == sorted(places)

    # Where the operands disagree, as images and a mask of dropout do, the next layer will want the channels last.
    if not all(map(is_in_order, arrays)) and not (rank > 2 and _stored_axes(leader)[-1] == 1):
        return None

    def source(x: Array) -> Array:
        return permute(reshape(x, (1,) * (rank - x.rank) + x.shape), inverse(order)) if x.shape else x

    # Each is plain afterwards, or the caller would move the same transpose again.
    return [dataclasses.replace(source(x), permuted_from=None) for x in arrays], order


def _broadcasting(op: str, arrays: Sequence[Array], dtype: torch.dtype, attrs: dict[str, Any]) -> Array:
    sources, order = untransposed(arrays) or (arrays, None)
    result = emit(op, sources, dtype, broadcast_shapes(*(x.shape for x in sources)), **attrs)
    return result if order is None else permute(result, order)


def elementwise(op: str, *operands: Operand, dtype: torch.dtype | None = None, **attrs: Any) -> Array:
    """One of Muster's elementwise ops, on operands promoted to one dtype. `dtype` is the result's, if that differs."""
    common = promoted(*operands)
    if op.startswith("Logical"):
        return _broadcasting(op, [as_array(x, torch.bool) for x in operands], torch.bool, attrs)
    # The kernels do no arithmetic on bools.
    computed = torch.uint8 if common == torch.bool and op not in ("Equal", "NotEqual") else common
    arrays = [as_array(x, computed) for x in operands]
    return _broadcasting(op, arrays, dtype or computed, {"T": computed, **attrs}).to(dtype or common)


def _divide(x: Operand, y: Operand) -> Array:
    dtype = promoted(x, y)
    dtype = torch.get_default_dtype() if is_exact(dtype) else dtype
    return elementwise("RealDiv", as_array(x, dtype), as_array(y, dtype))


def where(condition: Array, x: Operand, y: Operand) -> Array:
    dtype = promoted(x, y)
    arrays = [as_array(condition, torch.bool), as_array(x, dtype), as_array(y, dtype)]
    return _broadcasting("SelectV2", arrays, dtype, {"T": dtype})
