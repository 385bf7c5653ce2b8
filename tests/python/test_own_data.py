"""`muster train` on CSV and .npz files, with each algorithm, and what it saves and plots."""

import csv
import gzip
import io
import json
import re
import shutil
import unicodedata
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

ALGORITHMS = ["fedavg", "fedprox", "fedavgm", "fedadam"]
HEADER = ["site", "age", "income", "dose", "colour", "outcome"]
COLUMNS = ["--label-column", "outcome", "--client-column", "site"]
SVG = "{http://www.w3.org/2000/svg}"


def patients(count=300):
    """Features of very different sizes, text labels and clients, and one client of a single row."""
    random = np.random.default_rng(0)
    rows = []
    for i in range(count):
        age, income, dose = random.integers(18, 90), random.normal(9e5, 2e5), random.normal(0, 0.002)
        colour = random.choice(["red", "dark green", "blé"])
        risk = (age - 54) / 20 - (income - 9e5) / 2e5 + dose / 0.002 + 2 * (colour == "red") - 0.7
        site = "Lone" if i == 7 else random.choice(["St Mary", "Zürich", "Oslo", "O'Hare"])
        rows.append([site, str(age), f"{income:.2f}", f"{dose:.5f}", colour, "sick" if risk > 0 else "well"])
    return rows


ROWS = patients()


def text_of(rows=ROWS, header=HEADER, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows] if header else rows)
    return out.getvalue()


def changed(row, column, cell):
    """The text with another cell in a row, which is numbered as a spreadsheet would."""
    rows = [list(cells) for cells in ROWS]
    rows[row - 2][HEADER.index(column)] = cell
    return text_of(rows)


def renumbered(spell):
    return [[site, *map(spell, numbers), colour, outcome] for site, *numbers, colour, outcome in ROWS]


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="data.csv"):
        if isinstance(content, dict):
            np.savez(tmp_path / "data.npz", **content)
            return tmp_path / "data.npz"
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return to_file


@pytest.fixture(scope="module")
def train(muster):
    def last_round(data, *flags):
        result = muster("train", "--json", "--model=softmax", "--rounds=2", "--data", data, *flags)
        assert result.returncode == 0, result.stderr
        return {**json.loads(result.stdout.splitlines()[-1]), "log": result.stderr}

    return last_round


