"""muster.tff's contexts, and `python -m muster.tff`."""

import asyncio
import collections
import contextlib
import os
import signal
import subprocess
import sys
import threading
import warnings
from unittest import mock

import grpc
import numpy as np
import psutil
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from processes import has_ended, until

import muster

AT_CLIENTS = tff.FederatedType(np.int32, tff.CLIENTS)


@contextlib.contextmanager
def on_muster(**options):
    with contextlib.closing(muster.tff.create_context(**options)) as context:
        with tff.framework.get_context_stack().install(context):
            yield


@pytest.fixture
def context():
    with on_muster():
        yield


@tff.tensorflow.computation(tff.SequenceType(np.int64))
def total(numbers):
    return numbers.reduce(np.int64(0), tf.add)


@tff.tensorflow.computation(np.int64)
def count_to(steps):
    return tf.while_loop(lambda i: i < steps, lambda i: [i + 1], [np.int64(0)])[0]


@tff.federated_computation(AT_CLIENTS)
def add_up(values):
    return tff.federated_sum(values)


def test_arguments_are_taken_and_refused_as_by_tff(context):
    pair = tff.tensorflow.computation(
        lambda x, y: collections.OrderedDict(x=x, y=y), tff.TensorType(np.float32, [None]), np.str_
    )
    for x in [1.0, 2.0], np.float32([1, 2]), np.float16([1, 2]), tf.constant([1.0, 2.0]), tf.Variable([1.0, 2.0]):
        got = pair(y="a", x=x)
        assert (type(got), got["x"].tolist(), got["y"]) == (collections.OrderedDict, [1, 2], b"a")
    assert total([1, tf.constant(2, tf.int64)]) == 3
    for wrong in np.float64([1]), np.float32([[1]]):
        with pytest.raises(TypeError, match="Failed to serialize"):
            pair(wrong, "a")
    floats = tf.data.Dataset.from_tensors(1.0)
    assert tff.tensorflow.computation(lambda data: data.reduce(0.0, tf.add))(floats) == 1
    with pytest.raises(TypeError, match="Cannot serialize dataset"):
        total(floats)


def test_a_computation_is_compiled_once_and_a_dataset_serialised_once(context):
    table = np.random.RandomState(0).rand(1 << 17)
    look_up = tff.tensorflow.computation(lambda i: tf.gather(table, total(i)), tff.SequenceType(np.int64))
    numbers = tf.data.Dataset.range(4)
    compiler = tff.backends.native.desugar_and_transform_to_native
    with (
        mock.patch.object(tff.backends.native, compiler.__name__, wraps=compiler) as compiled,
        mock.patch.object(tf.raw_ops, "DatasetToGraphV2", wraps=tf.raw_ops.DatasetToGraphV2) as serialised,
    ):
        assert look_up(numbers) == table[6]
        serialised.reset_mock()
        assert [look_up(numbers) for _ in range(3)] == [table[6]] * 3
    assert (compiled.call_count, serialised.call_count) == (1, 0)


def test_a_dataset_that_can_change_is_serialised_each_time(context):
    factor = tf.Variable(1, dtype=tf.int64)
    scaled = tf.data.Dataset.range(4).map(lambda x: x * factor)
    assert total(scaled) == 6
    factor.assign(10)
    assert total(scaled) == 60
    # Another dataset may take a dead one's address.
    assert [total(tf.data.Dataset.range(n)) for n in range(20)] == [sum(range(n)) for n in range(20)]


def test_a_dataset_above_100_mib(context):
    rows = tff.SequenceType(tff.TensorType(np.int64, [1 << 20]))
    add_rows = tff.tensorflow.computation(lambda data: total(data.map(tf.reduce_sum)), rows)
    numbers = np.arange(14 << 20).reshape(14, -1)
    assert add_rows(tf.data.Dataset.from_tensor_slices(numbers)) == numbers.sum()


