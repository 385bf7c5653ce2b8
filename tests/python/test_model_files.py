"""`muster train --model FILE`, --init and --save, with models that the builder wrote. NumPy is the oracle."""

import json
import math
import struct
from pathlib import Path

import numpy as np
import pytest
from small_model import make_clients, make_model

from muster import _core, ops

SAMPLES = Path(__file__).resolve().parents[1] / "learning"
DTYPES = {"F32": "<f4", "F64": "<f8", "F16": "<f2", "I64": "<i8"}
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(256, size=(60, 4, 5, 3), dtype=np.uint8)
CHANNELS_FIRST = IMAGES.transpose(0, 3, 1, 2)
LABELS = RANDOM.choice([0, 1, 3], 60)


def load_safetensors(path):
    content = path.read_bytes()
    (size,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + size]), content[8 + size :]
    metadata = header.pop("__metadata__")
    arrays = {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }
    return arrays, {name.split("/")[1]: json.loads(text) for name, text in metadata.items() if "/" in name}


def safetensors_of(arrays):
    header, data = {}, b""
    for name, array in arrays.items():
        dtype = next(code for code, dtype in DTYPES.items() if array.dtype == dtype)
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    return with_header(json.dumps(header), data)


def with_header(text, data=b""):
    return struct.pack("<Q", len(text)) + text.encode() + data


def save_probe(path, batch):
    """A model whose metrics show what it was given: for each tensor, the mean of its rows weighted by position."""
    batch = _core.Type.parse(batch)
    parameter = _core.Type.tuple(["<w=float32>", "<>", "<>", batch])

    def weighed(column):
        width = math.prod(column.shape[1:])
        rows = ops.reshape(ops.cast(column, "float64"), [-1, width])
        return ops.mean(rows * np.arange(1.0, width + 1))

    def step(w, b, f, rows):
        loss = ops.square(w["w"] - ops.cast(weighed(rows[0]), "float32"))
        return loss, ops.gradient(loss, w), ()

    def evaluate(w, b, f, rows):
        return w["w"], {f"column{i}": weighed(column) for i, column in enumerate(rows)}

    functions = _core.build(parameter, step), _core.build(parameter, evaluate)
    _core.save_model(_core.Model("probe", {"w": np.zeros((), "f4")}, {}, {}, batch, *functions), path)


def weighed(*columns):
    rows = [np.asarray(column, float).reshape(len(column), -1) for column in columns]
    return pytest.approx([(one * np.arange(1, one.shape[1] + 1)).mean() for one in rows], rel=1e-5)


@pytest.fixture
def train(muster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, fails=None):
        done = muster("train", "--json", "--rounds=2", *flags)
        if fails:
            assert done.returncode == 1 and fails in done.stderr.splitlines()[-1], done.stderr
            return done.stderr
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def seen(report):
    return [value for name, value in report.items() if name.startswith("column")]


def write_idx(folder, images):
    Path(folder).mkdir()
    for stem in ("train", "t10k"):
        for name, array in [("images-idx3", images), ("labels-idx1", LABELS.astype("u1"))]:
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(folder, f"{stem}-{name}-ubyte").write_bytes(header + array.tobytes())


def save_with_test_set(path, **arrays):
    np.savez(path, **{f"{name}_{part}": array for part in ("train", "test") for name, array in arrays.items()})


def on_workers(muster, *flags):
    done = muster("split", "--workers=1", "--out=split", *flags)
    assert done.returncode == 0, done.stderr
    return "--data-on-workers", "--data=split/driver", "--data-root=split/worker-0"


