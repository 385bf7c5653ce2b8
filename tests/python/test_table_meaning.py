"""A table's rows and columns are read as they were meant, or refused with the flag that settles it."""

import csv
import io
import uuid
import zipfile

import numpy as np
import pytest

COUNT = 200
ROWS = range(COUNT)
A = [i * 37 % 101 for i in ROWS]
LABELS = ["ab"[i % 2] for i in ROWS]


def cycle(*values):
    return [values[i % len(values)] for i in ROWS]


def table(columns, header=True):
    """The columns between a feature `a` and the labels, either of which they may replace."""
    columns = {"a": A, **columns} if "" not in columns else {**columns, "a": A}
    columns.setdefault("label", LABELS)
    columns = {name: cells for name, cells in columns.items() if cells is not None}
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([list(columns)] * header + list(zip(*columns.values(), strict=True)))
    return out.getvalue()


@pytest.fixture
def run(muster, tmp_path):
    def on(content, *flags):
        if isinstance(content, dict):
            np.savez(packed := io.BytesIO(), **content)
            content = packed.getvalue()
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        usual = ["--model=softmax", "--rounds=1", "--test-share=0", "--save", tmp_path / "model.npz"]
        return muster("train", "--data", tmp_path / "data", *usual, *flags)

    return on


@pytest.fixture
def read(run, tmp_path):
    """Gives the saved encoding, and the log."""

    def encoding(content, *flags):
        result = run(content, *flags)
        assert result.returncode == 0, result.stderr
        with np.load(tmp_path / "model.npz") as saved:
            return {name.removeprefix("encoding/"): saved[name].tolist() for name in saved} | {"log": result.stderr}

    return encoding


@pytest.fixture
def refusal(run):
    def last_line(content, *flags):
        result = run(content, *flags)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        return result.stderr.splitlines()[-1]

    return last_line


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("windows-1252", ["café", "thé"]),
        ("latin-1", ["café", "thé"]),
        ("utf-16", ["é", "😀"]),
        ("utf-16-le", ["a", "b"]),
        ("shift_jis", ["犬", "猫"]),
    ],
)
def test_another_encoding_is_named_and_never_guessed(read, refusal, encoding, classes):
    content = table({"note": cycle("x" * 301), "label": cycle(*classes)}).encode(encoding)
    assert "--encoding" in refusal(content)
    assert read(content, "--encoding", encoding)["classes"] == classes


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("line", [1, 2, 150, COUNT + 1])
def test_bad_byte_gets_its_line(refusal, line, line_end):
    lines = table({"note": cycle("é" * 150)}).encode().splitlines()
    lines[line - 1] += b"\xc3"
    assert f"line {line} is not valid UTF-8" in refusal(line_end.join(lines), "--ignore-columns=note")


def test_quote_within_a_field_is_text_but_a_stray_one_is_refused(read, refusal):
    text = table({"size": cycle("small", "large")})
    assert read(text.replace("large", 'the 12" one'))["features"] == ["a", "size=small", 'size=the 12" one']
    assert "row 3, column 2: text follows a closing quote" in refusal(text.replace("large", '"very" large'))
    assert "row 1, column 1: text follows" in refusal('"x"y,1,a\n' + table({"b": A}, header=False))


RISING = [100 + 7 * i + i % 3 for i in ROWS]
SHUFFLED = [i * 37 % COUNT for i in ROWS]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *[(name, RISING) for name in ["paid", "valid", "Uric acid", "AMOUNT_PAID", "Unnamed: 3"]],
        ("", [x + 0.5 for x in RISING]),
        ("day", ROWS),
        ("clinic_id", cycle(1, 2, 3)),
    ],
)
def test_feature_is_not_taken_for_an_identifier(read, name, cells):
    assert sorted(read(table({name: cells}))["offset"]) == pytest.approx(sorted([np.mean(A), np.mean(cells)]))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *[(name, RISING) for name in ["ID", "patient_id", "SpecimenId", "PASSENGERID"]],
        ("id", SHUFFLED),
        ("", SHUFFLED),
        ("Unnamed: 0", ROWS),
        ("", [f"Fiat {i} S" for i in ROWS]),
        ("Last name", [f"Mc{i % 190}son" for i in ROWS]),
        ("key", [f"P{i:04}" for i in ROWS]),
        ("key", [uuid.uuid5(uuid.NAMESPACE_OID, str(i)) for i in ROWS]),
    ],
)
def test_identifier_is_left_out(read, name, cells):
    found = read(table({name: cells}))
    assert found["features"] == ["a"] and "is left out" in found["log"]