def test_files_are_read_as_python_would(tmp_path, monkeypatch):
    (tmp_path / "lines").write_text("ab\ncde\n")
    monkeypatch.chdir(tmp_path)
    lengths = [
        tf.data.TextLineDataset(path).map(lambda line: tf.cast(tf.strings.length(line), tf.int64))
        for path in ("lines", str(tmp_path / "lines"))
    ]
    with on_muster():
        assert [total(data) for data in lengths] == [5, 5]
        np.save("ann.npy", np.int32(3))
        assert add_up(tff.framework.CreateDataDescriptor(["ann", "ann"], tff.TensorType(np.int32))) == 6
        assert (
            add_up(tff.framework.DataDescriptor(tff.federated_computation(lambda x: x, AT_CLIENTS), [1], AT_CLIENTS, 1))
            == 1
        )
    (tmp_path / "other").mkdir()
    with on_muster(data_root="other"), pytest.raises(grpc.RpcError, match="outside"):
        total(lengths[1])


def test_an_error_is_grpcs_and_starts_with_the_cause(context):
    @tff.tensorflow.computation(np.int32)
    def positive(x):
        with tf.control_dependencies([tf.Assert(x > 0, ["not positive"])]):
            return tf.identity(x)

    with pytest.raises(grpc.RpcError) as raised:
        positive(0)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "not positive" in raised.value.details()[:60] and str(raised.value).startswith(raised.value.details())
    assert positive(1) == 1


def test_ctrl_c_leaves_the_context_usable():
    with on_muster(threads=1):
        assert count_to(2) == 2
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            count_to(1 << 60)
        assert count_to(3) == 3


def test_async_calls_gather_and_cancel():
    async def run():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(count_to(1 << 60), 1)
        return await asyncio.gather(count_to(count_to(2)), add_up([1, 2]))

    with contextlib.closing(muster.tff.create_async_context(threads=1)) as context:
        with tff.framework.get_context_stack().install(context):
            assert asyncio.run(run()) == [2, 3]