@pytest.mark.parametrize(
    ("images", "batch", "expected"),
    [
        (IMAGES, "<float32[?,3,4,5],int64[?]>", (CHANNELS_FIRST / 255, LABELS)),
        (IMAGES, "<uint8[?,3,4,5],int32[?,1]>", (CHANNELS_FIRST, LABELS)),
        (IMAGES, "<float64[?,4,5,3],float32[?,4]>", (IMAGES / 255, np.eye(4)[LABELS])),
        (IMAGES, "<label=int64[?],image=float32[?,60]>", (LABELS, CHANNELS_FIRST / 255)),
        (IMAGES[..., 0], "<float32[?,1,4,5],float32[?]>", (IMAGES[..., 0] / 255, LABELS)),
        (IMAGES[..., 0], "<float32[?,20]>", (IMAGES[..., 0] / 255,)),
    ],
)
def test_images_reach_the_model_in_its_own_form(muster, train, images, batch, expected):
    write_idx("idx", images)
    save_probe("model", batch)
    here = train("--model=model", "--data=idx", "--clients=4")
    assert seen(here) == weighed(*expected)
    there = train("--model=model", *on_workers(muster, "--data=idx", "--clients=4"))
    assert there["weights_hash"] == here["weights_hash"]


TOKENS = RANDOM.integers(50_000, size=(60, 7))
TIMES = RANDOM.exponential(300, 60)


@pytest.mark.parametrize(
    ("arrays", "batch", "expected"),
    [
        ({"y": LABELS, "x": IMAGES}, "<float32[?,3,4,5],int64[?]>", (CHANNELS_FIRST / 255, LABELS)),
        ({"x": CHANNELS_FIRST / 9, "y": LABELS}, "<float32[?,3,4,5],int64[?]>", (CHANNELS_FIRST / 9, LABELS)),
        ({"mask": TOKENS % 2, "ids": TOKENS}, "<ids=int64[?,7],mask=bool[?,7]>", (TOKENS, TOKENS % 2)),
        ({"x": TOKENS, "y": LABELS}, "<text=int32[?,7],label=int64[?]>", (TOKENS, LABELS)),
        (
            {"covariates": TOKENS / 7, "time": TIMES, "event": LABELS > 0},
            "<float32[?,7],float32[?,1],float32[?]>",
            (TOKENS / 7, TIMES, LABELS > 0),
        ),
        (
            {"x": TOKENS, "y": np.array(list("bacd"))[LABELS]},
            "<int64[?,7],int64[?]>",
            (TOKENS, np.r_[1, 0, 0, 2][LABELS]),
        ),
        ({"a": TIMES, "b": -TIMES, "y": LABELS}, "<float32[?,2],int64[?]>", (np.c_[TIMES, -TIMES], LABELS)),
    ],
)
def test_arrays_reach_the_model_by_name_or_position(muster, train, arrays, batch, expected):
    save_with_test_set("d.npz", **arrays)
    save_probe("model", batch)
    here = train("--model=model", "--data=d.npz")
    assert seen(here) == weighed(*expected)
    there = train("--model=model", *on_workers(muster, "--data=d.npz", "--model=model"))
    assert (there["weights_hash"], seen(there)) == (here["weights_hash"], seen(here))


def test_a_table_reaches_the_model_unscaled_unless_that_is_asked_for(muster, train):
    Path("t.csv").write_text("income,label\n" + "".join(f"{1000 + label},{label}\n" for label in [1, 3] * 30))
    save_probe("model", "<float32[?,1],int64[?]>")
    assert seen(train("--model=model", "--data=t.csv")) == weighed([1002], [2])
    assert "no label is 0" in muster("train", "--model=model", "--data=t.csv", "--rounds=1").stderr
    assert seen(train("--model=model", "--data=t.csv", "--category-columns=label")) == weighed([1002], [0.5])
    assert seen(train("--model=model", "--data=t.csv", "--standardize", "--save=w.safetensors")) == weighed([0], [2])
    assert load_safetensors(Path("w.safetensors"))[1]["offset"] == [1002]
    # This split is scaled, and its classes count from 0, as for a built-in model.
    assert seen(train("--model=model", "--save=w.safetensors", *on_workers(muster, "--data=t.csv"))) == weighed(
        [1002], [2]
    )
    assert load_safetensors(Path("w.safetensors"))[1]["offset"] == [0]