@pytest.fixture(scope="module")
def refusal(muster):
    def last_line(data, *flags):
        result = muster("train", "--data", data, *flags)
        assert (result.returncode, result.stdout) == (1, "")
        return result.stderr.splitlines()[-1]

    return last_line


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "clean.csv"
    path.write_text(text_of(), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def clean_hash(train, clean):
    return train(clean, *COLUMNS)["weights_hash"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_unscaled_table_trains_with_the_defaults(train, clean, algorithm):
    last = train(clean, *COLUMNS, "--model=mlp", "--rounds=30", "--algorithm", algorithm)
    assert "6 features, and 2 classes in 'outcome'; 240 rows at 5 clients, and 60 for testing" in last["log"]
    assert last["accuracy"] > 0.9


def test_saved_file_classifies_raw_rows_in_numpy(train, clean, tmp_path):
    train(clean, *COLUMNS, "--model=mlp", "--rounds=30", "--save", tmp_path / "model.npz")
    model = np.load(tmp_path / "model.npz")
    features = ["age", "income", "dose", "colour=blé", "colour=dark green", "colour=red"]
    assert model["encoding/features"].tolist() == features
    raw = np.array([[*map(float, row[1:4]), *(f"colour={row[4]}" == name for name in features[3:])] for row in ROWS])
    x = (raw - model["encoding/offset"]) / model["encoding/scale"]
    for layer in range(3):
        x = (np.maximum(x, 0) if layer else x) @ model[f"weights/{layer}/kernel"] + model[f"weights/{layer}/bias"]
    assert np.mean(model["encoding/classes"][x.argmax(1)] == [row[-1] for row in ROWS]) > 0.95


SAME_AS_CLEAN = {
    "byte-order mark and CRLF": "\ufeff" + text_of(lineterminator="\r\n"),
    "old line ends, and none at the end": text_of(lineterminator="\r").rstrip(),
    "tabs": text_of(delimiter="\t"),
    "gzip": gzip.compress(text_of().encode()),
    "decimal commas": text_of(renumbered(lambda n: n.replace(".", ",")), delimiter=";"),
    "quoted decimal commas": text_of(renumbered(lambda n: n.replace(".", ","))),
    "thousands commas": text_of(renumbered(lambda n: f"{float(n):,}")),
    "thousands points": text_of(renumbered(lambda n: f"{float(n):,}".translate({44: ".", 46: ","})), delimiter=";"),
    "accountants' numbers": text_of(renumbered(lambda n: f"(€{n[1:]})" if n[0] == "-" else f"€ {n}")),
    "wide digits": text_of().translate({48 + i: 0xFF10 + i for i in range(10)}),
    "typeset minus": text_of().replace("-", "\u2212"),
    "all quoted, with spaces between": text_of(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "spaces as separators": text_of(delimiter=" "),
    "blank rows": text_of().replace("\n", "\n\n  \n,,,,,\n", 9),
    "a title": 'Patients, 2024; "final\n\nRows,300\n' + text_of(),
    "a padded title and group names": "Patients,,,,,\n,Measured,,,Other,\n" + text_of(),
    "Excel's hint": "sep=|\n" + text_of(delimiter="|"),
    "other letter case": text_of().upper(),
    "mixed spellings": unicodedata.normalize("NFD", text_of()[:999]).replace("sick", " Sick.") + text_of()[999:],
    "an empty last column": text_of().replace("\n", ",\n"),
    "pandas' index": text_of([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "identifiers": text_of([[i, f'Dr "{i}",\nMD', *row] for i, row in enumerate(ROWS)], ["Id", "name", *HEADER]),
    "two files joined": text_of(ROWS[:100]) + text_of(ROWS[100:]),
    "a row of totals": text_of()
    + "Total,{:.0f},{:.2f},{:.3f},,\n".format(*np.array(ROWS)[:, 1:4].astype(float).sum(0)),
    "stale totals without a label": text_of() + "Total,16000,270000000.00,0.01,,\n",
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_messy_file_reads_like_the_clean_one(train, write, clean_hash, name):
    assert train(write(SAME_AS_CLEAN[name]), *COLUMNS)["weights_hash"] == clean_hash


@pytest.mark.parametrize("title", ["", "Patients\n\n"])
@pytest.mark.parametrize("header", [None, HEADER, range(6), [0, 1, 2.5, 3, 4, "Label"]])
def test_header_is_found_or_absent_with_no_name_given(train, write, clean_hash, title, header):
    last = train(write(title + text_of(header=header)), "--client-column", 1 if header in (None, HEADER) else 0)
    assert last["weights_hash"] == clean_hash
    assert ("no header" in last["log"]) == (header is None)


@pytest.mark.parametrize(
    ("header", "flags", "warning"),
    [
        (HEADER, [], "the last column, 'outcome', is taken for the labels"),
        (["site", "y", "x", "dose", "colour", "outcome"], ["--category-columns=y"], "not for a coordinate"),
        (HEADER, ["--label-column=outcome"], None),
        ([*HEADER[:-1], "label"], [], None),
    ],
)
def test_a_guess_at_the_labels_gets_a_warning(train, write, header, flags, warning):
    log = train(write(text_of(header=header)), *flags)["log"]
    assert warning in log if warning else "warning" not in log


@pytest.mark.parametrize(("name", "numbers"), [("", range(300)), ("", range(300, 0, -1)), ("ID", range(900, 0, -3))])
def test_row_numbers_are_left_out_wherever_they_are(train, write, clean_hash, name, numbers):
    last = train(write(text_of([[*row, n] for n, row in zip(numbers, ROWS, strict=True)], [*HEADER, name])), *COLUMNS)
    assert "it numbers the rows" in last["log"] and last["weights_hash"] == clean_hash


def test_a_spreadsheets_dates_get_a_warning(train, write):
    rows = [[45300 + 7 * i % 365, *row] for i, row in enumerate(ROWS)]
    log = train(write(text_of(rows, ["visit", *HEADER])), *COLUMNS)["log"]
    assert "'visit' may hold a spreadsheet's dates" in log and "7 features" in log


FAULTS = [
    (changed(9, "age", "about 40"), "row 9, column 'age': 'about 40' is not a finite number"),
    (changed(2, "dose", "inf"), "row 2, column 'dose': 'inf' is not a finite number"),
    (changed(9, "dose", "0,5"), "row 9, column 'dose': '0,5' does not fit the column's decimal point"),
    (changed(9, "dose", "1e200"), "row 9, column 'dose': 1e+200 is too large"),
    *[(changed(5, "income", cell), "row 5, column 'income': the value is missing") for cell in ["", "NaN", "#DIV/0!"]],
    (changed(301, "outcome", "N/A"), "row 301, column 'outcome': the value is missing"),
    (changed(4, "site", ""), "row 4, column 'site': the value is missing"),
    (text_of() + "Oslo,40,1.5\n", "row 302, column 'dose': it is missing; the row has 3 of 6 fields"),
    (text_of() + "Oslo,40,1,5,0.1,red,sick\n", "row 302, column 7: 'sick' lies beyond the table's 6 columns"),
    (text_of() + 'Oslo,40,1,1,"red,sick\n', "row 302, column 5: a quote is opened and never closed"),
    (text_of(renumbered(lambda n: "1,234"), delimiter=";"), "row 2, column 'age': '1,234' is ambiguous"),
    (text_of().replace("outcome", "result"), "no column 'outcome' for --label-column; the columns are 'site', 'age'"),
    (text_of().replace("colour", "outcome"), "columns 5 and 6 are both called 'outcome'"),
    (text_of().replace("well", "sick"), "from 2 to 65536 classes, and the usable rows have 1"),
    (text_of([]), "no rows below its header"),
    ("", "it is empty"),
    ("one\n1\n2\n", "has one column"),
    (bytes(range(32)) * 9, "neither CSV text nor an .npz file"),
    (gzip.compress(text_of().encode())[:-20], "is damaged"),
]


@pytest.mark.parametrize(("content", "cause"), FAULTS, ids=[cause for _, cause in FAULTS])
def test_fault_gets_its_row_column_and_cause(refusal, write, content, cause):
    message = refusal(write(content), *COLUMNS)
    assert "data.csv" in message and cause in message


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--label-column=dose"], "row 2, column 'dose': the label"),
        (["--label-column=site", "--client-column=SITE"], "already has another use"),
        ([*COLUMNS, "--clients=9"], "already gives 5 clients"),
        ([*COLUMNS, "--cohort=6"], "larger than the population of 5"),
        (["--test-share=1"], "test share"),
        (["--model=cnn"], "for images"),
        (["--algorithm=sgd"], "fedavg, fedprox, fedavgm, fedadam"),
        (["--proximal-strength=1"], "fedavg has no proximal strength"),
        (["--algorithm=fedavgm", "--server-momentum=1"], "below 1"),
        (["--save=absent/model.npz"], "No such file"),
        (["--plot=."], "Is a directory"),
    ],
)
def test_wrong_flag_fails_before_training(refusal, clean, flags, cause):
    assert cause in refusal(clean, *flags)


@pytest.mark.parametrize("flag", ["--save", "--plot"])
def test_data_is_never_overwritten(refusal, clean, flag):
    assert "would overwrite the data" in refusal(clean, flag, clean)


def test_flags_settle_what_a_file_leaves_open(train, write, tmp_path):
    def encoding(content, *flags):
        log = train(write(content), *COLUMNS, "--save", tmp_path / "model.npz", *flags)["log"]
        with np.load(tmp_path / "model.npz") as saved:
            return {name.removeprefix("encoding/"): saved[name].tolist() for name in saved} | {"log": log}

    ambiguous = text_of(renumbered(lambda n: "1,234"), delimiter=";")
    assert encoding(ambiguous, "--decimal-mark=comma")["offset"][0] == 1.234
    assert encoding(ambiguous, "--decimal-mark=point")["offset"][0] == 1234
    assert "age=40" in encoding(text_of(), "--category-columns=age")["features"]
    assert encoding(text_of(), "--ignore-columns=Colour, 2")["features"] == ["income", "dose"]
    assert "--match-case" in encoding(changed(3, "outcome", "SICK"))["log"]
    assert encoding(changed(3, "outcome", "SICK"), "--match-case")["classes"] == ["SICK", "sick", "well"]
    assert encoding(text_of().replace("sick", "-1.0").replace("well", "10"))["classes"] == [-1, 10]
    filled = encoding(changed(2, "age", "?"), "--missing=fill", "--test-share=0")
    assert "300 rows at" in filled["log"]
    assert filled["offset"][0] == pytest.approx(np.mean([int(row[1]) for row in ROWS[1:]]))
    dropped = train(write(changed(2, "age", "")), *COLUMNS, "--missing=drop")
    assert dropped["weights_hash"] == train(write(text_of(ROWS[1:])), *COLUMNS)["weights_hash"]


def test_test_rows_are_not_trained_on(train, write):
    """Labels that are pure noise can be learnt by heart, but not foretold."""
    random = np.random.default_rng(1)
    data = write({"x": random.normal(size=(200, 300)), "y": random.integers(0, 2, 200)})
    last = train(data, "--rounds=60", "--learning-rate=1", "--test-share=0.5")
    assert last["loss"] < 0.05 and last["accuracy"] < 0.7
    assert "accuracy" not in train(data, "--test-share=0")


def test_clients_of_one_row_each(train, write):
    data = write(text_of([[f"person {i}", *row[1:]] for i, row in enumerate(ROWS)]))
    last = train(data, *COLUMNS, "--rounds=30")
    assert "240 rows at 240 clients" in last["log"] and last["accuracy"] > 0.85
    assert last["weights_hash"] == train(data, *COLUMNS, "--rounds=30", "--epochs=5")["weights_hash"]


X = np.array([row[1:4] for row in ROWS], float)
NAMES = np.array([row[5] for row in ROWS])
Y = (NAMES == "well").astype(np.int64)
SITES = np.array([row[0] for row in ROWS])


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"Y": NAMES, "X": np.asfortranarray(X), "about": np.array({"pickled": 1})},
        {"arr_0": X.astype(">f8"), "arr_1": Y[:, None].astype(np.float16)},
        {"data": X, "target": NAMES.astype("S"), "target_names": ["sick", "well"]},
        {"features": X, "labels": np.eye(2)[Y]},
        {"strain": X[:, 0].astype(np.uint8), "terrain": X[:, 1], "trainee": X[:, 2], "well": Y.astype(bool)},
    ],
    ids="+".join,
)
def test_arrays_read_like_the_csv_file(train, write, clean, arrays):
    expected = train(clean, *COLUMNS, "--ignore-columns=colour")["weights_hash"]
    assert train(write({"site": SITES, **arrays}), "--client-column=Site")["weights_hash"] == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_images_with_a_test_set_of_their_own(train, tmp_path, dtype):
    labels = np.arange(260) % 4
    images = np.random.default_rng(2).integers(0, 128, (260, 8, 8))
    images[np.arange(260), labels * 2] += 127
    images = images.astype(dtype)
    parts = {"x_train": images[:200], "y_train": labels[:200], "x_test": images[200:], "y_test": labels[200:]}
    np.savez_compressed(tmp_path / "images.npz", **parts, owner=np.arange(200) % 5)
    last = train(
        tmp_path / "images.npz", "--model=cnn", "--rounds=8", "--label-column=y_train", "--client-column=owner"
    )
    assert "64 features, and 4 classes in 'y_train'; 200 rows at 5 clients, and 60 for testing" in last["log"]
    assert last["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X, "y": Y[1:]}, "'x' has 300 rows, but there are 299 labels"),
        ({"x": np.where(X == X[4, 1], np.nan, X), "y": Y}, "row 4, column 1 (from 0) of 'x': the value is missing"),
        ({"x": X, "y": np.where(np.arange(300) == 6, 0.5, Y)}, "row 6 (from 0) of 'y': the label '0.5'"),
        ({"x": X, "y": NAMES.astype(object)}, "the array 'y': it holds pickled Python objects"),
        ({"x": X, "y": X}, "not one-hot"),
        ({"a": X, "b": X, "y": Y}, "both 'a' and 'b' could be the features"),
        ({"x": X}, "no column could be the labels"),
        ({"y": Y}, "no features"),
        ({"x": X[:0], "y": Y[:0]}, "int64[0]"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, :2], "y_test": Y}, "'x_test' is float64[300,2]"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "has a test array"),
    ],
)
def test_fault_in_arrays_is_named(refusal, write, arrays, cause):
    assert cause in refusal(write(arrays))


def test_damaged_or_foreign_archive(refusal, write, tmp_path):
    whole = write({"x": X, "y": Y}).read_bytes()
    assert "damaged or cut short" in refusal(write(whole[:-30]))
    assert "CRC" in refusal(write(whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]))
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    assert "save it as CSV" in refusal(tmp_path / "book.xlsx")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_resume_and_pool_give_the_same_bits(train, refusal, start_worker, worker, clean, tmp_path, algorithm):
    def run(name, *more):
        files = [tmp_path / f"{name}.npz", tmp_path / f"{name}.svg"]
        last = train(clean, *flags, "--rounds=6", "--save", files[0], "--plot", files[1], *more)
        return last["weights_hash"], *(file.read_bytes() for file in files)

    flags = [*COLUMNS, "--cohort=3", "--algorithm", algorithm]
    saving = ["--checkpoint", tmp_path / "saved"]
    straight = run("straight")
    with start_worker() as other:
        pool = ["--workers", f"{worker.address},{other.address}"]
        train(clean, *flags, *saving, *pool)
        assert run("pool", *pool) == straight
    assert run("resumed", *saving) == straight
    assert run("finished", *saving) == straight

    another = ALGORITHMS[ALGORITHMS.index(algorithm) - 1]
    assert train(clean, *flags, "--rounds=6", "--algorithm", another)["weights_hash"] != straight[0]
    for flag, value in ("algorithm", another), ("server-learning-rate", "0.5"), ("test-share", "0.3"):
        message = refusal(clean, "--model=softmax", *flags, *saving, f"--{flag}={value}")
        assert re.search(f"made with {flag} '.*', not '{value}'", message)


