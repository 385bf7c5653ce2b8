"""muster.data: partitions of columns and of datasets, and the readers behind `read`."""

import collections

import numpy as np
import pytest

import muster
from muster.data import partition, read

ROWS = np.arange(600)
LABELS = ROWS % 6
SCHEMES = ["iid", "shards", "shards:3", "dirichlet:0.5", "labels:2", "sizes:0.5"]


class Examples:
    """A map-style dataset that counts its reads."""

    def __init__(self, make):
        self.make, self.reads = make, 0

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, row):
        self.reads += 1
        return self.make(ROWS[row])


def rows_of(parts, key=0):
    return [part[key].tolist() for part in parts]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_row_goes_to_one_client_with_its_label(scheme):
    parts = partition((ROWS, LABELS), clients=12, scheme=scheme)
    assert len(parts) == 12 and all(type(part) is tuple and len(part[0]) > 0 for part in parts)
    assert sorted(sum(rows_of(parts), [])) == ROWS.tolist()
    assert all((rows % 6 == labels).all() for rows, labels in parts)
    assert rows_of(partition((ROWS, LABELS), 12, scheme)) == rows_of(parts)
    assert rows_of(partition((ROWS, LABELS), 12, scheme, seed=1)) != rows_of(parts)


def test_every_form_of_data_and_of_labels_gives_the_same_parts():
    def deal(data, **options):
        return partition(data, 12, "labels:2", **options)

    expected = rows_of(deal((ROWS, LABELS)))
    assert all(len({row % 6 for row in rows}) == 2 for rows in expected)
    for labels in [LABELS[:, None], LABELS.astype("f4"), np.eye(6)[LABELS], np.array(list("abcdef"))[LABELS]]:
        assert rows_of(deal((ROWS, labels))) == expected
    assert rows_of(deal((ROWS, LABELS.tolist()))) == expected
    assert rows_of(deal([ROWS, np.ones((600, 3)), LABELS])) == expected
    assert rows_of(deal({"Label": LABELS, "row": ROWS, "age": ROWS}), "row") == expected
    assert rows_of(deal((ROWS, LABELS, ROWS), label=-2)) == expected
    assert rows_of(deal({"kind": LABELS, "row": ROWS}, label="kind"), "row") == expected
    assert [part.tolist() for part in deal(ROWS, label=LABELS)] == expected
    assert [part[0]["row"].tolist() for part in deal(({"row": ROWS}, LABELS))] == expected
    assert [part.row.tolist() for part in deal(collections.namedtuple("Batch", "y row")(LABELS, ROWS))] == expected
    assert [[row for row, _ in part] for part in deal(Examples(lambda row: (row, row % 6)))] == expected
    assert [[it["x"] for it in part] for part in deal([{"y": row % 6, "x": row} for row in ROWS])] == expected


def test_a_dataset_is_read_only_for_labels_that_it_does_not_list():
    dataset = Examples(lambda row: (row, row % 6))
    partition(dataset, 12)
    dataset.targets = LABELS.tolist()
    parts = partition(dataset, 6, "labels:1")
    assert dataset.reads == 2  # One look at the first example in each call.
    assert [len({label for _, label in part}) for part in parts] == [1] * 6


