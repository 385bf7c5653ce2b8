"""TFF's own client names files that NumPy saved, and a Muster worker reads them."""

import collections

import grpc
import numpy as np
import pytest
import run_program
import tensorflow as tf
import tensorflow_federated as tff


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    with run_program.worker(f"--data-root={folder}") as channel:
        run_program.install_context(channel)
        yield folder


def read(uris, member):
    same = tff.tensorflow.computation(lambda x: tf.identity(x), member)
    mapped = tff.federated_computation(lambda x: tff.federated_map(same, x), tff.FederatedType(member, tff.CLIENTS))
    return mapped(tff.framework.CreateDataDescriptor(uris, member))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_tensor(root, dtype, shape):
    saved = np.asarray(np.random.RandomState(0).randint(0, 3, shape), dtype)
    np.save(root / "tensor.npy", saved)
    (got,) = read(["tensor"], tff.TensorType(saved.dtype.type, shape))
    np.testing.assert_array_equal(got, saved, strict=True)


def test_batches(root):
    for name, count in ("ann", 3), ("bob", 5):
        (root / name).mkdir()
        np.save(root / name / "y.npy", np.arange(count, dtype=np.int32))
        np.save(root / name / "x.npy", np.full((count, 2), 0.5, np.float32))
    batch = collections.OrderedDict(y=tff.TensorType(np.int32, [None]), x=tff.TensorType(np.float32, [None, 2]))
    batches = tff.SequenceType(batch)

    @tff.tensorflow.computation(batches)
    def totals(data):
        def add(sums, batch):
            return sums[0] + 1, sums[1] + tf.reduce_sum(batch["y"]), sums[2] + tf.reduce_sum(batch["x"])

        return data.reduce((0, 0, 0.0), add)

    @tff.federated_computation(tff.FederatedType(batches, tff.CLIENTS))
    def total(data):
        return tff.federated_sum(tff.federated_map(totals, data))

    assert total(tff.framework.CreateDataDescriptor(["ann#batch=2", "bob#batch=2"], batches)) == (5, 13, 8.0)


def test_missing_file(root):
    with pytest.raises(grpc.RpcError, match="nobody") as raised:
        read(["nobody"], tff.TensorType(np.int32))
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND
