"""Computations written in Python: the builder's expressions, the federated operators and Python functions."""

import collections
import gc
import operator
import pickle
import traceback
import weakref

import numpy as np
import pytest
from processes import until
from wire_values import fails

import muster as package
from muster import CLIENTS, SERVER, computation, federated_map, federated_sum, ops, python_function

X = np.float32([[0.5, -1.25, 2.0], [3.0, 0.75, -0.5]])
Y = np.float32([1.5, 0.75, 2.0])
IMAGE = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)


def evaluate(function, *values):
    """Takes the arrays as arguments, so that nothing is folded as a constant."""
    types = [package.Type.tensor(value.dtype, value.shape) for value in values]
    return computation(*types)(function)(*values)


@pytest.mark.parametrize("name", "add sub mul truediv floordiv mod lt le gt ge eq ne".split())
def test_operators_agree_with_numpy_on_either_side(name):
    combine = getattr(operator, name)

    def each(x, y):
        return combine(x, y), combine(x, 2), combine(2, x), combine(Y, x), combine(x, 0.75)

    for got, wanted in zip(evaluate(each, X, Y), each(X, Y), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: (-x) ** 2 + abs(x) + 2**x,
        lambda m, x: ((x > 0) & ~(x > 1)) | (x < -1),
        lambda m, x: x @ m.transpose(x),
        lambda m, x: x[1] * x[-2] + x[np.int32([1, 0])],
        lambda m, x: x.sum() + x.mean(0) + x.max(axis=-1, keepdims=True) + m.min(x, (0, 1)) + m.sum(x, ()),
        lambda m, x: m.any(x > 2, 1) & m.all(x < 4),
        lambda m, x: m.exp(x) + m.sqrt(m.abs(x)) + m.tanh(x) + m.floor(x) + m.sign(x) + m.log1p(m.square(x)),
        lambda m, x: m.where(x > 0, m.clip(x, 1, 2), m.minimum(x, -1)),
        lambda m, x: m.concatenate([x, m.tile(x, [1, 2])], 1),
        lambda m, x: m.squeeze(m.expand_dims(m.stack([x, x], -1), 0), 0),
        lambda m, x: m.pad(m.reshape(x, [3, -1]), [(1, 0), (0, 2)]),
        lambda m, x: m.argmax(x, 1).astype(np.float64),
    ],
)
def test_functions_agree_with_numpy(function):
    np.testing.assert_allclose(evaluate(lambda x: function(ops, x), X), function(np, X), rtol=1e-6, strict=True)


def test_layers_and_gradients():
    def layers(image):
        summed = ops.conv2d(image, np.ones((2, 2, 1, 1), np.float32), stride=(2, 2), padding="valid")
        return summed, ops.max_pool(image, 2, 2), ops.gradient((image * image).sum(), image)

    summed, pooled, gradient = evaluate(layers, IMAGE)
    assert (summed.ravel().tolist(), pooled.ravel().tolist()) == ([10, 18, 42, 50], [5, 7, 13, 15])
    np.testing.assert_array_equal(gradient, 2 * IMAGE)


def test_sizes_known_only_at_run_time_and_strings():
    @computation("float32[?,3]", "str")
    def run(x, text):
        rows = ops.size_along(x, 0)
        zeros = ops.zeros([rows, 2], "int32"), ops.zeros("<bool>"), ops.random_uniform(ops.shape_of(x)) < 1
        return ops.reshape(x, [3, rows]), zeros, ops.string_split(ops.string_upper(text), ",")

    assert str(run.type_signature.result) == "<float32[3,?],<int32[?,2],<bool>,bool[?,3]>,str[?]>"
    reshaped, (zeros, flags, below_one), words = run(X, "a,b")
    np.testing.assert_array_equal(reshaped, X.reshape(3, 2))
    assert (zeros.tolist(), flags, below_one.sum(), words.tolist()) == ([[0, 0]] * 2, (False,), 6, [b"A", b"B"])