@pytest.mark.parametrize(("name", "cells"), [("index", RISING), ("", RISING), ("", A), ("paid", ROWS)])
def test_possible_identifier_needs_a_choice(read, refusal, name, cells):
    assert "--ignore-columns or in --number-columns" in refusal(table({name: cells}))
    assert len(read(table({name: cells}), "--number-columns", name or 1)["features"]) == 2


@pytest.mark.parametrize(
    "form", ["{} mm", "{}kg", "{} kg/m2", "{}°C", "{} rooms", "{} fl oz", "CHF {}", "₹{}", "{},5 mg"]
)
def test_numbers_in_one_unit_are_numbers(read, form):
    cells = ["NA", *(form.format(170 + i % 5) for i in ROWS[1:])]
    found = read(table({"size": cells}), "--missing=fill")
    assert found["features"] == ["a", "size"]
    assert found["offset"][1] == pytest.approx(np.mean([170 + i % 5 for i in ROWS[1:]]) + 0.5 * (",5" in form))


DATES = [
    "2024-01-{:02}",
    "{}/1/2024",
    "{}.01.24",
    "{}-Jan-24",
    "January {}, 2024",
    "2024-01-05T10:{:02}:00Z",
    "Mon, {} Jan 2024 10:00",
    "{}:30",
    "2024-{:02}",
]
NO_CATEGORIES = [
    *[([form.format(1 + i % 4) for i in ROWS], "is a date or a time") for form in DATES],
    ([f"2024-01-01 {i // 60}:{i % 60:02}" for i in ROWS], "is a date or a time"),
    (cycle("500 mg", "1 g", "2 g"), "is a number with a unit"),
    ([f"{110 + i % 30}/{70 + i % 3}" for i in ROWS], "look like measurements"),
    ([f"pH {6 + i % 30 / 10}" for i in ROWS], "look like measurements"),
    ([f"5 ft {i % 12} in" for i in ROWS], "look like measurements"),
    ([i % 41 if i % 3 == 0 else "unknown" for i in ROWS], "look like measurements"),
    ([f"seen on visit {i}, and well" for i in ROWS], "different"),
]


@pytest.mark.parametrize(("cells", "cause"), NO_CATEGORIES, ids=[str(cells[0]) for cells, _ in NO_CATEGORIES])
def test_dates_and_measurements_are_categories_only_on_request(read, refusal, cells, cause):
    for content, name in (table({"c": cells}), "c"), (table({"label": cells}), "label"):
        message = refusal(content)
        assert cause in message and "--category-columns" in message
        found = read(content, "--category-columns", name)
        assert len(found["features"][1:] or found["classes"]) == len(set(cells))
    assert cause in refusal({"a": A, "c": np.array(cells, str), "y": LABELS})


@pytest.mark.parametrize(
    "names",
    [
        ["1st", "2nd", "3rd"],
        ["2WD", "4WD"],
        ["<=50K", ">50K"],
        ["0 No", "1 Yes"],
        ["+", "-", "None"],
        ["may", "jun"],
        [f"{5 * i}-{5 * i + 4}" for i in range(15)],
        [f"Market {i}" for i in range(20)],
    ],
    ids=lambda names: names[0],
)
def test_names_stay_categories_and_classes(read, names):
    found = read(table({"c": cycle(*names), "label": cycle(*names)}))
    assert sorted(found["classes"]) == sorted(names) and len(found["features"]) == 1 + len(names)


@pytest.mark.parametrize("cells", [cycle("$5", "€7"), cycle("12%", "15")])
def test_mixed_units_are_refused(refusal, cells):
    assert f"row 3, column 'c': '{cells[1]}' is not in the unit of '{cells[0]}'" in refusal(table({"c": cells}))


