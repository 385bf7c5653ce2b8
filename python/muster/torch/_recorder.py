"""Records the ATen calls of a Python function, on tensors that have shapes and no elements.

Three of PyTorch's own layers lie between the function and the recorder. Autograd makes the calls of the backward pass.
Functionalisation replaces each write, also one through a view, with a call that gives a new tensor. Fake tensors give
each result's dtype and shape, in terms of symbols for the sizes that vary.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Optional
from unittest import mock

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, GuardOnDataDependentSymNode, ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from muster.torch import _draws, _lowering, _patches
from muster.torch._errors import Line, TraceError, current_line, line_of
from muster.torch._trace import Call, Ref, Trace, calls_needed_for, leaves, map_leaves, names_in

aten = torch.ops.aten

# The ops that hand a tensor's value to Python.
READS = (aten._local_scalar_dense.default, aten.equal.default, aten.allclose.default)
_ASSERTIONS = (aten._assert_async.default, aten._assert_async.msg, aten._assert_scalar.default)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_BRANCH_REMEDY = "compute both sides and choose with torch.where"


class Varying(NamedTuple):
    """A size that differs from call to call. Equal names mean equal sizes."""

    name: str
    example: int  # PyTorch treats 0 and 1 apart, so a trace at either has no symbol, and holds for that size alone.


class Input(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[int | Varying]
    requires_grad: bool = False
    # The tensor that the function reaches by other ways than its argument, as through a closure.
    original: torch.Tensor | None = None
    # The original never changes, so Python may branch on it.
    is_fixed: bool = False


class NeedsFixedSizes(TraceError):
    """C++ code that takes no symbols has run, such as the second derivative of a convolution in PyTorch 2.11."""


# Given the line of a branch on data: the outcome that the code insists on, if the other one raises.
InsistedOutcome = Callable[[Line], Optional[bool]]


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, insisted_outcome: InsistedOutcome | None) -> None:
        super().__init__()
        self.sizes = ShapeEnv(duck_shape=False)
        self.fakes = FakeTensorMode(shape_env=self.sizes, allow_non_fake_inputs=True)
        self.inputs: list[Ref] = []
        self.constants: dict[Ref, torch.Tensor] = {}
        self.calls: list[Call] = []
        self._fixed: dict[Ref, torch.Tensor] = {}
        self._read_by_python: set[Ref] = set()
        self._insisted_outcome = insisted_outcome
        # By id. Each entry holds its tensor, so that the id is not used again.
        self._refs: dict[int, tuple[torch.Tensor, Ref]] = {}
        self._symbols: dict[str, torch.SymInt] = {}
        self._forward_lines: dict[int, Line | None] = {}

    def add_input(self, given: Input) -> torch.Tensor:
        with self.fakes:
            fake = torch.empty([self._size(size) for size in given.shape], dtype=given.dtype)
        self.inputs.append(self._new_ref(fake))
        if given.is_fixed:
            self._fixed[self.inputs[-1]] = given.original
        return fake

    def assert_assumptions(self) -> None:
        """Records what PyTorch assumed of sizes that the data decides, as that a `narrow` lies within its tensor."""
        results = leaves([call.result for call in self.calls])
        computed = set(leaves([result.shape if isinstance(result, Ref) else result for result in results]))
        computed |= names_in(self.inputs)
        for assumption in leaves(self.sizes.deferred_runtime_asserts):
            if assumption.expr.free_symbols <= computed:
                message = f"the data gives a size that an op cannot take: {assumption.expr} does not hold"
                self.calls.append(Call(aten._assert_scalar.default, (assumption.expr, message), {}, None, None))

    def ref_of(self, tensor: torch.Tensor) -> Ref:
        if id(tensor) not in self._refs:
            if isinstance(tensor, FakeTensor):
                raise TraceError("the model uses a tensor that is left over from another trace", "build the model anew")
            with _disable_current_modes():
                self.constants[self._new_ref(tensor)] = tensor
        return self._refs[id(tensor)][1]

    def value_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """The elements of a tensor that follows from constants alone."""
        wanted = self.ref_of(tensor)
        values = {**self._fixed, **self.constants}
        calls = calls_needed_for(wanted, self.calls, self.inputs)
        given = names_in([wanted, *((call.args, call.kwargs) for call in calls)])
        if any(ref in given and ref not in values for ref in self.inputs):
            return None
        if any(call.op in _draws.BASIC_DRAWS for call in calls):
            return None
        sizes = {size.node._expr: size for size in self._symbols.values()}
        if any(isinstance(name, sympy.Symbol) and name not in sizes for name in given):
            return None

        def real(leaf: Any) -> Any:
            if isinstance(leaf, sympy.Basic):
                # int() adds a guard, so the trace then holds for this size alone.
                number = leaf.xreplace({symbol: sympy.Integer(int(sizes[symbol])) for symbol in leaf.free_symbols})
                return int(number) if number.is_integer else float(number)
            return values[leaf] if isinstance(leaf, Ref) else leaf

        with _disable_current_modes(), no_python_dispatcher(), torch.no_grad():
            for call in calls:
                result = call.op(*map_leaves(real, call.args), **map_leaves(real, call.kwargs))
                values.update(zip(leaves(call.result), leaves(result)))
        self._read_by_python |= given.intersection(self.inputs)
        return values[wanted]

    def finish(self, outputs: list[Ref | None]) -> Trace:
        assertions = [call for call in self.calls if call.op in _ASSERTIONS]
        needed = set(calls_needed_for([outputs, [call.args for call in assertions]], self.calls, self.inputs))
        calls = [call for call in self.calls if call in needed or call.op in _ASSERTIONS]
        used = names_in([outputs, [(call.args, call.kwargs) for call in calls]])
        return Trace(
            self.inputs,
            {ref: tensor for ref, tensor in self.constants.items() if ref in used},
            calls,
            outputs,
            symbols={name: size.node._expr for name, size in self._symbols.items()},
            guard=sympy.And(*(guard.expr for guard in self.sizes.guards)),
            draws=[call for call in self.calls if call.op in _draws.BASIC_DRAWS],
            read_by_python=self._read_by_python,
        )

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op.__name__.startswith(("sym_", "is_contiguous", "is_strides")):
            return op(*args, **kwargs)  # A question about a tensor's metadata.
        if op in READS:
            return self._read(op, args, kwargs)
        if op._schema.is_mutable:
            raise TraceError(
                "the model writes to a tensor that is neither a parameter nor a buffer",
                "make it a buffer with register_buffer",
            )
        rewrite = _draws.rewrite_of(op) or _lowering.decomposition_of(op)
        if rewrite is not None:
            with self:
                parts = rewrite(*args, **kwargs)
            if parts is not NotImplemented:
                return self._laid_out_as_by(op, args, kwargs, parts)
        return self._record(op, args, kwargs)

    def _record(self, op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        recorded_args, recorded_kwargs = map_leaves(self._recorded, (args, kwargs))
        recorded_result = map_leaves(self._recorded_result, result)
        self.calls.append(Call(op, recorded_args, recorded_kwargs, recorded_result, self._line()))
        return result

    def _laid_out_as_by(self, op: Any, args: Any, kwargs: Any, parts: Any) -> Any:
        """The result of a decomposition, with the strides of the op itself, on which a later `view` may count."""
        result = op(*args, **kwargs)
        for whole, part in zip(leaves(result), leaves(parts)):
            if isinstance(whole, torch.Tensor) and isinstance(part, torch.Tensor):
                if whole.dtype != part.dtype or _sizes(whole.shape) != _sizes(part.shape):
                    return parts  # Sizes that the data decides, or an output that only one device fills.
            elif whole is not part:
                return parts
        for whole, part in zip(leaves(result), leaves(parts)):
            if isinstance(whole, torch.Tensor):
                source = self.ref_of(part)
                self.calls.append(Call(aten.clone.default, (source,), {}, self._new_ref(whole), self._line()))
        return result

    def _read(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Gives Python a tensor's value, or a symbol for it. A branch needs the value itself."""
        with self:
            if op is aten.equal.default:
                tensor = (args[0] == args[1]).all() if args[0].shape == args[1].shape else torch.tensor(False)
            else:
                tensor = torch.isclose(*args, **kwargs).all() if op is aten.allclose.default else args[0]
        value = self.value_of(tensor)
        if value is not None:
            with _disable_current_modes():
                return value.item()
        if tensor.dtype != torch.bool:
            return self._record(op, args, kwargs)
        if self._is_draw_below_zero(self.ref_of(tensor)):
            return False

        line = current_line()
        outcome = self._insisted_outcome(line) if self._insisted_outcome and line else None
        if line is None or outcome is None:
            raise TraceError("the model branches on the value of a tensor, which a graph cannot follow", _BRANCH_REMEDY)
        with self:
            aten._assert_async.msg(tensor if outcome else ~tensor, f"the model's own check failed: {line.quoted()}")
        return outcome

    def _is_draw_below_zero(self, condition: Ref) -> bool:
        """Recognises `torch.rand([]) < 0.0`, by which models skip layers at a rate that is usually zero."""
        calls = calls_needed_for(condition, self.calls, self.inputs)
        return [call.op for call in calls] == [aten.rand.default, aten.lt.Scalar] and calls[1].args[1] == 0

    def _line(self) -> Line | None:
        """A call of the backward pass gets the line of the forward call that it differentiates."""
        node = torch._C._current_autograd_node()
        if node is not None:
            return self._forward_lines.get(node._sequence_nr())
        line = current_line()
        self._forward_lines.setdefault(torch.autograd._get_sequence_nr() - 1, line)
        return line

    def _size(self, size: int | Varying) -> Any:
        if not isinstance(size, Varying):
            return size
        if size.example < 2:
            return size.example
        if size.name not in self._symbols:
            source = ConstantSource(size.name)
            symbol = self.sizes.create_symbol(size.example, source, dynamic_dim=DimDynamic.DYNAMIC)
            self._symbols[size.name] = self.sizes.create_symintnode(symbol, hint=size.example, source=source)
        return self._symbols[size.name]

    def _new_ref(self, tensor: torch.Tensor) -> Ref:
        if tensor.layout != torch.strided:
            raise TraceError("the model uses a sparse tensor", "use a dense one, as with nn.Embedding(sparse=False)")
        ref = Ref(tensor.dtype, _sizes(tensor.shape), _sizes(tensor.stride()), _number(tensor.storage_offset()))
        self._refs[id(tensor)] = tensor, ref
        return ref

    def _recorded(self, leaf: Any) -> Any:
        return self.ref_of(leaf) if isinstance(leaf, torch.Tensor) else _number(leaf)

    def _recorded_result(self, leaf: Any) -> Any:
        return self._new_ref(leaf) if isinstance(leaf, torch.Tensor) else _number(leaf)


def _number(value: Any) -> Any:
    if not isinstance(value, _SYMBOLIC):
        return value
    # Not `.expr`, which substitutes what guards have found out: a call must keep the symbol that it defines.
    expression = value.node._expr
    return int(expression) if expression.is_Integer else expression


def _sizes(sizes: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(_number, sizes))


class _PythonCalls(TorchFunctionMode):  # type: ignore[misc]
    """Sees PyTorch's Python functions before autograd takes them apart."""

    def __init__(self, recorder: _Recorder, stand_ins: Mapping[int, torch.Tensor]) -> None:
        super().__init__()
        self._recorder, self._stand_ins = recorder, stand_ins

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(id(leaf) in self._stand_ins for leaf in leaves((args, kwargs))):
            args, kwargs = map_leaves(lambda leaf: self._stand_ins.get(id(leaf), leaf), (args, kwargs))
        if function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__):
            return self._on_elements(function, *args, **kwargs)
        if function is torch.Tensor.backward or function is torch.autograd.backward:
            raise TraceError("the loss calls backward()", "return the loss, which Muster differentiates")
        replacement = _lowering.replacement_of(function)
        result = NotImplemented if replacement is None else replacement(*args, **kwargs)
        return function(*args, **kwargs) if result is NotImplemented else result

    def _on_elements(self, function: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        value = self._recorder.value_of(_unwrapped(tensor))
        if value is None and function is torch.Tensor.tolist:
            return _items(tensor)
        if value is None:
            raise TraceError("the model hands a tensor to NumPy, where a graph cannot follow", "use PyTorch's own ops")
        with _disable_current_modes(), torch._C._ExcludeDispatchKeyGuard(_FUNCTIONALIZE):
            return function(value.detach(), *args, **kwargs)


_FUNCTIONALIZE = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)


