"""The Python package without TensorFlow: NumPy values and saved computations."""

import collections
import concurrent.futures
import dataclasses
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from processes import until
from wire_values import INT32, binary_op, fails, identity, named, tensor

import muster as package

DATA = Path(__file__).resolve().parents[1] / "serialization" / "data"
SUM_OF_SQUARES = DATA / "sum_of_squares.muster"
CAPTURE = {"capture_output": True, "text": True, "timeout": 120}
DTYPES = {
    **{f"DT_{name.upper()}": name for name in ("bool", "complex64", "complex128")},
    **{f"DT_{sign.upper()}INT{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "DT_HALF": "float16",
    "DT_FLOAT": "float32",
    "DT_DOUBLE": "float64",
}


def placed(member, where, all_equal=False):
    return {"federated": {"placement": {"value": {"uri": where}}, "all_equal": all_equal, "member": member}}


@pytest.fixture(scope="module")
def make(pb):
    return lambda fields: package.Computation(pb.value.Computation(**fields).SerializeToString())


@pytest.fixture(scope="module")
def runtime():
    with package.Runtime() as started:
        yield started


@pytest.fixture(scope="module")
def echo(make, runtime):
    return lambda of, value: runtime.invoke(make(identity(of)), value)


def test_a_saved_computation_runs_with_only_numpy_and_grpc():
    program = f"""
import sys, muster
print(muster.load({str(SUM_OF_SQUARES)!r})([1, 2, 3]))
assert not [name for name in sys.modules if name.startswith(("tensorflow", "google.protobuf", "ray"))]
"""
    # grpc itself tries protobuf, and must manage without.
    run = subprocess.run([sys.executable, "-c", "import sys; sys.modules['google'] = None" + program], **CAPTURE)
    assert (run.stdout, run.stderr) == ("14\n", "")


@pytest.mark.parametrize("wire_name", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_tensors_come_back_as_they_went(echo, wire_name, shape):
    sent = np.random.RandomState(0).randint(-100, 100, shape).astype(DTYPES[wire_name])
    np.testing.assert_array_equal(echo(tensor(wire_name, *shape), sent), sent, strict=True)


def test_any_memory_layout_reads_alike_and_results_can_be_written(echo):
    plain = np.arange(12, dtype=np.float32).reshape(3, 4)
    for sent in np.asfortranarray(plain), plain.astype(">f4"), np.repeat(plain, 2, 1)[:, ::2], plain.tolist():
        got = echo(tensor("DT_FLOAT", -1, 4), sent)
        np.testing.assert_array_equal(got, plain, strict=True)
        assert got.flags.writeable


@pytest.mark.parametrize("given", DTYPES.values())
def test_numbers_round_to_each_floating_dtype_as_in_numpy(echo, given):
    sent = np.random.RandomState(1).uniform(0, 120, 70_000).astype(given)
    for wanted in "DT_HALF", "DT_FLOAT", "DT_DOUBLE", "DT_COMPLEX64", "DT_COMPLEX128":
        if given == "bool" or ("complex" in given and "COMPLEX" not in wanted):
            with fails("INVALID_ARGUMENT", f"it is {given}"):
                echo(tensor(wanted, -1), sent)
        else:
            np.testing.assert_array_equal(echo(tensor(wanted, -1), sent), sent.astype(DTYPES[wanted]), strict=True)


class Exported:
    """Has nothing but DLPack's two methods."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_any_dlpack_producer_is_read_with_its_strides(echo):
    plain = np.arange(600, dtype=np.int16).reshape(5, 6, 20)
    for sent in plain, plain.T, plain[::-1, ::2, 3:], plain[:0], np.broadcast_to(plain[0, 0], (2, 3, 20)):
        np.testing.assert_array_equal(echo(tensor("DT_INT16", -1, -1, -1), Exported(sent)), sent, strict=True)


def test_a_result_shares_no_memory_with_an_input_a_constant_or_another_result():
    table = np.arange(1000, dtype=np.float32)
    both = package.computation("float32[1000]")(lambda x: (x, x, package.ops.reshape(x, [10, 100]), table, x + 1))
    table[:] = -1
    sent = np.ones(1000, np.float32)
    for wrap in np.asarray, Exported:
        results = both(wrap(sent))
        assert [result.flat[5] for result in results] == [1, 1, 1, 5, 2]
        for index, result in enumerate(results):
            result[:] = 10 + index
        assert [result.flat[5] for result in results] == [10, 11, 12, 13, 14] and (sent == 1).all()


def test_an_input_is_read_afresh_and_then_let_go():
    total = package.computation("{float32[1000]}@CLIENTS")(package.federated_sum)
    sent = np.ones((3, 1000), np.float32)
    assert total(sent)[0] == 3
    sent *= 2
    assert total(sent)[0] == 6
    alive = weakref.ref(sent)
    del sent
    until(lambda: alive() is None)


def test_strings(echo):
    assert echo(tensor("DT_STRING"), "é") == "é".encode()
    assert echo(tensor("DT_STRING", 3), [b"\xff\0", "", "a"]).tolist() == [b"\xff\0", b"", b"a"]
    assert echo(tensor("DT_STRING", 1, 2), np.array([["a", "bc"]])).tolist() == [[b"a", b"bc"]]


def test_numbers_convert_only_where_nothing_is_lost(echo):
    assert echo(INT32, 10.0) == 10
    assert echo(tensor("DT_FLOAT"), 0.1) == np.float32(0.1)
    assert echo(tensor("DT_INT64", 2), [2**53 + 1, 1.0]).tolist() == [2**53 + 1, 1]
    assert echo(tensor("DT_UINT64", 2), [2**64 - 1, 1]).tolist() == [2**64 - 1, 1]
    for wrong, why in (10.5, "whole"), (np.nan, "whole"), (2**31, "range"), (True, "bool"), (None, "NoneType"):
        with fails("INVALID_ARGUMENT", "arg does not fit the type int32", why):
            echo(INT32, wrong)
    with fails("INVALID_ARGUMENT", "range"):
        echo(tensor("DT_INT64", 2), [-(2**63) - 1, 0])
    with fails("INVALID_ARGUMENT", "int32[?,?]", "inhomogeneous"):
        echo(tensor("DT_INT32", -1, -1), [[1], [2, 3]])
    with fails("INVALID_ARGUMENT", "range"):
        echo(tensor("DT_FLOAT"), 1e300)


def test_tuples_go_by_name_or_position(echo):
    of = named(z=INT32, a={"tuple": {"element": [{"value": INT32}]}})
    fields = collections.namedtuple("Fields", "a z")
    record = dataclasses.make_dataclass("Record", ["a", "z"])
    for sent in {"a": [2], "z": 1}, (1, (2,)), fields([2], 1), record([2], 1):
        assert list(echo(of, sent).items()) == [("z", 1), ("a", (2,))]
    with fails("INVALID_ARGUMENT", "<z=int32,a=<int32>>", "['z', 'b']"):
        echo(of, {"z": 1, "b": [2]})
    with fails("INVALID_ARGUMENT", "arg.a[0] does not fit the type int32: it has the shape [2]"):
        echo(of, (1, ([2, 3],)))


def test_a_call_takes_a_tuples_elements(make, pb, runtime):
    subtract = make(binary_op(pb, "Sub"))
    assert repr(subtract) == "<muster.Computation (<a=int32,b=int32> -> int32)>"
    assert runtime.invoke(subtract, 5, 3) == runtime.invoke(subtract, b=3, a=5) == runtime.invoke(subtract, 5, b=3) == 2
    with fails("INVALID_ARGUMENT", "<a=int32,b=int32>", "['a']"):
        runtime.invoke(subtract, 5, a=3)


def test_sequences_and_placed_values(echo):
    batches = {"sequence": {"element": named(y=tensor("DT_INT32", -1), x=tensor("DT_STRING"))}}
    clients = [[{"y": [1, 2], "x": "a"}, {"y": [3], "x": "b"}], []]
    got = echo(placed(batches, "clients"), clients)
    assert [[(batch["y"].tolist(), batch["x"]) for batch in client] for client in got] == [
        [([1, 2], b"a"), ([3], b"b")],
        [],
    ]
    assert echo(placed(INT32, "server", True), 4) == 4
    assert echo(placed(INT32, "clients"), []) == []
    with fails("INVALID_ARGUMENT", "arg.b has 1 clients", "has 2"):
        echo(named(a=placed(INT32, "clients"), b=placed(INT32, "clients")), ([1, 2], [3]))


def test_many_numbers_of_clients_on_many_threads(runtime):
    squares = package.load(SUM_OF_SQUARES)
    counts = list(range(50)) * 3
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: runtime.invoke(squares, [2] * n), counts)) == [4 * n for n in counts]


def test_a_failure_starts_with_its_cause(make, pb, runtime):
    with pytest.raises(package.Error, match="^[^\n]*division by zero"):
        runtime.invoke(make(binary_op(pb, "FloorDiv")), 1, 0)
    with fails("UNIMPLEMENTED", "NoSuchOp"):
        runtime.invoke(make(binary_op(pb, "NoSuchOp")), 1, 0)


def test_files_pass_between_python_and_the_program(make, pb, muster, tmp_path):
    make(binary_op(pb, "Sub")).save(tmp_path / "sub.muster")
    assert os.listdir(tmp_path) == ["sub.muster"]
    assert muster("run", tmp_path / "sub.muster", "--arg", "[5,3]").stdout == "2\n"
    (tmp_path / "bare").write_bytes(package.load(SUM_OF_SQUARES).serialized)
    assert str(package.load(tmp_path / "bare").type_signature) == "({int32}@CLIENTS -> int32@SERVER)"


def test_saving_spares_a_file_of_another_format(tmp_path):
    for name in "weights.npz", "data.CSV", "train.py":
        (tmp_path / name).write_text("mine")
        with fails("INVALID_ARGUMENT", name, ".muster"):
            package.load(SUM_OF_SQUARES).save(tmp_path / name)
        assert (tmp_path / name).read_text() == "mine"


def test_saving_replaces_a_file_whole_or_not_at_all(tmp_path):
    file = tmp_path / "f.muster"
    file.write_text("old")
    file.chmod(0o600)
    program = """
import muster, resource, sys
squares = muster.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
squares.save(sys.argv[2])
"""
    run = subprocess.run([sys.executable, "-B", "-c", program, SUM_OF_SQUARES, file], capture_output=True, text=True)
    assert "File too large" in run.stderr
    assert (os.listdir(tmp_path), file.read_text()) == (["f.muster"], "old")
    package.load(SUM_OF_SQUARES).save(file)
    assert package.load(file)([2]) == 4 and file.stat().st_mode & 0o777 == 0o600


def test_wrong_files_are_refused(tmp_path):
    good = SUM_OF_SQUARES.read_bytes()
    for content, code, why in [
        (good[:-9], "DATA_LOSS", "cut short"),
        (good[:10], "DATA_LOSS", "cut short"),
        (good[:40] + bytes([good[40] ^ 1]) + good[41:], "DATA_LOSS", "checksum"),
        (good[:8] + b"\2" + good[9:], "UNIMPLEMENTED", "version 2"),
        ((DATA / "version_1.muster").read_bytes(), "INVALID_ARGUMENT", "not a computation"),
        (b"", "INVALID_ARGUMENT", "Computation"),
        (b"name,age\n", "INVALID_ARGUMENT", "nor a Computation message"),
    ]:
        (tmp_path / "file").write_bytes(content)
        with fails(code, why, str(tmp_path / "file")):
            package.load(tmp_path / "file")
    with pytest.raises(FileNotFoundError):
        package.load(tmp_path / "missing")


def test_the_module_runs_the_program():
    run = subprocess.run([sys.executable, "-m", "muster", "run", SUM_OF_SQUARES, "--arg", "[3]"], **CAPTURE)
    assert run.stdout == "9\n"
