"""Each algorithm of `muster train` against TFF's on TFF's own worker, from the same weights and batches."""

import collections
import subprocess

import numpy as np
import pytest
import run_program
import tensorflow as tf
import tensorflow_federated as tff

SIZES = {"ann": 23, "bob": 4, "eve": 40}
FEATURES, CLASSES, ROUNDS, EPOCHS, BATCH, RATE = 5, 3, 5, 2, 8, 0.1
algorithms, optimizers = tff.learning.algorithms, tff.learning.optimizers


def muster(command, folder, *flags):
    table = ["--data", folder / "data.npz", "--client-column=client", "--test-share=0"]
    subprocess.run([run_program.MUSTER, command, *table, *flags], check=True, timeout=120)


def our_weights(folder, *flags):
    settings = [f"--rounds={ROUNDS}", f"--epochs={EPOCHS}", f"--batch-size={BATCH}", f"--learning-rate={RATE}"]
    muster("train", folder, *settings, "--save", folder / "model.npz", *flags)
    with np.load(folder / "model.npz") as saved:
        return [saved[f"weights/{layer}/{name}"] for layer in range(3) for name in ("kernel", "bias")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("algorithms")
    random = np.random.RandomState(0)
    x = random.normal(size=(sum(SIZES.values()), FEATURES))
    y = (x @ random.normal(size=(FEATURES, CLASSES))).argmax(1)
    np.savez(folder / "data.npz", x=x, y=y, client=np.repeat(list(SIZES), list(SIZES.values())))
    muster("split", folder, "--workers=1", "--out", folder / "split")
    return folder


@pytest.fixture(scope="module")
def clients(folder):
    """The scaled and shuffled examples, from the IDX files of `muster split`."""

    def batches(client):
        x = np.fromfile(client / "x", ">f4", offset=12).astype(np.float32).reshape(-1, FEATURES)
        y = np.fromfile(client / "y", ">i4", offset=8).astype(np.int32)
        return tf.data.Dataset.from_tensor_slices(collections.OrderedDict(x=x, y=y)).batch(BATCH).repeat(EPOCHS)

    return [batches(client) for client in sorted(folder.glob("split/worker-0/*/*"))]


@pytest.mark.parametrize(
    ("flags", "build", "settings"),
    [
        (["--algorithm=fedavg"], algorithms.build_weighted_fed_avg, {}),
        (
            ["--algorithm=fedavg", "--server-learning-rate=0.5"],
            algorithms.build_weighted_fed_avg,
            {"server_optimizer_fn": optimizers.build_sgdm(0.5)},
        ),
        # TFF 0.87 adds strength * (server's - client's) to the gradient, against the sign in the FedProx paper.
        (
            ["--algorithm=fedprox", "--proximal-strength=-0.5"],
            algorithms.build_weighted_fed_prox,
            {"proximal_strength": 0.5},
        ),
        (
            ["--algorithm=fedavgm"],
            algorithms.build_weighted_fed_avg,
            {"server_optimizer_fn": optimizers.build_sgdm(1.0, momentum=0.9)},
        ),
        (
            ["--algorithm=fedadam"],
            algorithms.build_weighted_fed_avg,
            {"server_optimizer_fn": optimizers.build_adam(0.01, beta_1=0.9, beta_2=0.99, epsilon=1e-3)},
        ),
    ],
    ids=["fedavg", "fedavg at half the rate", "fedprox", "fedavgm", "fedadam"],
)
def test_weights_are_those_of_tff(folder, clients, flags, build, settings):
    def model():
        hidden = [tf.keras.layers.Dense(200, "relu") for _ in range(2)]
        network = tf.keras.Sequential([tf.keras.Input((FEATURES,)), *hidden, tf.keras.layers.Dense(CLASSES)])
        loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return tff.learning.models.from_keras_model(network, loss, clients[0].element_spec)

    first = our_weights(folder, "--server-learning-rate=0")
    process = build(model, client_optimizer_fn=optimizers.build_sgdm(RATE), **settings)
    with tff.framework.get_context_stack().install(tff.backends.native.create_sync_local_cpp_execution_context()):
        state = process.set_model_weights(process.initialize(), tff.learning.models.ModelWeights(first, []))
        for _ in range(ROUNDS):
            state = process.next(state, clients).state
        expected = process.get_model_weights(state).trainable

    for ours, theirs, start in zip(our_weights(folder, *flags), expected, first, strict=True):
        assert np.abs(theirs - start).max() > 5e-3
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5, equal_nan=False)