def _items(tensor: torch.Tensor) -> Any:
    return tensor.item() if tensor.dim() == 0 else [_items(row) for row in tensor]


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    if not torch._is_functional_tensor(tensor):
        return tensor
    torch._sync(tensor)  # Applies what was written through its views.
    return torch._from_functional_tensor(tensor)


@contextlib.contextmanager
def _tracing(recorder: _Recorder, stand_ins: Mapping[int, torch.Tensor]) -> Iterator[None]:
    with _patches.TRACING_LOCK, contextlib.ExitStack() as stack:
        stack.enter_context(_patches.patched())
        # Fake tensors log each error that they also raise.
        stack.enter_context(mock.patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True))
        # PyTorch chooses among these by the batch's size, and each choice would be a guard.
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None))
        stack.enter_context(torch.backends.nnpack.flags(enabled=False))
        for mode in recorder.fakes, enable_python_dispatcher(), recorder, _PythonCalls(recorder, stand_ins):
            stack.enter_context(mode)
        torch._enable_functionalization(reapply_views=True)
        stack.callback(torch._disable_functionalization)
        yield


def _refusal(error: Exception) -> TraceError:
    if isinstance(error, GuardOnDataDependentSymNode):
        cause = "the model needs the value of a tensor in Python, for a branch, a size or a number"
        return TraceError(cause, "keep the value in a tensor", line_of(error))
    if "mutating a non-functional tensor" in str(error):
        cause = "the model writes to a tensor that is neither a parameter nor a buffer"
        return TraceError(cause, "make it a buffer with register_buffer", line_of(error))
    summary = str(error).strip().partition("\n")[0]
    kind = NeedsFixedSizes if "with symbolic sizes" in summary else TraceError
    return kind(f"PyTorch could not trace the model: {type(error).__name__}: {summary}", line=line_of(error))


def record(
    function: Callable[[list[torch.Tensor]], Sequence[torch.Tensor | None]],
    inputs: Sequence[Input],
    insisted_outcome: InsistedOutcome | None = None,
) -> Trace:
    """Calls the function once, with a tensor for each input. Raises TraceError for what a graph cannot express."""
    recorder = _Recorder(insisted_outcome)
    tensors = [torch._to_functional_tensor(recorder.add_input(given)) for given in inputs]
    stand_ins = {}
    for given, tensor in zip(inputs, tensors):
        tensor.requires_grad_(given.requires_grad)
        if given.original is not None:
            stand_ins[id(given.original)] = tensor

    try:
        with _tracing(recorder, stand_ins):
            results = [None if result is None else _unwrapped(result) for result in function(tensors)]
        outputs = [None if result is None else recorder.ref_of(result) for result in results]
        recorder.assert_assumptions()
    except TraceError as error:
        error.line = error.line or line_of(error)
        raise
    except Exception as error:
        raise _refusal(error) from error
    return recorder.finish(outputs)
