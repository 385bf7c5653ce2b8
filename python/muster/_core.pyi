"""
Muster's C++ library. The package `muster` has the names that are meant for users.
"""

from collections.abc import Iterable, Iterator, Sequence
import enum
from typing import Any


class Placement(enum.Enum):
    """Where a federated value lies."""

    SERVER = 0

    CLIENTS = 1

class DType:
    """A dtype, as the attribute of an op."""

    def __init__(self, name: object) -> None: ...

    def __str__(self) -> str: ...

class Type:
    """
    The type of a value or a computation. Wherever one is wanted, its text will do, as in '{float32[?]}@CLIENTS'.
    """

    @staticmethod
    def parse(text: object) -> Type:
        """Reads what `str` gives."""

    @staticmethod
    def tensor(dtype: object, shape: Sequence[int | None] | None = ()) -> Type:
        """None stands for an unknown size, or an unknown rank."""

    @staticmethod
    def tuple(types: Iterable, names: Sequence[str | None] | None = None) -> Type: ...

    @staticmethod
    def sequence(element: object) -> Type: ...

    @staticmethod
    def at_server(member: object) -> Type: ...

    @staticmethod
    def at_clients(member: object) -> Type: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def __eq__(self, arg: Type, /) -> bool: ...

    def __hash__(self) -> int: ...

    def __getstate__(self) -> bytes: ...

    def __setstate__(self, arg: bytes, /) -> None: ...

    @property
    def kind(self) -> str:
        """
        One of 'tensor', 'tuple', 'sequence', 'function', 'federated' and 'placement'.
        """

    @property
    def dtype(self) -> str:
        """Of a tensor, such as 'float32'."""

    @property
    def shape(self, /) -> Sequence[int | None] | None:
        """Of a tensor. None stands for an unknown size, or an unknown rank."""

    @property
    def elements(self) -> list[Type]:
        """Of a tuple."""

    @property
    def names(self) -> list[str | None]:
        """Of a tuple, with None for an element that has none."""

    @property
    def element(self) -> Type:
        """Of a sequence."""

    @property
    def parameter(self) -> Type | None:
        """Of a function; None if it takes no argument."""

    @property
    def result(self) -> Type:
        """Of a function."""

    @property
    def member(self) -> Type:
        """Of a federated type."""

    @property
    def placement(self) -> Placement:
        """Of a federated type."""

    @property
    def all_equal(self) -> bool:
        """Of a federated type: whether all its members are the same."""

class Expr:
    """
    Stands for a tensor, a tuple, a sequence or a federated value while a computation is written. Making one runs nothing.
    """

    @property
    def type(self) -> Type: ...

    @property
    def dtype(self, /) -> str:
        """Of a tensor, such as 'float32'."""

    @property
    def shape(self, /) -> tuple[int | None, ...] | None:
        """Of a tensor. None stands for an unknown size, or an unknown rank."""

    def __getitem__(self, key: object) -> Expr:
        """An element of a tuple, by position or name, or rows of a tensor."""

    def __getattr__(self, name: str) -> Expr: ...

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Expr]: ...

    def __bool__(self) -> bool: ...

    def __array__(self, *args, **kwargs) -> None: ...

    def __repr__(self) -> str: ...

    def __add__(self, arg: object, /) -> Expr: ...

    def __radd__(self, arg: object, /) -> Expr: ...

    def __sub__(self, arg: object, /) -> Expr: ...

    def __rsub__(self, arg: object, /) -> Expr: ...

    def __mul__(self, arg: object, /) -> Expr: ...

    def __rmul__(self, arg: object, /) -> Expr: ...

    def __truediv__(self, arg: object, /) -> Expr: ...

    def __rtruediv__(self, arg: object, /) -> Expr: ...

    def __floordiv__(self, arg: object, /) -> Expr: ...

    def __rfloordiv__(self, arg: object, /) -> Expr: ...

    def __mod__(self, arg: object, /) -> Expr: ...

    def __rmod__(self, arg: object, /) -> Expr: ...

    def __pow__(self, arg: object, /) -> Expr: ...

    def __rpow__(self, arg: object, /) -> Expr: ...

    def __matmul__(self, arg: object, /) -> Expr: ...

    def __rmatmul__(self, arg: object, /) -> Expr: ...

    def __and__(self, arg: object, /) -> Expr: ...

    def __rand__(self, arg: object, /) -> Expr: ...

    def __or__(self, arg: object, /) -> Expr: ...

    def __ror__(self, arg: object, /) -> Expr: ...

    def __lt__(self, arg: object, /) -> Expr: ...

    def __le__(self, arg: object, /) -> Expr: ...

    def __gt__(self, arg: object, /) -> Expr: ...

    def __ge__(self, arg: object, /) -> Expr: ...

    def __eq__(self, arg: object, /) -> Expr: ...

    def __ne__(self, arg: object, /) -> Expr: ...

    def __neg__(self) -> Expr: ...

    def __invert__(self) -> Expr: ...

    def __abs__(self) -> Expr: ...

    __array_ufunc__: None = None

    def sum(self, axis: object | None = None, keepdims: bool = False) -> Expr:
        """Over an axis, several, or by default all."""

    def mean(self, axis: object | None = None, keepdims: bool = False) -> Expr:
        """Over an axis, several, or by default all."""

    def min(self, axis: object | None = None, keepdims: bool = False) -> Expr:
        """Over an axis, several, or by default all."""

    def max(self, axis: object | None = None, keepdims: bool = False) -> Expr:
        """Over an axis, several, or by default all."""

    def all(self, axis: object | None = None, keepdims: bool = False) -> Expr:
        """Over an axis, several, or by default all."""

    def any(self, axis: object | None = None, keepdims: bool = False) -> Expr:
        """Over an axis, several, or by default all."""

    def astype(self, dtype: object) -> Expr: ...

