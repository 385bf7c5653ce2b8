"""Keras models under `muster serve`."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from processes import listening

import muster

layers = tf.keras.layers
ROWS = 4


def attention(x):
    return layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))[:, 0]


def stack(*makers):
    return lambda x: tf.keras.Sequential([make() for make in makers])(x)


# The shape of a row, and the model.
SEPARATE = {
    "dense": ([4], stack(lambda: layers.Dense(128, "relu"), lambda: layers.Dropout(0.5), lambda: layers.Dense(4))),
    "classes": ([4], lambda x: tf.argmax(layers.Dense(4, "softmax")(layers.BatchNormalization()(x)), -1)),
    "scaled": ([4], lambda x: layers.Normalization(mean=[1.0, 2, 3, 4], variance=[1.0, 2, 3, 4])(x)),
    "images": (
        [8, 8, 3],
        stack(
            lambda: layers.Rescaling(0.5),
            lambda: layers.Conv2D(4, 3, activation="swish"),
            layers.BatchNormalization,
            layers.MaxPool2D,
            lambda: layers.SeparableConv2D(4, 2, activation="gelu"),
            lambda: layers.GroupNormalization(2),
            lambda: layers.Conv2DTranspose(2, 2),
            layers.UpSampling2D,
            layers.Flatten,
            lambda: layers.Dense(3),
        ),
    ),
    "words": (
        [6],
        stack(
            lambda: layers.Embedding(4, 8),
            lambda: layers.Conv1D(4, 2),
            lambda: layers.Dense(4),
            layers.LayerNormalization,
            layers.GlobalAveragePooling1D,
        ),
    ),
    "attention": ([4, 4], attention),
}
MIXING = {
    "training": ([4], lambda x: layers.BatchNormalization()(x, training=True)),
    "chosen": ([], lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x)),
    "sorted": ([], lambda x: tf.sort(x)),
}


@pytest.fixture(scope="module", params=[ROWS, None], ids=["fixed size", "any size"])
def served(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (shape, model) in (SEPARATE | MIXING).items():
        batch = tff.TensorType(np.float32, [request.param, *shape])
        muster.tff.save(tff.tensorflow.computation(model, batch), folder / name)
    flags = [] if request.param else [f"--batch-size={ROWS}"]
    with listening("serve", *(f"{file.name}={file}" for file in folder.iterdir()), *flags) as server:
        with muster.Client(server.address) as client:
            yield client


@pytest.mark.parametrize("name", SEPARATE)
def test_a_lone_row_gets_the_bits_of_a_full_batch(served, name):
    batch = np.random.default_rng(0).uniform(0, 4, [ROWS, *SEPARATE[name][0]]).astype(np.float32)
    alone = [served[name](row, timeout=60) for row in batch]
    np.testing.assert_array_equal(alone, served[name](batch), strict=True)


@pytest.mark.parametrize("name", MIXING)
def test_a_model_that_mixes_rows_refuses_one(served, name):
    with pytest.raises(muster.Error, match="is not batched"):
        served[name](np.ones(MIXING[name][0]), timeout=60)
