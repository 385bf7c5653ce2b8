"""Folders of PNG files, in the layouts that people save. tests/torch compares the decoding with Pillow's."""

import json
import struct
import zlib

import numpy as np
import pytest

import muster
from muster.data import read


def write_png(path, pixels):
    """From uint8 or uint16 of [height,width] or [height,width,channel]."""

    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    color = {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2] if pixels.ndim == 3 else 1]
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8 * pixels.itemsize, color, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(pixels.dtype.newbyteorder(">")).tobytes() for row in pixels)
    path.parent.mkdir(parents=True, exist_ok=True)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def write_shades(folder, names, shape=(4, 6)):
    """Each image has one shade throughout, which is its position in `names`."""
    for shade, name in enumerate(names):
        write_png(folder / name, np.full(shape, shade, np.uint8))


def shades_and_labels(part):
    return np.rint(255 * part[0][:, 0, 0, 0]).tolist(), part[1].tolist()


def test_classes_and_files_are_sorted_by_their_bytes(tmp_path):
    write_shades(tmp_path, ["10/a.png", "9/a.PNG", "Zebra/b.jpeg", "ant/10.png", "ant/9.png", "ant/0/a.png", "é/a.png"])
    for junk in [".DS_Store", "ant/Thumbs.db", "ant/._9.png", "__MACOSX/ant/9.png", ".cache/a.png", "ant/notes.txt"]:
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_text("junk")
    parts = read(tmp_path, test_share=0)
    assert parts.encoding["classes"].tolist() == ["10", "9", "Zebra", "ant", "é"]
    assert parts[0][0].shape == (7, 1, 4, 6)
    assert shades_and_labels(parts[0]) == (list(range(7)), [0, 1, 2, 3, 3, 3, 4])


@pytest.mark.parametrize(
    ("train", "test", "unused"),
    [
        ("train", "test", ["val/bus/a.png"]),
        ("Training", "Validation", []),
        ("archive/train", "archive/val", ["archive/test/a.png"]),
        ("train", "valid", ["test/test/a.png"]),
        ("seg_train/seg_train", "seg_test/seg_test", ["seg_pred/seg_pred/a.png"]),
    ],
)
def test_a_folder_may_have_its_own_test_set(tmp_path, train, test, unused):
    names = [f"{train}/bus/a.png", f"{train}/car/a.png", f"{train}/train/a.png", f"{test}/car/a.png"]
    write_shades(tmp_path, [*names, f"{test}/train/a.png", *unused])
    assert list(map(shades_and_labels, read(tmp_path))) == [([0, 1, 2], [0, 1, 2]), ([3, 4], [1, 2])]


def test_a_class_may_be_called_train(tmp_path):
    write_shades(tmp_path, [f"{name}/{i}.png" for name in ("bus", "train") for i in range(5)])
    train, test = read(tmp_path)
    assert (train[1].tolist(), test[1].tolist()) == ([0] * 4 + [1] * 4, [0, 1])


def test_images_get_the_commonest_size_or_a_small_one(tmp_path):
    write_shades(tmp_path / "mixed", ["a/1.png", "a/2.png"])
    write_png(tmp_path / "mixed/b/1.png", np.full((30, 20, 3), (10, 20, 30), np.uint8))
    (inputs, _), _ = read(tmp_path / "mixed", test_share=0)
    assert inputs.shape == (3, 3, 4, 6) and (np.rint(255 * inputs[2].T) == (10, 20, 30)).all()
    write_shades(tmp_path / "large", ["a/1.png", "b/1.png"], shape=(300, 400))
    assert read(tmp_path / "large")[0][0].shape == (2, 1, 48, 64)
    assert read(tmp_path / "large", image_size=(7, 9), channels=3)[0][0].shape == (2, 3, 7, 9)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (np.array([[0, 257 * 100, 65535]], np.uint16), [0, 100, 255]),
        (np.array([[0, 2048, 4095]], np.uint16), [0, 128, 255]),
        (np.array([[[9, 0], [50, 128], [70, 255]]], np.uint8), [9, 50, 70]),
        (np.array([[[0, 0], [0, 55], [0, 255]]], np.uint8), [255, 200, 0]),
        (np.array([[[255, 0], [255, 55], [255, 255]]], np.uint8), [0, 55, 255]),
    ],
)
def test_deep_and_transparent_images_keep_their_picture(tmp_path, pixels, expected):
    for name in "ab":
        write_png(tmp_path / name / "1.png", pixels)
    assert np.rint(255 * read(tmp_path)[0][0][0]).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.png", "b.png"], "not sorted into two or more subfolders"),
        (["train/cat.1.png", "test/1.png"], "not sorted into two or more subfolders"),
        (["train/a/1.png", "train/b/1.png", "test/c/1.png"], "test/c' has no training images"),
        ([], "no PNG or JPEG images"),
    ],
)
def test_another_layout_is_refused(tmp_path, names, cause):
    write_shades(tmp_path, names)
    with pytest.raises(muster.Error, match=cause):
        read(tmp_path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: whole[:-20], "cut short"),
        (lambda whole: b"", "empty"),
        (lambda whole: b"<html>Not found</html>", "starts with '<html>"),
        (lambda whole: b"\xff\xd8\xff\xe1\xff\xffExif", "invalid JPEG"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, cause):
    write_shades(tmp_path, ["a/1.png", "b/1.png", "b/2.png"])
    (tmp_path / "b/1.png").write_bytes(damage((tmp_path / "b/1.png").read_bytes()))
    with pytest.raises(muster.Error, match=f"b/1.png.*{cause}"):
        read(tmp_path)


def test_a_circle_of_links_is_refused(tmp_path):
    write_shades(tmp_path, ["a/1.png", "b/1.png"])
    (tmp_path / "a/again").symlink_to(tmp_path)
    with pytest.raises(muster.Error, match="circle"):
        read(tmp_path)


def test_training_on_a_folder_here_and_after_a_split(muster, tmp_path):
    random = np.random.default_rng(0)
    for i in range(120):
        pixels = random.integers(100, size=(8 + i % 2, 8, 3), dtype=np.uint8)
        pixels[..., i % 3] += 150
        write_png(tmp_path / "data" / ["red", "green", "blue"][i % 3] / f"{i}.png", pixels)
    train = ["train", "--json", "--model=cnn", "--rounds=3", "--cohort=4", "--save", tmp_path / "w.npz"]
    here = muster(*train, "--data", tmp_path / "data", "--image-size=4")
    last = json.loads(here.stdout.splitlines()[-1])
    assert last["accuracy"] == 1 and "120 of the 120 images are resized to 4x4" in here.stderr
    assert np.load(tmp_path / "w.npz")["encoding/classes"].tolist() == ["blue", "green", "red"]

    muster("split", "--data", tmp_path / "data", "--image-size=4x4", "--workers=1", "--out", tmp_path / "out")
    there = muster(*train, "--data-on-workers", f"--data={tmp_path}/out/driver", f"--data-root={tmp_path}/out/worker-0")
    assert json.loads(there.stdout.splitlines()[-1])["weights_hash"] == last["weights_hash"]