def constant(value: object, dtype: object | None = None) -> Expr:
    """
    A copy of an array, a number or a structure of them. Without a dtype, Python's numbers are float32 or int32, unless they are combined with a tensor of another.
    """

def make_tuple(elements: Iterable, names: Sequence[str | None] | None = None) -> Expr: ...

def abs(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def sign(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def square(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def sqrt(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def rsqrt(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def exp(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def expm1(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def log(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def log1p(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def sin(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def cos(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def erf(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def floor(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def ceil(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def round(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def isfinite(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def zeros_like(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def relu(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def relu6(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def elu(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def selu(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def gelu(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def sigmoid(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def softplus(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def softsign(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def tanh(x: object) -> Expr:
    """Elementwise, on a tensor or on each leaf of a tuple."""

def pow(a: object, b: object) -> Expr:
    """Elementwise, with NumPy's broadcasting."""

def minimum(a: object, b: object) -> Expr:
    """Elementwise, with NumPy's broadcasting."""

def maximum(a: object, b: object) -> Expr:
    """Elementwise, with NumPy's broadcasting."""

def floor_divide(a: object, b: object) -> Expr:
    """Elementwise, with NumPy's broadcasting."""

def divide_or_zero(a: object, b: object) -> Expr:
    """Elementwise, with NumPy's broadcasting."""

def equal(a: object, b: object) -> Expr:
    """Elementwise, with NumPy's broadcasting."""

def not_equal(a: object, b: object) -> Expr:
    """Elementwise, with NumPy's broadcasting."""

def sum(x: object, axis: object | None = None, keepdims: bool = False) -> Expr:
    """Over an axis, several, or by default all."""

def mean(x: object, axis: object | None = None, keepdims: bool = False) -> Expr:
    """Over an axis, several, or by default all."""

def min(x: object, axis: object | None = None, keepdims: bool = False) -> Expr:
    """Over an axis, several, or by default all."""

def max(x: object, axis: object | None = None, keepdims: bool = False) -> Expr:
    """Over an axis, several, or by default all."""

def all(x: object, axis: object | None = None, keepdims: bool = False) -> Expr:
    """Over an axis, several, or by default all."""

def any(x: object, axis: object | None = None, keepdims: bool = False) -> Expr:
    """Over an axis, several, or by default all."""

def argmax(x: object, axis: int = -1) -> Expr:
    """The int32 position of the first such element along an axis."""

def argmin(x: object, axis: int = -1) -> Expr:
    """The int32 position of the first such element along an axis."""

def cast(x: object, dtype: object) -> Expr: ...

def clip(x: object, low: object, high: object) -> Expr: ...

def where(condition: object, a: object, b: object) -> Expr:
    """
    Takes each element from `a` where the condition holds, and otherwise from `b`.
    """

def matmul(a: object, b: object, transpose_a: bool = False, transpose_b: bool = False) -> Expr:
    """Multiplies the matrices in the last two axes."""

def ensure_shape(x: object, shape: Sequence[int | None]) -> Expr:
    """
    The same tensor, known to have this shape, which is checked when it runs.
    """

def gradient(y: object, x: object) -> Expr:
    """
    The gradient of a scalar with respect to a tensor, or to a tuple of them.
    """

def stop_gradient(x: object) -> Expr: ...

def shape_of(x: object) -> Expr:
    """The int32 vector of a tensor's sizes."""

def size_along(x: object, axis: int) -> Expr: ...

def element_count(x: object) -> Expr: ...

def zeros(like: object, dtype: object | None = None) -> Expr:
    """
    Of a type whose shapes are known, or of these sizes, which may be expressions.
    """

def range(start: object, limit: object) -> Expr:
    """The vector of integers from `start` up to, and not including, `limit`."""

def one_hot(indices: object, depth: int, dtype: object = 'float32') -> Expr: ...

def reshape(x: object, shape: object) -> Expr:
    """Sizes may be expressions, and one may be -1, for what is left."""

def broadcast_to(x: object, shape: object) -> Expr: ...

def expand_dims(x: object, axis: int) -> Expr: ...

def squeeze(x: object, axis: int) -> Expr: ...

def transpose(x: object, order: Sequence[int] = ()) -> Expr:
    """
    Axis i of the result is axis order[i]. Without an order, the axes are reversed.
    """

def concatenate(parts: Iterable, axis: int = 0) -> Expr: ...

def stack(parts: Iterable, axis: int = 0) -> Expr: ...

def slice(x: object, begin: object, sizes: object) -> Expr:
    """
    The block with this corner and these sizes. A size of -1 reaches the end.
    """

def gather(x: object, indices: object, axis: int = 0) -> Expr: ...

def pad(x: object, widths: Sequence[tuple[int, int]]) -> Expr:
    """Adds zeros before and after, on each axis."""

def tile(x: object, times: Sequence[int]) -> Expr: ...

def random_uniform(like: object, dtype: object | None = None) -> Expr:
    """As zeros, with numbers in [0, 1), which differ by client and by step."""

def random_normal(like: object, dtype: object | None = None) -> Expr:
    """As random_uniform, from the standard normal distribution."""

def leaky_relu(x: object, slope: float = 0.2) -> Expr: ...

def softmax(logits: object) -> Expr:
    """Along the last axis."""

def log_softmax(logits: object) -> Expr:
    """Along the last axis."""

def dropout(x: object, rate: float) -> Expr: ...

def sparse_softmax_cross_entropy(logits: object, labels: object) -> Expr:
    """The loss of each example, from logits[example,class] and its label."""

def softmax_cross_entropy(logits: object, probabilities: object) -> Expr: ...

def sigmoid_cross_entropy(logits: object, probabilities: object) -> Expr: ...

def huber_loss(predictions: object, targets: object, delta: float = 1.0) -> Expr: ...

def conv2d(images: object, filter: object, stride: object = 1, padding: object = 'same') -> Expr:
    """
    Images are [example,height,width,channel], and the filter [height,width,in,out].
    """

def depthwise_conv2d(images: object, filter: object, stride: int = 1, padding: object = 'same') -> Expr: ...

def max_pool(images: object, window: object, stride: object, padding: object = 'valid') -> Expr: ...

def average_pool(images: object, window: object, stride: object, padding: object = 'valid') -> Expr: ...

def as_string(x: object, precision: int = 6) -> Expr: ...

def string_to_number(text: object, dtype: object = 'float32') -> Expr: ...

def string_length(text: object) -> Expr:
    """In characters of UTF-8."""

def string_lower(text: object) -> Expr: ...

def string_upper(text: object) -> Expr: ...

def string_strip(text: object) -> Expr: ...

def substring(text: object, start: object, length: object) -> Expr: ...

def string_join(parts: Iterable, separator: str = '') -> Expr:
    """Joins the parts element by element."""

def reduce_join(text: object, axis: int = -1, separator: str = '') -> Expr:
    """Joins the strings along one axis."""

def string_split(text: object, separator: str = '') -> Expr:
    """The pieces lie along a new last axis, which empty strings fill up."""

def regex_replace(text: object, pattern: str, rewrite: str) -> Expr:
    """The pattern has RE2's syntax."""

def regex_full_match(text: object, pattern: str) -> Expr: ...

def string_to_hash_bucket(text: object, buckets: int) -> Expr: ...

def raw_op(op: str, inputs: Iterable, attrs: dict, result_type: object) -> Expr:
    """
    Any op that `muster ops` lists, whose outputs are the leaves of `result_type`.

    An attribute is a bool, a number, a string, a DType, an array, a tensor Type for its shape, or a list of such. The builder takes the caller's word for the attributes and the type.
    """

def if_(condition: object, then: object, otherwise: object) -> Expr:
    """Runs one of two functions without parameters, as a scalar bool says."""

def case(index: object, branches: Sequence[object]) -> Expr:
    """
    Runs the function that a scalar int32 picks, or the last if that is out of range.
    """

def while_(initial: object, condition: object, step: object) -> Expr:
    """
    Replaces the state with step(state) while condition(state) holds, and gives the last.
    """

def call_function(argument: object, function: object) -> Expr:
    """
    function(argument), kept as a function of the graph: equal ones are stored once.
    """

def assert_(condition: object, message: str) -> None:
    """Fails the computation with this message unless a scalar bool holds."""

def federated_value(value: object, placement: Placement) -> Expr:
    """T -> T@SERVER or T@CLIENTS."""

def federated_eval(fn: object, placement: Placement) -> Expr:
    """
    Calls a function without parameters at the server, or once at each client.
    """

def federated_broadcast(value: object) -> Expr:
    """T@SERVER -> T@CLIENTS."""

def federated_zip(value: object) -> Expr:
    """
    <{A}@CLIENTS,{B}@CLIENTS> -> {<A,B>}@CLIENTS, or likewise at the server.
    """

def federated_map(fn: object, arg: object) -> Expr:
    """
    Applies a function to each member of a federated value, or of a tuple of them.
    """

def federated_sum(value: object) -> Expr:
    """{T}@CLIENTS -> T@SERVER, leaf by leaf. Shapes must be fully known."""

def federated_mean(value: object, weight: object | None = None) -> Expr:
    """
    As federated_sum, for floating-point leaves. A weight is a scalar at each client.
    """

def federated_min(value: object) -> Expr:
    """The least of each element."""

def federated_max(value: object) -> Expr:
    """The greatest of each element."""

def federated_aggregate(value: object, zero: object, accumulate: object, merge: object, report: object) -> Expr:
    """
    Folds the members into `zero` with accumulate(state, member). merge(state, state) joins two folds, and report(state) gives the result at the server.
    """

def federated_select(client_keys: object, max_key: object, server_val: object, select_fn: object) -> Expr:
    """
    Gives each client the sequence of select_fn(server_val, key) for its keys.
    """

def federated_secure_select(client_keys: object, max_key: object, server_val: object, select_fn: object) -> Expr:
    """As federated_select. It is secret only on sites."""

def federated_secure_sum(value: object, max_input: object) -> Expr:
    """The sum of integers from 0 to `max_input`. It is secret only on sites."""

def federated_secure_sum_bitwidth(value: object, bitwidth: object) -> Expr:
    """The sum of integers of so many bits. It is secret only on sites."""

def federated_secure_modular_sum(value: object, modulus: object) -> Expr:
    """The sum of integers under a modulus. It is secret only on sites."""

def sequence_map(fn: object, arg: object) -> Expr:
    """Applies a function to each element of a sequence."""

def sequence_reduce(value: object, zero: object, op: object) -> Expr:
    """
    Replaces the state with op(state, element) for each element, and gives the last.
    """

def sequence_sum(value: object) -> Expr:
    """The sum of a sequence's elements. Shapes must be fully known."""

def slices(columns: object) -> Expr:
    """
    The sequence of a tensor's rows, or of those of each tensor in a tuple.
    """

def count(start: object, limit: object) -> Expr:
    """
    The sequence of int64 numbers from `start` up to, and not including, `limit`.
    """

def map(sequence: object, function: object) -> Expr: ...

def filter(sequence: object, predicate: object) -> Expr: ...

def flat_map(sequence: object, function: object) -> Expr:
    """
    The elements of the sequences that `function` gives, one after another.
    """

def batch(sequence: object, size: int, drop_remainder: bool = False) -> Expr:
    """Stacks each `size` elements along a new first axis."""

def unbatch(sequence: object) -> Expr: ...

def take(sequence: object, count: object) -> Expr:
    """A count of -1 means all."""

def skip(sequence: object, count: object) -> Expr:
    """A count of -1 means all."""

def repeat(sequence: object, count: object) -> Expr:
    """A count of -1 means for ever."""

def shuffle(sequence: object, buffer_size: int, seed: int | None = None) -> Expr:
    """
    Shuffles within a window. Without a seed, the order follows the invocation's key.
    """

def chain(first: object, second: object) -> Expr: ...

def zip(sequences: object) -> Expr:
    """A tuple of sequences as a sequence of tuples, as long as the shortest."""

def reduce(sequence: object, initial: object, step: object) -> Expr:
    """
    Replaces the state with step(state, element) for each element, and gives the last.
    """

def python_call(function: object, argument: object, result_type: object, dlpack: bool = False) -> Expr:
    """
    A step that calls function(argument) when it runs, on one of Muster's threads.

    The function gets its own copy of the whole argument, as a computation's caller gets a result; with `dlpack`, tensors come as objects for `torch.from_dlpack`.
    """

class Computation:
    """
    A typed function that Muster can run. `muster.computation` writes one, and `muster.load` reads one from a file.
    """

    def __init__(self, serialized: bytes) -> None:
        """Takes a Computation message, Muster's or TensorFlow Federated's."""

    @property
    def type_signature(self) -> Type: ...

    @property
    def serialized(self) -> bytes:
        """Its Computation message."""

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """
        As `Runtime.invoke`, in this process, where it reads no files.

        Given expressions, in the body of another computation, it becomes a step of that one.
        """

    def __muster_call__(self, argument: Expr) -> Expr: ...

    def save(self, path: object) -> None:
        """
        Writes a file for `muster.load`, `muster run` or C++'s `LoadComputation`, whole or not at all.

        Raises `Error` for a name with another format's extension, such as '.npz', and OSError if the file cannot be written.
        """

    def __repr__(self) -> str: ...

    def __getstate__(self) -> bytes: ...

    def __setstate__(self, arg: bytes, /) -> None: ...

def load(path: object) -> Computation:
    """
    Reads a saved computation. Raises OSError if the file cannot be opened, and `Error` if its content is wrong.
    """

def build(parameter_type: object | None, function: object) -> Computation:
    """
    The computation that `function` writes from an Expr of this type, or from nothing if the type is None.
    """

class Cancellation:
    """Stops a call from another thread."""

    def __init__(self) -> None: ...

    def cancel(self) -> None: ...

def devices() -> list[str]:
    """What `device=` can name: "cpu", and each GPU, as in "cuda:0"."""

class Runtime:
    """What `muster.Runtime` wraps."""

    def __init__(self, *, workers: Sequence[str] = (), address: str = '', tls: object | None = None, seed: int | None = None, threads: int = 0, data_root: object | None = None, patience: float | None = None, tff: bool = False, device: str = 'cpu', device_memory: int = 0, precision: str = 'float32', allow_cpu: bool = False) -> None:
        """With `tff`, it speaks TensorFlow Federated's protocol to `address`."""

    def connect(self) -> None:
        """Raises unless the worker at `address` answers."""

    def call(self, computation: Computation, arguments: tuple, named: dict, default_num_clients: int = 0, dlpack: bool = False) -> Any: ...

    def close(self) -> None:
        """Cancels the calls in progress."""

class FunctionInfo:
    """A function that a server lists."""

    @property
    def name(self) -> str: ...

    @property
    def parameters(self) -> Type: ...

    @property
    def result(self) -> Type | None: ...

    @property
    def batch_size(self) -> int: ...

class Client:
    """What `muster.Client` wraps."""

    def __init__(self, address: str, tls: object | None = None) -> None: ...

    def functions(self) -> list[FunctionInfo]: ...

    def call(self, function: FunctionInfo, arguments: tuple, timeout: float | None = None) -> Any: ...

    def start(self, function: FunctionInfo, arguments: tuple, timeout: float | None, on_done: object) -> Cancellation:
        """Calls on_done(result, error) later, on one of Muster's threads."""

    def close(self) -> None:
        """Cancels the calls in progress."""

class Value:
    """A value that Python does not look into."""

    @staticmethod
    def parse(message: bytes) -> Value:
        """From a Value message."""

    @staticmethod
    def array(array: object) -> Value:
        """It borrows the array."""

    @staticmethod
    def dataset(graph: bytes, element_type: bytes) -> Value:
        """From a GraphDef message and a Type message."""

    @staticmethod
    def tuple(elements: Sequence[Value], names: Sequence[str]) -> Value: ...

    @staticmethod
    def federated(members: Sequence[Value], type: bytes) -> Value:
        """The type is a Type message."""

    def serialize(self) -> bytes:
        """A Value message, as TensorFlow Federated 0.87 reads it."""

def invoke_on_value(runtime: Runtime, computation: Computation, argument: object | None, num_clients: int, cancellation: Cancellation) -> Value:
    """
    The argument is None, a Value, or a Call or a Tuple of `muster.tff._arguments`.
    """

def op_names() -> list[str]:
    """What `muster ops` lists."""

class Partition:
    def __init__(self, text: str) -> None: ...

    @property
    def column(self) -> str: ...

    @property
    def reads_labels(self) -> bool: ...

    def deal(self, labels: object, clients: int, seed: int) -> list: ...

class TableOptions:
    def __init__(self) -> None: ...

    @property
    def label_column(self) -> str: ...

    @label_column.setter
    def label_column(self, arg: str, /) -> None: ...

    @property
    def client_column(self) -> str: ...

    @client_column.setter
    def client_column(self, arg: str, /) -> None: ...

    @property
    def ignore_columns(self) -> list[str]: ...

    @ignore_columns.setter
    def ignore_columns(self, arg: Sequence[str], /) -> None: ...

    @property
    def category_columns(self) -> list[str]: ...

    @category_columns.setter
    def category_columns(self, arg: Sequence[str], /) -> None: ...

    @property
    def number_columns(self) -> list[str]: ...

    @number_columns.setter
    def number_columns(self, arg: Sequence[str], /) -> None: ...

    @property
    def not_missing(self) -> list[str]: ...

    @not_missing.setter
    def not_missing(self, arg: Sequence[str], /) -> None: ...

    @property
    def match_case(self) -> bool: ...

    @match_case.setter
    def match_case(self, arg: bool, /) -> None: ...

    @property
    def merge_spellings(self) -> bool: ...

    @merge_spellings.setter
    def merge_spellings(self, arg: bool, /) -> None: ...

    @property
    def test_share(self) -> float | None: ...

    @test_share.setter
    def test_share(self, arg: float | None) -> None: ...

    @property
    def encoding(self) -> str | None: ...

    @encoding.setter
    def encoding(self, arg: str | None) -> None: ...

    @property
    def header_row(self) -> int | None: ...

    @header_row.setter
    def header_row(self, arg: int | None) -> None: ...

    @property
    def standardize(self) -> bool | None: ...

    @standardize.setter
    def standardize(self, arg: bool | None) -> None: ...

    def set_regression(self) -> None: ...

    def set_missing(self, word: str) -> None: ...

    def set_last_row(self, word: str) -> None: ...

    def set_decimal_mark(self, word: str) -> None: ...

def save_model(model: Model, path: object) -> None:
    """Writes the file that `muster train --model` and LoadModel read."""

def read_examples(path: object | None, table: TableOptions, size: tuple[int, int] | None, channels: int | None, seed: int) -> tuple: ...

class Aggregator:
    def __str__(self) -> str: ...

def mean_aggregator(weighted: bool) -> Aggregator: ...

def median_aggregator() -> Aggregator: ...

def trimmed_mean_aggregator(share: float) -> Aggregator: ...

def krum_aggregator(attackers: int | None, selected: int) -> Aggregator: ...

def clipped_aggregator(norm: float, quantile: float | None, rate: float, inner: Aggregator) -> Aggregator: ...

def quantized_aggregator(bits: int, inner: Aggregator) -> Aggregator: ...

def top_k_aggregator(share: float, inner: Aggregator) -> Aggregator: ...

class PrivacyMechanism:
    def __str__(self) -> str: ...

def gaussian_privacy(clip: float, noise_multiplier: float | None, delta: float | None, epsilon: float | None, rounds: int | None, clip_quantile: float | None, seed: int | None, correlated: bool = False, min_separation: int | None = None, max_participations: int | None = None) -> PrivacyMechanism: ...

def privacy_epsilon(noise_multiplier: float, rate: float, rounds: int, delta: float) -> float: ...

def privacy_noise_multiplier(epsilon: float, rate: float, rounds: int, delta: float) -> float: ...

class SiteColumns:
    """Stands for columns that stay at the sites."""

class SiteClients:
    """What the sites have agreed on, for a trainer."""

    @property
    def batch(self) -> Type: ...

    @property
    def names(self) -> list[str]: ...

    @property
    def encoding(self) -> dict: ...

class Sites:
    """What `muster.Sites` wraps."""

    def __init__(self, address: str, count: int, names: Sequence[str], secure: bool, tls: object | None, min_sites: int | None, timeout: float | None, patience: float | None, approval_timeout: float | None) -> None: ...

    @property
    def runtime(self) -> Any: ...

    @property
    def address(self) -> str: ...

    def wait(self) -> dict: ...

    def data(self, member: object, columns: Sequence[str], drop_missing: bool) -> SiteColumns: ...

    def statistics(self, columns: Sequence[str], table: TableOptions, bins: int) -> dict: ...

    def agree(self, batch: object | None, table: TableOptions, classes: Sequence[str], tests: bool, checkpoint: object | None) -> SiteClients: ...

    def close(self) -> None: ...

class Model:
    """
    A model for a trainer: arrays by name, and computations on them.

    muster/learning/model.h describes the parts. Frozen arrays are borrowed, and must not change while a trainer uses them.
    """

    def __init__(self, name: str, weights: dict, buffers: dict, frozen: dict, batch: object, step: Computation, evaluate: Computation | None = None, to_state_dict: Computation | None = None, from_state_dict: Computation | None = None) -> None: ...

    @property
    def name(self) -> str: ...

    @property
    def batch(self) -> Type: ...

class Trainer:
    """What `muster._training.Trainer` wraps."""

    def __init__(self, model: Model, clients: object, options: dict, runtime: object | None) -> None: ...

    def step(self, clients: Sequence[int] | None, learning_rates: Sequence[float], evaluate: bool | None) -> dict: ...

    def run(self, rounds: int) -> None: ...

    def evaluate(self, parts: list) -> dict: ...

    def evaluate_clients(self, clients: list) -> list: ...

    def tensors(self, client: int | None) -> dict: ...

    def state_dict(self, client: int | None) -> dict: ...

    def history(self) -> list: ...

    def finished(self) -> bool: ...

    def close(self) -> None: ...

    def set_evaluate(self, evaluate: Computation) -> None: ...

    @property
    def round(self) -> int: ...

    @property
    def busy(self) -> bool: ...

class BindOptions:
    """See `muster.Server.bind`."""

    def __init__(self, batched: bool | None, batch_size: int | None, max_wait: float | None, max_pending_calls: int, max_pending_bytes: int) -> None: ...

class Server:
    """What `muster.Server` wraps."""

    def __init__(self, addresses: Sequence[str], tls: object | None, insecure: bool, device: str) -> None: ...

    def bind_callable(self, name: str, signature: str, function: object, dlpack: bool, options: BindOptions) -> None: ...

    def bind_computation(self, name: str, computation: Computation, options: BindOptions) -> None: ...

    def start(self) -> None: ...

    def shutdown(self) -> None: ...

    def addresses(self) -> list[str]: ...

    def stats(self) -> tuple: ...