@pytest.mark.parametrize(
    "cells",
    [
        [25 + i % 30 for i in ROWS],
        [i % 90 for i in ROWS],
        cycle("$5", "$10"),
        cycle("0%", "100%"),
        cycle("5 mg", "9 mg"),
        cycle(20240101, 20240102),
        cycle(0.5, 1.5, ""),
    ],
    ids=lambda cells: str(cells[1]),
)
def test_measurement_is_no_set_of_classes(read, refusal, cells):
    assert "--category-columns" in refusal(table({"label": cells}), "--missing=drop")
    found = read(table({"label": cells}), "--missing=drop", "--category-columns=label")
    assert len(found["classes"]) == len(set(cells) - {""})


def test_many_numbered_classes_are_told_from_a_count(read, refusal):
    even, skewed = [i % 26 for i in ROWS], [i if i < 26 else i % 5 for i in ROWS]
    assert read(table({"label": skewed}))["classes"] == list(range(26))
    assert "taken for classes" in read(table({"letter": even, "label": None}))["log"]
    assert "looks like a measurement" in refusal(table({"visits": skewed, "label": None}))
    assert "looks like a measurement" in refusal({"x": A, "y": np.array(even) + 18.0})
    assert len(read({"x": A, "y": np.eye(90)[[i % 90 for i in ROWS]]})["classes"]) == 90


@pytest.mark.parametrize("marker", ["NA", "n/a", "NaN", "NULL", "?", "#N/A"])
@pytest.mark.parametrize("flags", [[], ["--category-columns=c"], ["--label-column=c"], ["--client-column=c"]])
def test_marker_is_missing_among_texts(read, refusal, marker, flags):
    content = table({"c": cycle("f", "m", "f", marker)})
    message = refusal(content, *flags)
    assert "row 5, column 'c': the value is missing" in message and "--not-missing" in message
    dropped = read(content, *flags, "--missing=drop")
    assert "150 rows" in dropped["log"] and marker not in str([dropped["features"], dropped["classes"]])
    assert "200 rows" in read(content, *flags, "--not-missing", marker)["log"]


@pytest.mark.parametrize("pair", [("aB3", "Ab3"), ("250.0", "250"), ("1e3", "1000"), ("07", "7"), ("1.10", "1.1")])
def test_lookalike_client_ids_need_a_choice(read, refusal, pair):
    ids = cycle(*pair, "other")
    for content in table({"site": ids}), {"a": A, "site": ids, "y": LABELS}:
        assert f"'{pair[1]}' and '{pair[0]}' above it are ambiguous" in refusal(content, "--client-column=site")
        assert "at 3 clients" in read(content, "--client-column=site", "--match-case")["log"]
        assert "at 2 clients" in read(content, "--client-column=site", "--merge-spellings")["log"]


def test_lookalike_codes_need_a_choice_but_labels_are_numbers(read, refusal):
    codes = table({"c": cycle("250.0", "250", "V45")})
    assert "are ambiguous" in refusal(codes, "--category-columns=c")
    assert read(codes, "--category-columns=c", "--match-case")["features"] == ["a", "c=250", "c=250.0", "c=V45"]
    assert read(table({"label": cycle("0", "1.0", "1")}))["classes"] == [0, 1]
    assert "rounded by a spreadsheet" in refusal(table({"c": cycle("1.23457E+15", "17")}), "--client-column=c")


BRANDS = table({"a": None, "brand": cycle("Shell", "BP"), "b": A, "c": RISING, "label": cycle(0, 1)})


@pytest.mark.parametrize(
    ("last", "rows"),
    [
        ("Total,5,120,1", 201),
        ("Sum,50,797,0", 201),
        (f"Total,{sum(A)},{sum(RISING)},100", 200),
        (f"Total,{sum(A)},{np.mean(RISING):.1f},", 200),
        (f"Gesamt,{sum(A)},{sum(RISING)},100", 200),
        (f",{sum(A)},{sum(RISING)},", 200),
    ],
)
def test_last_row_is_left_out_only_if_it_holds_the_totals(read, last, rows):
    assert f"{rows} rows" in read(BRANDS + last)["log"]