def test_labels_that_are_measurements_are_dealt_by_their_deciles():
    for _, prices in partition((ROWS, np.sqrt(ROWS + 0.5)), 10, "labels:1"):
        assert len({int(price**2) // 60 for price in prices}) == 1


def test_each_value_of_a_column_is_a_client():
    sites = np.array(["oslo", "lima", "pune"])[ROWS % 3]
    parts = partition({"x": ROWS, "site": sites}, scheme="column:site")
    assert list(parts) == ["lima", "oslo", "pune"] and list(parts["lima"]) == ["x"]
    assert sorted(parts["lima"]["x"]) == ROWS[1::3].tolist()
    assert partition((ROWS,), by=sites)["lima"][0].tolist() == parts["lima"]["x"].tolist()
    from_dataset = partition(Examples(lambda row: (row, sites[row])), 3, "column:1")
    assert list(from_dataset["lima"]) == [(row,) for row in parts["lima"]["x"]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (((ROWS, LABELS[1:]), 3), r"data\[0\] has 600 rows, but data\[1\] has 599"),
        (((ROWS, LABELS), 601), "600 examples out to 601 clients"),
        (((ROWS, LABELS), 0), "to 0 clients"),
        (((ROWS, LABELS), 2.5), "whole number"),
        (((ROWS, LABELS),), "needs `clients`"),
        (((ROWS, 3), 2), r"data\[1\] is a single int"),
        (((ROWS, LABELS), 3, "dirichlet"), "dirichlet:ALPHA"),
        (((ROWS, LABELS, LABELS), 3, "shards"), "say with `label`"),
        (((ROWS, np.ones((600, 4))), 3, "shards"), "not one-hot"),
        (((ROWS, np.where(ROWS == 7, np.nan, 1)), 3, "shards"), "row 7"),
        (((ROWS, LABELS), None, "column:site"), "no column 'site'"),
        (((ROWS, LABELS), 4, "column:1"), "gives 6 clients, and not 4"),
        ((iter(ROWS), 3), "__len__ and __getitem__"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises((muster.Error, TypeError, ValueError), match=cause):
        partition(*arguments)


def write_idx(path, array):
    path.write_bytes(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes())


@pytest.mark.parametrize("scheme", SCHEMES)
def test_read_and_partition_give_the_clients_of_muster_split(muster, tmp_path, scheme):
    images = np.random.default_rng(0).integers(256, size=(600, 4, 5), dtype=np.uint8)
    for stem in ("train", "t10k"):
        write_idx(tmp_path / f"{stem}-images-idx3-ubyte", images)
        write_idx(tmp_path / f"{stem}-labels-idx1-ubyte", LABELS.astype(np.uint8))
    (inputs, labels), _ = read(tmp_path)
    assert (inputs.dtype, labels.dtype) == (np.float32, np.int64) and labels.tolist() == LABELS.tolist()
    assert (inputs == images[:, None].astype(np.float32) / 255).all()

    flags = ["--clients=5", "--workers=1", "--seed=3", f"--partition={scheme}"]
    assert muster("split", "--data", tmp_path, "--out", tmp_path / "out", *flags).returncode == 0
    (written,) = tmp_path.glob("out/worker-0/5-clients-*")
    for client, (own, _) in enumerate(partition((images, labels), 5, scheme, seed=3)):
        assert (written / str(client) / "x").read_bytes()[16:] == own.tobytes()


def test_read_gives_a_table_and_its_encoding(tmp_path):
    lines = [f"{row};{'ab'[row % 2]};{'xyz'[row % 3]};{3 * row},5\n" for row in range(30)]
    (tmp_path / "t.csv").write_text("size;kind;site;price\n" + "".join(lines))
    parts = read(tmp_path / "t.csv", regression=True, ignore_columns=["site"])
    (inputs, labels), (test_inputs, _) = parts
    encoding = parts.encoding
    assert (inputs.shape, test_inputs.shape) == ((24, 3), (6, 3))
    assert encoding["features"].tolist() == ["size", "kind=a", "kind=b"]
    assert (labels.mean(), labels.std()) == pytest.approx((0, 1), abs=1e-6)
    sizes = (inputs * encoding["scale"] + encoding["offset"])[:, 0]
    assert labels * encoding["label_scale"] + encoding["label_offset"] == pytest.approx(3 * sizes + 0.5, abs=1e-4)

    options = {"label_column": "kind", "client_column": "site", "standardize": False, "test_share": 0}
    clients, _ = read(tmp_path / "t.csv", **options)
    assert [sorted(own[:, 0]) for own, _ in clients] == [list(range(site, 30, 3)) for site in range(3)]
    with pytest.raises(muster.Error, match="--regression"):
        read(tmp_path / "t.csv")