def test_fallback_warns_once_with_all_the_missing_ops():
    @tff.tensorflow.computation(tff.TensorType(np.float32, [3]))
    def smooth(x):
        return tf.raw_ops.IsotonicRegression(input=x)[0]

    @tff.tensorflow.computation(tff.TensorType(np.float32, [3]), np.int32)
    def record(x, rate):
        return x, tf.strings.length(tf.audio.encode_wav(x[:, None], rate))

    @tff.federated_computation(tff.FederatedType(smooth.type_signature.parameter, tff.CLIENTS), AT_CLIENTS)
    def both(x, rates):
        return tff.federated_sum(tff.federated_map(record, (tff.federated_map(smooth, x), rates)))

    # Muster cannot even read this one, for its constant's dtype.
    @tff.tensorflow.computation(np.float32)
    def dequantize(most):
        return tf.quantization.dequantize(np.array([0, 255], tf.quint8.as_numpy_dtype), 0.0, most)

    with on_muster(), pytest.raises(grpc.RpcError, match="IsotonicRegression|EncodeWav"):
        both([[3.0, 1.0, 2.0]], [8000])
    before = set(psutil.Process().children())
    with on_muster(fallback=True), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert add_up([1, 2]) == 3 and set(psutil.Process().children()) == before
        for _ in range(2):
            smoothed, length = both([np.float32([3, 1, 2])] * 2, [np.int32(8000)] * 2)
            assert (smoothed.tolist(), length) == ([6, 3, 3], 100)
        assert dequantize(1.0).tolist() == [0, 1]
        # TFF's worker listens on every interface that it has, so it must have none of ours.
        (stock,) = [child for child in psutil.Process().children() if child.name() == "worker_binary"]
        assert os.readlink(f"/proc/{stock.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    with pytest.raises(muster.Error, match="reads any file"):
        muster.tff.create_context(fallback=True, data_root=".")
    warning, _ = [one for one in caught if "TFF's own worker" in str(one.message)]
    assert "IsotonicRegression" in str(warning.message) and "EncodeWav" in str(warning.message)
    assert warning.filename == __file__
    assert set(psutil.Process().children()) == before


def test_both_workers_die_with_a_killed_program(tmp_path):
    (tmp_path / "program.py").write_text("""
import tensorflow as tf, tensorflow_federated as tff
print(tff.tensorflow.computation(lambda x: tf.raw_ops.IsotonicRegression(input=[x])[0][0])(2.0), flush=True)
input()
""")
    command = [sys.executable, "-m", "muster.tff", "--fallback", "--worker-flag=--threads=1", tmp_path / "program.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        assert python.stdout.readline() == b"2.0\n"
        workers = psutil.Process(python.pid).children()
        assert sorted(worker.name() for worker in workers) == ["muster", "worker_binary"]
        workers = psutil.Process(python.pid).children(recursive=True)
        python.kill()
        until(lambda: all(map(has_ended, workers)))


@pytest.mark.parametrize("modules", ["muster._core, tensorflow", "tensorflow, muster._core"])
def test_the_native_module_loads_beside_tensorflow(modules):
    program = f"""
import {modules}, muster, numpy as np
x = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 7
square = muster.computation("float32[64,64]")(lambda x: x @ x)
with muster.Runtime(flags=["--threads=1"]) as remote:
    for result in square(x), tensorflow.matmul(x, x), remote.invoke(square, tensorflow.constant(x)):
        print(np.array_equal(result, x @ x))
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=900)
    assert (run.returncode, run.stdout) == (0, "True\n" * 3), run.stderr


def test_a_saved_computation_runs_without_tff(tmp_path):
    muster.tff.save(add_up, tmp_path / "sum.muster")
    assert muster.load(tmp_path / "sum.muster")([1, 2, 4]) == 7
    assert subprocess.check_output([os.environ["MUSTER"], "run", tmp_path / "sum.muster", "--arg=[1,2]"]) == b"3\n"


PROGRAM = """
import os, sys
assert "tensorflow" not in sys.modules and __name__ == "__main__"
import numpy as np, psutil, tensorflow as tf, tensorflow_federated as tff
import neighbour

tff.backends.native.set_sync_local_cpp_execution_context(default_num_clients=3)
weight = tff.tensorflow.computation(lambda: tf.keras.layers.Dense(1)(tf.ones([1, 1]))[0, 0] + tf.random.normal([]))
weights = tff.federated_computation(lambda: tff.federated_eval(weight, tff.CLIENTS))
print(sys.argv[1:], *weights(), *weights(), np.random.rand(), tf.random.normal([]).numpy())
assert not psutil.Process().children()
sys.exit(7)
"""


def test_the_runner_needs_no_edit_and_a_seed_repeats_the_whole_run(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").touch()
    command = [sys.executable, "-m", "muster.tff", "--seed=5", tmp_path / "program.py", "--seed", "x"]
    first, second = (subprocess.run(command, capture_output=True, text=True, timeout=900) for _ in range(2))
    assert first.returncode == 7, first.stderr
    assert first.stdout == second.stdout and first.stdout.startswith("['--seed', 'x']")
    assert len(set(first.stdout.split()[2:])) == 8


def test_the_runner_leaves_tensorflow_unstarted_and_shows_prints_and_other_contexts(tmp_path):
    (tmp_path / "program.py").write_text("""
import sys, numpy as np, tensorflow as tf, tensorflow_federated as tff
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
tff.backends.native.set_sync_local_cpp_execution_context()
tff.backends.test.create_async_test_cpp_execution_context()

@tff.tensorflow.computation(np.float32)
@tf.function
def report(loss):
    tf.print("client loss", loss)
    return loss

print(len(tf.config.list_logical_devices("CPU")), report(1.5))
print("builds its own", file=sys.stderr)
for _ in range(2):
    tff.framework.SyncExecutionContext(tff.framework.local_cpp_executor_factory())
""")
    command = [sys.executable, "-m", "muster.tff", "--seed=1", tmp_path / "program.py"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert run.stdout == "3 1.5\n", run.stderr
    assert "client loss 1.5\n" in run.stderr
    assert [part.count("executor factory") for part in run.stderr.split("builds its own")] == [0, 1]