def test_every_function_of_the_builder_has_a_public_name():
    takes_expressions = {
        name
        for name, function in vars(package._core).items()
        if any(text.endswith("_core.Expr") for text, *_ in getattr(function, "__nb_signature__", ()))
    }
    assert takes_expressions - {*ops.__all__, *package.__all__} == {"make_tuple", "python_call"}


def test_branches_loops_assertions_and_raw_ops():
    @computation("int32")
    def collatz(n):
        ops.assert_(n > 0, "not positive")

        def step(n, steps):
            return ops.if_(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

        return ops.while_((n, 0), lambda n, _: n != 1, step)[1]

    assert collatz(27) == 111
    with fails("INVALID_ARGUMENT", "not positive"):
        collatz(0)
    attrs = {"T": ops.DType("float32"), "exclusive": True}
    assert evaluate(lambda y: ops.raw_op("Cumsum", [y, 0], attrs, y.type), Y).tolist() == [0, 1.5, 2.25]


def test_sequences():
    @computation("int64*")
    def pairs(numbers):
        odd = ops.filter(ops.chain(numbers, ops.count(10, 12)), lambda x: x % 2 == 1)
        total = package.sequence_reduce(numbers, np.int64(0), operator.add)
        return ops.batch(ops.map(odd, lambda x: x * 2), 2), total

    batches, total = pairs([1, 2, 3])
    assert ([batch.tolist() for batch in batches], total) == ([[2, 6], [22]], 6)


def test_federated_operators():
    @computation("float32@SERVER", "{<x=float32,n=float32>}@CLIENTS")
    def statistics(scale, clients):
        scaled = federated_map(lambda scale, x: scale * x, (package.federated_broadcast(scale), clients.x))
        return {
            "scaled": scaled,
            "mean": package.federated_mean(scaled, weight=clients["n"]),
            "range": package.federated_zip((package.federated_min(scaled), package.federated_max(scaled))),
            "most": package.federated_aggregate(scaled, 0.0, ops.maximum, ops.maximum, lambda most: most + 1),
            "count": federated_sum(package.federated_eval(lambda: 1, CLIENTS)),
            "one": package.federated_value(1, SERVER),
            "same": federated_map(ops.square, package.federated_broadcast(scale)),
        }

    got = statistics(2, [{"x": 1, "n": 3}, {"x": 5, "n": 1}])
    assert got == {"scaled": [2, 10], "mean": 4, "range": (2, 10), "most": 11, "count": 2, "one": 1, "same": [4, 4]}
    assert statistics.__name__ == "statistics"


def test_a_function_gets_a_tuple_whole_by_name_or_by_position():
    class Plugin:
        def __muster_call__(self, pair):
            return pair.a - pair.b

    subtract = computation("<a=int32,b=int32>")(lambda a, b: a - b)
    for function in (
        lambda pair: pair["a"] - pair[1],
        lambda pair, unused=0: pair.a - pair.b,
        lambda first, second: first - second,
        lambda b, a: a - b,
        lambda *, a, b: a - b,
        lambda *both: both[0] - both[1],
        lambda a, b: subtract(b=b, a=a),
        operator.sub,
        subtract,
        Plugin(),
    ):
        assert computation(function, "<a=int32,b=int32>")(5, 3) == 2
        mapped = computation("{<a=int32,b=int32>}@CLIENTS")(lambda pairs, f=function: federated_map(f, pairs))
        assert mapped([(5, 3)]) == [2]


def test_a_call_may_name_the_parameters_of_the_python_function():
    subtract = computation("int32", "int32")(lambda a, b: a - b)
    negate = computation("int32")(lambda x: subtract(b=x, a=0))
    assert (subtract(b=3, a=5), package.Runtime().invoke(subtract, 5, b=3), negate(x=4)) == (2, 2, -4)
    with fails("INVALID_ARGUMENT", "<int32,int32>", "['c']"):
        subtract(5, c=3)


def test_results_keep_their_structure():
    point = collections.namedtuple("Point", "x y")
    nested = computation("int32")(lambda n: {"point": point(n, [1.0, 2.0]), "list": [n, 2**40, "text", True]})
    assert str(nested.type_signature.result) == "<point=<x=int32,y=float32[2]>,list=<int32,int64,str,bool>>"
    assert nested(1)["list"] == (1, 2**40, b"text", True)
    three = computation(lambda: 3)
    assert computation(lambda: three() + 1)() == 4


def test_a_computation_is_saved_and_pickled(muster, tmp_path):
    squares = computation("{int32}@CLIENTS")(lambda xs: federated_sum(federated_map(lambda x: x * x, xs)))
    squares.save(tmp_path / "squares.muster")
    assert muster("run", tmp_path / "squares.muster", "--arg=[1,2]").stdout == "5\n"
    assert package.load(tmp_path / "squares.muster")([3]) == pickle.loads(pickle.dumps(squares))([3]) == 9


@pytest.mark.parametrize(
    ("mistake", "why"),
    [
        (lambda x, xs: x + ops.cast(x, "int32"), "cannot combine float32[2] and int32[2]"),
        (lambda x, xs: xs + 1, "{int32}@CLIENTS"),
        (lambda x, xs: federated_sum(x), "float32[2]"),
        (lambda x, xs: federated_map(lambda n: n + 0.5, xs), "int32 cannot hold the number 0.5"),
        (lambda x, xs: federated_map(lambda a, b: a, xs), "<lambda>(a, b) cannot take an argument of type int32"),
        (lambda x, xs: federated_map(xs, xs), "expected a function, not Expr"),
        (lambda x, xs: x if x.sum() > 0 else -x, "use muster.ops.if_"),
        (lambda x, xs: np.asarray(x), "cannot be an array"),
        (lambda x, xs: x[1:], "muster.ops.slice"),
        (lambda x, xs: [*x], "not a tuple"),
        (lambda x, xs: x + object(), "it is object"),
        (lambda x, xs: ops.cast(x, "float99"), "'float99' is not one of Muster's dtypes"),
        (lambda x, xs: ops.assert_(x, "no"), "must be bool"),
        (lambda x, xs: ops.zeros("float32["), "float32["),
    ],
)
def test_a_type_error_names_the_users_line(mistake, why):
    with pytest.raises(TypeError) as raised:
        computation("float32[2]", "{int32}@CLIENTS")(mistake)
    assert isinstance(raised.value, package.Error) and why in raised.value.details()
    assert raised.value.details().endswith(f"[{__file__}, line {mistake.__code__.co_firstlineno}]")


def test_an_exception_in_a_body_passes_unchanged_and_leaves_the_builder_usable():
    mine = KeyError("mine")
    leaked = []

    def body(x):
        leaked.append(x)
        raise mine

    with pytest.raises(KeyError) as raised:
        computation("{int32}@CLIENTS")(lambda xs: federated_map(body, xs))
    assert raised.value is mine
    with pytest.raises(package.TypeMismatch, match="outside the body that made it"):
        computation("int32")(lambda x: x + leaked[0])
    assert computation("int32")(lambda x: x + 1)(1) == 2


def test_a_structure_that_holds_itself_is_refused():
    endless = {}
    endless["again"] = endless
    with pytest.raises(package.TypeMismatch, match="nested"):
        computation(lambda: endless)


def test_a_python_function_is_mapped_and_reduced_with():
    def describe(scale, rows):
        for row in rows:
            row["x"] *= scale  # They are its own.
        return {"text": f"{len(rows)} rows", "sums": [row["x"].sum() for row in rows]}

    @computation("float32@SERVER", "{<x=float32[100]>*}@CLIENTS")
    def run(scale, rows):
        leaf = python_function(describe, "<text=str,sums=float32*>")
        described = federated_map(leaf, (package.federated_broadcast(scale), rows))
        add = python_function(lambda total, one: total + one, "float32")
        return described.text, federated_map(lambda sums: ops.reduce(sums, 0.0, add), described.sums)

    ones = np.ones(100, np.float32)
    assert run(2, [[{"x": ones}] * 3, []]) == ([b"3 rows", b"0 rows"], [600, 0])
    assert (ones == 1).all()


def test_a_python_function_runs_at_each_call_with_pythons_own_arithmetic():
    state = np.zeros(100)

    def tick():
        state[:] += 1
        return state

    twice = computation(lambda: (python_function(tick, "float64[100]")(), python_function(tick, "float64[100]")()))
    assert [[one[0] for one in twice()] for _ in range(2)] == [[1, 2], [3, 4]]
    assert computation(python_function(lambda x: float(x) / 4 > 0, "bool"), "float64")(2.5e-308)


def test_a_python_functions_exception_reaches_the_caller():
    def check(x):
        if x == 2:
            raise StopIteration(x)
        return x

    leaf = python_function(check, "int32")
    mapped = computation("{int32}@CLIENTS")(lambda xs: federated_sum(federated_map(leaf, xs)))
    in_dataset = computation("int32*")(lambda xs: ops.map(xs, leaf))
    for run in mapped, in_dataset:
        with pytest.raises(StopIteration) as raised:
            run([1, 2, 3])
        assert traceback.extract_tb(raised.tb)[-1].name == "check"
    assert (mapped([1, 3]), in_dataset([1, 3])) == (4, [1, 3])
    with fails("INVALID_ARGUMENT", "the Python function's result does not fit the type int32[2]", "[3]"):
        computation(python_function(lambda: [1, 2, 3], "int32[2]"))()
    with fails("FAILED_PRECONDITION", "cannot wait"):
        computation(python_function(lambda: mapped([1]), "int32"))()


def test_a_python_function_lives_as_long_as_a_computation_that_calls_it():
    def add_one(x):
        return x + 1

    alive = weakref.ref(add_one)
    inner = computation(python_function(add_one, "int32"), "int32")
    outer = package._core.build("int32", inner)
    del add_one, inner
    gc.collect()
    with package.Runtime() as runtime:
        assert runtime.invoke(outer, 1) == 2
    del outer, runtime
    until(lambda: alive() is None)
    # Another may take the first one's address.
    assert [computation(python_function(lambda n=n: n, "int32"))() for n in range(20)] == list(range(20))


def test_a_python_function_does_not_leave_the_process(worker, tmp_path):
    leaf = python_function(abs, "int32")
    at_clients = computation("{int32}@CLIENTS")(lambda xs: federated_sum(federated_map(leaf, xs)))
    at_server = computation("{int32}@CLIENTS")(lambda xs: federated_map(leaf, federated_sum(xs)))
    with package.Runtime(workers=[worker.address]) as pool, package.Runtime(address=worker.address) as remote:
        assert pool.invoke(at_server, [-1, -2]) == 3
        for attempt in (
            lambda: at_clients.save(tmp_path / "f.muster"),
            lambda: pickle.dumps(at_clients),
            lambda: pool.invoke(at_clients, [1]),
            lambda: remote.invoke(at_clients, [1]),
        ):
            with fails("INVALID_ARGUMENT", "'PythonFunction' step", "cannot be saved or sent to a worker"):
                attempt()
    assert list(tmp_path.iterdir()) == []


def test_types_show_their_parts():
    signature = package.Type.parse("(<a=float32[?,2],int64*> -> {bool}@CLIENTS)")
    first, second = signature.parameter.elements
    assert (signature.parameter.names, first.dtype, first.shape) == (["a", None], "float32", (None, 2))
    assert (second.element, signature.result.placement) == (package.Type.tensor("int64"), CLIENTS)
    odd = package.Type.tuple([signature.result], ["layer.0 weight"])
    assert pickle.loads(pickle.dumps(odd)) in {odd}
    assert not hasattr(first, "member")