def test_stray_number_is_no_class(read, refusal):
    assert "row 202, column 'label': '100' lies far" in refusal(BRANDS + "Total,9,9,100\nBP,1,1,1")
    assert "--header-row" in refusal("400,410\n" + table({"label": cycle(0, 1)}, header=False))
    assert "looks like a measurement" in refusal("a,price\n1,100\n2,170\n3,120\n")
    assert read(BRANDS + "BP,1,1,None", "--missing=drop")["classes"] == [0, 1]


def test_sparse_codes_are_no_identifier(refusal):
    assert "too many for categories" in refusal(table({"cabin": [f"C{i}" * (i % 2) for i in ROWS]}))


def test_last_row_in_doubt_needs_a_choice(read, refusal):
    assert "row 202 looks like a row of totals" in refusal(BRANDS + "Total,7000,5,1")
    assert "201 rows" in read(BRANDS + "Total,7000,5,1", "--last-row=keep")["log"]
    assert "--last-row drop" in refusal(BRANDS + "Source: a survey")
    assert "200 rows" in read(BRANDS + "Source: a survey", "--last-row=drop")["log"]


def test_no_row_of_data_is_taken_for_a_header_or_a_title(read, refusal):
    bare = table({"b": RISING}, header=False)
    assert "201 rows" in read("NA,NA,a\n" + bare, "--missing=fill")["log"]
    assert "could be the header or data" in refusal("400,410,species\n" + bare)
    assert read("400,410,species\n" + bare, "--header-row=1")["features"] == ["400", "410"]

    texts = "green,a\n" + table({"a": cycle("red", "blue", "red")}, header=False)
    assert "could be the header or data" in refusal(texts)
    assert "201 rows" in read(texts, "--header-row=0")["log"]

    buried = "1,2,a\n3,4,b\n" + table({"b": RISING})
    assert "row 1 looks like data" in refusal(buried, "--label-column=label")
    assert "200 rows" in read(buried, "--header-row=3")["log"]
    assert "holds no header" in refusal(buried, "--header-row=999")


def test_thousands_points_among_plain_numbers_are_ambiguous(read, refusal):
    content = table({"c": cycle("987", "1.013")}).replace(",", "\t")
    assert "'1.013' is ambiguous" in refusal(content)
    assert read(content, "--decimal-mark=comma")["offset"][1] == 1000


def test_y_beside_x_must_be_named(read, refusal):
    content = table({"x": A, "y": cycle(1, 2, 3), "kind": LABELS, "label": None})
    assert "the labels or a coordinate" in refusal(content)
    assert read(content, "--label-column=kind")["features"] == ["a", "x", "y"]


def test_array_beside_the_features_is_not_dropped_unasked(read, refusal):
    arrays = {"x": np.array([A, RISING]).T, "age": SHUFFLED, "client": cycle(1, 2), "y": LABELS}
    assert "each row has a value in 'age'" in refusal(arrays)
    assert read(arrays, "--number-columns=age")["features"] == ["x[0]", "x[1]", "age"]
    assert read(arrays, "--ignore-columns=age")["features"] == ["x[0]", "x[1]"]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array(A, np.longdouble), "longdouble"),
        (np.array(A, "datetime64[D]"), "dates or durations"),
        (np.array(cycle(b"caf\xe9", b"x")), "not UTF-8"),
        (np.array(cycle("1.5", "2.5")), "is a measurement"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_array_that_cannot_be_used_gets_its_true_cause(refusal, array, cause):
    assert cause in refusal({"c": array, "y": LABELS})


def test_lzma_entry_is_not_called_damaged(run):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_LZMA) as archive:
        for name, values in ("x", A), ("y", LABELS):
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, values)
    log = run(packed.getvalue()).stderr
    assert "compressed with LZMA" in log or "200 rows" in log  # Some builds of libzip read it.


def test_saved_bytes_do_not_follow_the_time_zone(read, tmp_path, monkeypatch):
    files = set()
    for zone in "UTC0", "EAST-14", "WEST11":
        monkeypatch.setenv("TZ", zone)
        read(table({}))
        files.add((tmp_path / "model.npz").read_bytes())
    assert len(files) == 1