def test_table_is_split_among_workers(muster, train, start_worker, clean, tmp_path):
    flags = ["--algorithm=fedadam", "--rounds=5", "--save"]
    local = train(clean, *COLUMNS, *flags, tmp_path / "local.npz")
    assert "--clients 5" in muster("split", "--data", clean, *COLUMNS, "--out", tmp_path / "split").stdout
    with (
        start_worker("--data-root", tmp_path / "split/worker-0") as first,
        start_worker("--data-root", tmp_path / "split/worker-1") as second,
    ):
        pool = ["--data-on-workers", "--workers", f"{first.address},{second.address}"]
        remote = train(tmp_path / "split/driver", *pool, *flags, tmp_path / "remote.npz")
    assert remote["accuracy"] == local["accuracy"]
    ours, theirs = np.load(tmp_path / "local.npz"), np.load(tmp_path / "remote.npz")
    assert ours.files == theirs.files and theirs["encoding/classes"].tolist() == ["sick", "well"]
    np.testing.assert_allclose(theirs["weights/0/kernel"], ours["weights/0/kernel"], atol=1e-5)


def test_committed_split_of_format_1_still_trains(train, tmp_path):
    split = shutil.copytree(Path(__file__).parents[1] / "learning/split-format-1", tmp_path / "split")
    assert (
        train(split / "driver", "--data-on-workers", "--data-root", split / "worker-0", "--rounds=30")["accuracy"] == 1
    )


def test_plot_shows_the_reported_figures(muster, write, tmp_path):
    data = write(text_of(), "<a&b>\x01.csv")
    slowly = "--learning-rate=0.01"  # So that the accuracy is still rising when it is first measured.
    result = muster("train", "--json", "--data", data, "--rounds=7", slowly, "--plot", tmp_path / "curves.svg")
    rounds = [json.loads(line) for line in result.stdout.splitlines()]
    svg = ElementTree.parse(tmp_path / "curves.svg")
    assert "<a&b>" in svg.find(f"{SVG}text").text
    for line, field in zip(svg.iter(f"{SVG}polyline"), ["loss", "accuracy"], strict=True):
        drawn = np.array([point.split(",") for point in line.get("points").split()], float)
        figures = np.array([[report["round"], report[field]] for report in rounds if field in report])
        assert np.corrcoef(drawn[:, 0], figures[:, 0])[0, 1] > 0.9999
        assert np.corrcoef(drawn[:, 1], figures[:, 1])[0, 1] < -0.9999