@pytest.mark.parametrize(
    ("data", "batch", "cause"),
    [
        ("idx", "<float32[?,3,8,8],int64[?]>", "images are uint8[?,4,5,3], and the model takes float32[?,3,8,8]"),
        ("idx", "<float32[?,60],int64[?],int64[?]>", "gives only inputs and labels"),
        ("idx", "<float32[?,60],bool[?]>", "the labels hold the number 3, and the model takes bool[?]"),
        ("d.npz", "<a=int64[?,7],b=int64[?],y=int64[?]>", "batch has 'b', and the arrays are 'a', 'time', 'y'"),
        ("d.npz", "<a=int16[?,7],y=int64[?]>", "the rows of 'a' hold the number"),
        ("d.npz", "<a=int64[?,7],time=float32[?]>", "'time' has 59 rows, but 'a' has 60"),
        ("d.npz", "<int64[?,7],int64[?],int64[?],int64[?]>", "batch has 4 tensors"),
        ("t.csv", "<float32[?,1],int64[?]>", "the labels hold the number 0.5"),
        ("t.csv", "<float32[?,5],float32[?]>", "the features are float32[?,1], and the model takes float32[?,5]"),
    ],
)
def test_data_that_does_not_fit_is_named(train, data, batch, cause):
    write_idx("idx", IMAGES)
    np.savez("d.npz", a=TOKENS, time=TIMES[1:], y=LABELS)
    Path("t.csv").write_text("x,y\n" + "".join(f"{i},0.5\n" for i in range(20)))
    save_probe("model", batch)
    train("--model=model", f"--data={data}", "--clients=2", fails=cause)


@pytest.fixture
def small(train):
    """Trains the file of a model with buffers and a frozen tensor."""
    ((x, y),) = make_clients([200])
    save_with_test_set("d.npz", x=x, y=y)
    _core.save_model(make_model(), "small.muster")
    return lambda *flags, **options: train("--model=small.muster", "--data=d.npz", *flags, **options)


def test_saved_weights_score_what_was_reported(small):
    report = small("--save=w.safetensors", "--plot=curves.svg")
    (w, _), data = load_safetensors(Path("w.safetensors")), np.load("d.npz")
    errors = (
        np.tanh(data["x_test"] * w["scale"] @ w["body.weight"] + w["body.bias"]) @ w["head.weight"] - data["y_test"]
    )
    assert (report["test_loss"], report["error"]) == pytest.approx(((errors**2).mean(), abs(errors).mean()), rel=1e-5)
    assert w["norm.batches"] == 12 and "Test loss" in Path("curves.svg").read_text()


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz"])
@pytest.mark.parametrize("model", ["small.muster", "cnn", "mlp"])
def test_a_run_goes_on_from_saved_weights(train, small, model, name):
    write_idx("idx", IMAGES)
    flags = [f"--model={model}", f"--data={'d.npz' if '.' in model else 'idx'}", "--clients=3", "--rounds=1"]
    train(*flags, f"--save={name}")
    assert train(*flags, f"--init={name}")["weights_hash"] == train(*flags, "--rounds=2")["weights_hash"]


def test_a_checkpoint_notices_other_first_weights(small):
    small("--save=one.safetensors", "--rounds=1")
    straight = small("--save=two.safetensors", "--init=one.safetensors")
    small("--checkpoint=saved", "--init=one.safetensors", "--rounds=1")
    small("--checkpoint=saved", "--init=two.safetensors", fails="made with init")
    small("--checkpoint=saved", fails="made with init")
    assert small("--checkpoint=saved", "--init=one.safetensors")["weights_hash"] == straight["weights_hash"]
    small("--init=one.safetensors", "--save=one.safetensors", fails="would overwrite the data that --init")
    small("--save=small.muster", fails="would overwrite the data that --model")


def test_weights_that_do_not_fit_are_all_named(small):
    small("--save=w.safetensors")
    weights, _ = load_safetensors(Path("w.safetensors"))
    Path("wide").write_bytes(safetensors_of({**weights, "scale": weights["scale"].astype("f8")}))
    assert small("--init=wide")["weights_hash"] == small("--init=w.safetensors")["weights_hash"]
    weights["tail.bias"] = weights.pop("body.bias")
    weights["head.weight"] = weights["head.weight"].T
    weights["scale"] = np.full(3, np.nan, "f4")
    Path("other").write_bytes(safetensors_of(weights))
    small(
        "--init=other",
        fails="'other': it lacks 'body.bias'; the model has no 'tail.bias'; "
        "'head.weight' is float32[1,4] and not float32[4,1], 'scale' is not finite",
    )


