"""`muster train` against PyTorch: saved weights, first weights, saved models, and folders of images."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from manual import run_block
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file, save_model
from torch import nn
from torchvision import datasets, transforms

import muster


def train(*flags):
    command = [os.environ["MUSTER"], "train", "--json", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def loss(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def accuracy(model, batch):
    return (model(batch[0]).argmax(1) == batch[1]).float().mean()


def assert_scores(model, batch, report):
    with torch.no_grad():
        assert report["test_loss"] == pytest.approx(loss(model.eval(), batch).item(), rel=1e-4)
        assert report["accuracy"] == pytest.approx(accuracy(model, batch).item(), abs=1e-6)


def from_manual(name, channels, height, width, classes):
    return run_block("docs/guides/training.md", 2, nn=nn)["built_in"](name, channels, height, width, classes)


def load_folder(folder, size):
    prepare = transforms.Compose([ImageOps.exif_transpose, transforms.Resize(size), transforms.ToTensor()])
    dataset = datasets.ImageFolder(folder, prepare)
    return torch.stack([image for image, _ in dataset]), torch.tensor(dataset.targets)


@pytest.fixture(scope="module")
def fashion(tmp_path_factory):
    """A part of Fashion-MNIST as an .npz file, and its test set as tensors."""
    (x, y), (test_x, test_y) = muster.data.read()
    path = tmp_path_factory.mktemp("fashion") / "part.npz"
    pixels = [np.rint(255 * part[:, 0]).astype(np.uint8) for part in (x[:600], test_x[:200])]
    np.savez(path, x_train=pixels[0], y_train=y[:600], x_test=pixels[1], y_test=test_y[:200])
    return path, (torch.from_numpy(test_x[:200]), torch.from_numpy(test_y[:200]))


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    """Colour images that are not square, whose class is which third of the rows is bright in which channel."""
    folder, random = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    for i in range(150):
        pixels = random.integers(160, size=(12, 8, 3), dtype=np.uint8)
        pixels[4 * (i % 3) : 4 * (i % 3) + 4, :, i % 3] += 90
        path = folder / ("train" if i < 120 else "test") / ["top", "Middle", "bottom"][i % 3] / f"{i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return folder, load_folder(folder / "test", (12, 8))


@pytest.mark.parametrize("name", ["softmax", "mlp", "cnn"])
@pytest.mark.parametrize("data", ["fashion", "stripes"])
def test_a_built_in_model_scores_the_same_in_pytorch(name, data, request, tmp_path):
    path, test = request.getfixturevalue(data)
    flags = ["--model", name, "--data", path, "--clients=2"]
    report = train(*flags, "--rounds=3", "--learning-rate=0.05", "--save", tmp_path / "w.safetensors")
    model = from_manual(name, *test[0].shape[1:], int(test[1].max()) + 1)
    fresh = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    model.load_state_dict(load_file(tmp_path / "w.safetensors"))
    assert_scores(model, test, report)
    assert report["accuracy"] > 0.5

    model.load_state_dict(fresh)
    save_file(fresh, tmp_path / "fresh.safetensors")
    assert_scores(
        model, test, train(*flags, "--rounds=1", "--learning-rate=0", "--init", tmp_path / "fresh.safetensors")
    )


@pytest.mark.quick
def test_a_saved_model_trains_and_comes_back(stripes, tmp_path, monkeypatch):
    folder, test = stripes
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1), nn.Flatten(), nn.Linear(240, 3)
    model = nn.Sequential(*layers)
    model[0].bias.requires_grad = False
    monkeypatch.chdir(tmp_path)
    run_block("docs/guides/training.md", 1, torch=torch, muster=muster, model=model, images=test[0], labels=test[1])
    assert "  5.weight float32[3,240]\n" in subprocess.check_output(
        [os.environ["MUSTER"], "inspect", "net.muster"], text=True
    )
    flags = ["--model=net.muster", "--data", folder, "--rounds=3", "--save", tmp_path / "w.safetensors"]
    report = train(*flags, "--optimizer=adam", "--learning-rate=0.01")
    model.load_state_dict(load_file(tmp_path / "w.safetensors"))
    assert_scores(model, test, report)
    assert report["accuracy"] > 0.9


def test_a_model_of_tokens_with_tied_weights(tmp_path):
    def make():
        model = nn.Sequential(nn.Embedding(11, 6), nn.Linear(6, 11, bias=False))
        model[1].weight = model[0].weight
        return model

    def next_token(model, batch):
        losses = F.cross_entropy(model(batch["ids"][:, :-1]).transpose(1, 2), batch["ids"][:, 1:], reduction="none")
        return (losses * batch["mask"][:, 1:]).mean()

    torch.manual_seed(0)
    data = {"ids": torch.randint(11, (40, 5)), "mask": torch.rand(40, 5) > 0.2}
    np.savez(
        tmp_path / "d.npz", **{f"{name}_{part}": data[name] for part in ("train", "test") for name in ("mask", "ids")}
    )
    muster.torch.save(make(), tmp_path / "m.muster", loss=next_token, example=data)
    flags = ["--model", tmp_path / "m.muster", "--data", tmp_path / "d.npz", "--rounds=1"]
    report = train(*flags, "--save", tmp_path / "w.safetensors")
    model = make()
    model.load_state_dict(load_file(tmp_path / "w.safetensors"))
    assert report["test_loss"] == pytest.approx(next_token(model, data).item(), rel=1e-4)
    save_model(model, str(tmp_path / "once.safetensors"))  # It keeps only one name of the tied weight.
    again = train(*flags, "--learning-rate=0", "--init", tmp_path / "once.safetensors")
    assert again["test_loss"] == pytest.approx(report["test_loss"], rel=1e-5)


@pytest.mark.quick
def test_images_are_read_as_torchvision_reads_them(tmp_path):
    random = np.random.default_rng(0)

    def save(name, mode, size=(24, 16), **options):
        small = Image.fromarray(random.integers(256, size=(4, 6, 4), dtype=np.uint8))
        bands = [band.resize(size, Image.Resampling.BICUBIC) for band in small.split()]
        picture = Image.merge("RGBA", bands) if mode.endswith("A") else Image.merge("RGB", bands[:3])
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        picture.convert(mode).save(tmp_path / name, **options)

    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        save(f"png/{mode}.PNG", mode)
    for mode in ("L", "RGB", "CMYK"):
        save(f"Jpeg/{mode}.JPG", mode)
    save("Jpeg/progressive.jpeg", "RGB", progressive=True)
    save("Jpeg/misnamed.jpg", "RGB", format="PNG")
    save("other/a.bmp", "RGB")
    for size in [(100, 37), (5, 9), (24, 50), (1, 1)]:
        save(f"other/sizes/{size}.png", "RGB", size)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        save(f"turned/{orientation}.jpg", "RGB", exif=exif)
        save(f"turned/{orientation}.png", "RGB", exif=exif)

    (images, labels), _ = muster.data.read(tmp_path, test_share=0)
    expected_images, expected_labels = load_folder(tmp_path, (16, 24))
    assert labels.tolist() == expected_labels.tolist()
    # Pillow rounds its weights and its inks in other ways.
    assert np.abs(images - expected_images.numpy()).max() < 1.01 / 255


@pytest.mark.quick
def test_partition_keeps_the_kind_of_tensors_datasets_and_frames():
    import pandas

    x, y = torch.arange(60.0, requires_grad=True), (torch.arange(60) % 3).bfloat16()
    parts = muster.data.partition({"x": x, "y": y}, 3, "labels:1")
    assert [part["y"].dtype for part in parts] == [torch.bfloat16] * 3
    rows = [part["x"].tolist() for part in parts]
    assert sorted(map(sorted, rows)) == [list(range(first, 60, 3)) for first in range(3)]
    subsets = muster.data.partition(torch.utils.data.TensorDataset(x.detach(), y), 3, "labels:1")
    assert [next(iter(torch.utils.data.DataLoader(subset, 20)))[0].tolist() for subset in subsets] == rows
    frame = pandas.DataFrame({"x": x.detach(), "label": y.float()}, index=range(500, 560))
    assert [part["x"].tolist() for part in muster.data.partition(frame, 3, "labels:1")] == rows
    assert list(muster.data.partition(frame, scheme="column:label")[1].columns) == ["x"]