def entry(shape=(1,), offsets=(0, 4), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1", "no safetensors file"),
        (struct.pack("<Q", 2**63) + b"{}", "header has over"),
        (struct.pack("<Q", 100) + b"{}", "cut short within its header"),
        (with_header('{"a":' + "[" * 100_000), "not valid JSON"),
        (with_header('{"a":' + "[" * 100_000 + "]" * 100_000 + "}"), "needs a name and a dtype"),
        (with_header(json.dumps({"a": entry()}), b"12"), "promises 4 bytes of tensors, and it has 2"),
        (with_header(json.dumps({"a": entry()}), b"12345"), "too long"),
        (with_header(json.dumps({"a": entry(), "b": entry()}), b"1234"), "'b' overlaps another"),
        (with_header(json.dumps({"a": entry([2**62, 2**62])}), b"1234"), "4 bytes cannot hold"),
        (with_header(json.dumps({"a": entry([-1])}), b"1234"), "no valid shape"),
        (with_header(json.dumps({"a": entry(offsets=[4, 0])}), b"1234"), "no valid data_offsets"),
        (with_header(json.dumps({"a": entry(dtype="F8_E4M3")}), b"1234"), "'F8_E4M3' is not supported"),
        (with_header(json.dumps({"a": entry([4], dtype="BOOL")}), b"1234"), "neither 0 nor 1"),
    ],
    ids=range(14),
)
def test_a_faulty_safetensors_file_is_refused(small, content, cause):
    Path("bad.safetensors").write_bytes(content)
    small("--init=bad.safetensors", fails=cause)


def test_a_file_that_is_no_whole_model_is_refused(train, small):
    Path("cut").write_bytes(Path("small.muster").read_bytes()[:-9])
    train("--model=cut", fails="cut short")
    train("--model=d.npz", fails="write the model with muster.torch.save")
    train("--model", SAMPLES.parent / "serialization/data/sum_of_squares.muster", fails="holds a computation")
    train("--model=resnet", fails="softmax, mlp, cnn or a model's file, and there is no file 'resnet'")


def test_a_model_and_a_split_that_an_earlier_version_wrote(muster, train):
    model, split = SAMPLES / "model-version-1.muster", SAMPLES / "split-for-model"
    described = muster("inspect", model).stdout.splitlines()
    assert described[:5] == [
        "model: small",
        "batch: <float32[?,3],float32[?,1]>",
        "tests: loss, error",
        "weights: 20 numbers",
        "  body.weight float32[3,4]",
    ]
    ((x, y),) = make_clients([8])
    save_with_test_set("d.npz", x=x, y=y)
    _core.save_model(make_model(), "new.muster")
    new = train("--model=new.muster", "--data=d.npz", "--clients=2")
    old = train("--model", model, "--data-on-workers", "--data", split / "driver", "--data-root", split / "worker-0")
    assert (old["weights_hash"], old["error"]) == (new["weights_hash"], new["error"])


@pytest.mark.parametrize("model", ["softmax", "mlp"])
def test_a_regression_reports_and_saves_in_the_labels_own_unit(muster, train, model):
    x = RANDOM.normal([120, 3], [40, 1], (500, 2))
    price = x @ [2500, -9000] + 150_000 + RANDOM.normal(0, 5000, 500)
    save_with_test_set("d.npz", x=x, y=price)
    train("--data=d.npz", fails="give --regression")
    flags = [f"--model={model}", "--rounds=30"]
    report = train(*flags, "--data=d.npz", "--regression", "--save=w.safetensors")
    weights, encoding = load_safetensors(Path("w.safetensors"))
    out = (x - encoding["offset"]) / encoding["scale"]
    for layer in range(1, len(weights), 2):
        out = (out if layer == 1 else out.clip(0)) @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
    errors = (out * encoding["label_scale"] + encoding["label_offset"])[:, 0] - price
    expected = {"mae": abs(errors).mean(), "mse": (errors**2).mean(), "r2": 1 - (errors**2).mean() / price.var()}
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert report["r2"] > 0.99 and "accuracy" not in report
    assert train(*flags, *on_workers(muster, "--data=d.npz", "--regression"))["weights_hash"] == report["weights_hash"]
