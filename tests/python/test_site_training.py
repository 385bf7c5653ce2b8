"""`muster train` and `muster stats` on sites that are processes, each with its own file."""

import contextlib
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from manual import ROOT, run_block
from processes import BUILD, MUSTER
from site_processes import free_address, running_sites, write_csv

import muster as package

NAMES = ["east", "north", "west"]


def patients(count, seed):
    """Each seed has its own range of ages, so no site's own scaling would serve the others."""
    random = np.random.default_rng(seed)
    age, dose = random.normal(40 + 10 * seed, 12, count).round(), random.uniform(0, 5000, count).round(1)
    ward = random.choice(["heart", "lung", "skin"], count)
    score = (age - 50) / 12 + (dose - 2500) / 1500 + (ward == "lung") + random.normal(0, 0.5, count)
    outcome = np.select([score < -0.5, score < 1], ["well", "stable"], "ill")
    return {"age": age, "ward": ward, "dose": dose, "outcome": outcome}


def write_sites(folder, tables):
    return {name: write_csv(folder / f"{name}.csv", table) for name, table in zip(NAMES, tables, strict=True)}


def three_tables(count=120):
    return [patients(count, seed) for seed in range(3)]


@contextlib.contextmanager
def driver(command, *flags, sites="3"):
    """Gives a coordinator's process once it listens. `finish()` gives its exit status and output."""
    words = [MUSTER, command, "--accept=127.0.0.1:0", f"--sites={sites}", "--json", *map(str, flags)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:

        def finish():
            out, log = process.communicate(timeout=120)
            return SimpleNamespace(status=process.returncode, lines=list(map(json.loads, out.splitlines())), log=log)

        try:
            line = process.stderr.readline()
            assert "waiting for" in line, line
            process.address, process.finish = line.split()[-1], finish
            yield process
        finally:
            process.kill()


def run(command, files, *flags, site_flags=(), sites="3"):
    with driver(command, *flags, sites=sites) as process, running_sites(process.address, files, *site_flags):
        return process.finish()


def train(files, *flags, **options):
    result = run("train", files, "--model=softmax", *flags, **options)
    assert result.status == 0, result.log
    return result


def predict(path, table):
    model = np.load(path)
    features = [name.partition("=") for name in model["encoding/features"]]
    x = np.column_stack([table[name] == value if value else table[name] for name, _, value in features])
    x = (x - model["encoding/offset"]) / model["encoding/scale"]
    return model["encoding/classes"][(x @ model["weights/0/kernel"] + model["weights/0/bias"]).argmax(1)]


@pytest.mark.parametrize("secure", [[], ["--secure"]])
def test_sites_reach_the_accuracy_of_the_pooled_data(muster, tmp_path, secure):
    tables = three_tables(600)
    pooled = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    tables[1] = {name.upper(): tables[1][name] for name in ("outcome", "dose", "age", "ward")}
    flags = ["--label-column=outcome", "--rounds=10", "--learning-rate=0.05"]
    last = train(write_sites(tmp_path, tables), *flags, *secure, f"--save={tmp_path}/sites.npz").lines[-1]
    data = write_csv(tmp_path / "pooled.csv", pooled)
    assert (
        muster(
            "train", f"--data={data}", "--clients=1", "--model=softmax", *flags, f"--save={tmp_path}/pooled.npz"
        ).returncode
        == 0
    )

    fresh = patients(20000, 1)
    on_sites, on_pooled = (
        np.mean(predict(tmp_path / name, fresh) == fresh["outcome"]) for name in ("sites.npz", "pooled.npz")
    )
    assert on_pooled > 0.75
    assert on_sites > on_pooled - 0.02
    assert last["sites"] == NAMES
    assert last["accuracy"] == pytest.approx(on_sites, abs=0.07)
    model = np.load(tmp_path / "sites.npz")
    assert list(model["encoding/features"]) == ["age", "ward=heart", "ward=lung", "ward=skin", "dose"]
    assert model["encoding/offset"][[0, 4]] == pytest.approx([pooled["age"].mean(), pooled["dose"].mean()], rel=1e-12)
    assert model["encoding/scale"][[0, 4]] == pytest.approx([pooled["age"].std(), pooled["dose"].std()], rel=1e-12)


@pytest.mark.parametrize("secure", [[], ["--secure"]])
def test_a_run_repeats_its_bits_also_when_it_is_resumed(tmp_path, secure):
    files = write_sites(tmp_path, three_tables())
    flags = ["--shuffle", "--algorithm=fedadam", *secure]
    whole = train(files, *flags, "--rounds=4").lines
    parts = [train(files, *flags, f"--rounds={rounds}", f"--checkpoint={tmp_path}/run").lines for rounds in (2, 4)]
    assert [line["weights_hash"] for line in parts[0] + parts[1]] == [line["weights_hash"] for line in whole]
    assert len({line["weights_hash"] for line in whole}) == 4


def test_a_run_resumes_while_a_site_is_away_but_not_on_other_data(tmp_path):
    files, flags = (
        write_sites(tmp_path, three_tables()),
        [f"--checkpoint={tmp_path}/run", f"--save={tmp_path}/model.npz"],
    )
    train(files, *flags, "--rounds=1")
    offsets = np.load(tmp_path / "model.npz")["encoding/offset"]

    present = {name: files[name] for name in ("east", "west")}
    away = ["--min-sites=2", "--site-patience=0.1"]
    (line,) = train(present, *flags, *away, "--rounds=2", sites=",".join(NAMES)).lines
    assert (line["round"], line["sites"], line["absent"]) == (2, ["east", "west"], 1)
    assert list(np.load(tmp_path / "model.npz")["encoding/offset"]) == list(offsets)

    assert "columns-and-encoding" in run("train", files, "--model=softmax", *flags, "--test-share=0.3").log
    write_csv(files["north"], patients(121, 1))
    assert "'north' had other rows or columns then" in run("train", files, "--model=softmax", *flags).log


def test_a_site_that_is_lost_before_the_agreement_is_left_out_until_it_is_back(tmp_path):
    files = write_sites(tmp_path, three_tables())
    north, flags = (
        {"north": files.pop("north")},
        ["--model=softmax", "--rounds=1000000", "--min-sites=2", "--site-patience=2"],
    )
    with driver("train", *flags, sites=",".join(NAMES)) as process:
        with running_sites(process.address, north):
            assert "north joined" in process.stderr.readline()
        with running_sites(process.address, files):
            rounds = map(json.loads, process.stdout)
            assert next(rounds)["sites"] == ["east", "west"]
            with running_sites(process.address, north):
                assert any(line["sites"] == NAMES and line["absent"] == 0 for line in rounds)


def test_a_run_needs_three_approvals_which_say_what_they_are_for(muster, tmp_path):
    files = {"west": write_csv(tmp_path / "west.csv", patients(120, 1))}
    state, asked = f"--state={tmp_path}/west.state", []
    with driver("train", "--rounds=4", sites="1") as process, running_sites(process.address, files, approve_all=False):
        for line in process.stderr:
            if digest := re.search(r"--approve (\w+)", line):
                asked.append(muster("site", state, "--pending").stdout)
                assert muster("site", state, f"--approve={digest[1]}").returncode == 0
        assert process.wait() == 0
    summary, training, test = (" ".join(text.split()) for text in asked)
    assert "the values that at least 10 rows share" in summary
    assert "'age', 'ward', 'dose', 'outcome' of all the rows but the 20%" in training
    assert "'outcome' as one of 'ill', 'stable', 'well'" in training
    assert "of the 20% of the rows that are held out" in test


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda table: table.pop("dose"), "the column 'dose' is missing at 'north', and present at 'east', 'west'"),
        (
            lambda table: table.update(pulse=table["age"]),
            "'pulse' is missing at 'east', 'west', and present at 'north'",
        ),
        (
            lambda table: table.update(age=np.where(table["age"] > 50, "secret", "young")),
            "'age' holds texts at 'north'",
        ),
        (
            lambda table: table.update(dose=["", *table["dose"][1:]]),
            "north.*'dose' has missing values|'dose' has missing values.*north",
        ),
    ],
)
def test_a_mismatch_names_the_site_and_the_column_and_no_data(tmp_path, change, message):
    tables = three_tables()
    change(tables[1])
    result = run("train", write_sites(tmp_path, tables), "--label-column=outcome")
    assert result.status == 1
    assert re.search(message, result.log), result.log
    assert "secret" not in result.log and "north.csv" not in result.log and "row 2" not in result.log


def test_categories_and_classes_are_those_that_any_site_names(tmp_path):
    tables = three_tables()
    for seed, table in enumerate(tables):
        table.update(
            patient_id=np.arange(120) + 1000 * seed, stage=np.resize([1, 2, 3], 120), outcome=["ill", "well"] * 60
        )
    tables[0]["stage"] = ["early", "2", "late"] * 40
    tables[0]["ward"] = ["LUNG"] * 117 + ["leprosy"] * 3
    tables[1]["outcome"] = ["well"] * 116 + ["cured"] * 2 + ["plague"] * 2
    tables[2]["outcome"] = ["Well", "cured"] * 60
    tables[2]["dose"] = ["NA", *tables[2]["dose"][1:]]
    flags = ["--label-column=outcome", "--category-columns=stage", "--missing=fill", "--rounds=1"]
    files = write_sites(tmp_path, tables)
    result = train(files, *flags, f"--save={tmp_path}/model.npz")

    model = np.load(tmp_path / "model.npz")
    assert list(model["encoding/classes"]) == ["cured", "ill", "well"]
    wards, stages = ["heart", "LUNG", "skin"], ["1", "2", "3", "early", "late"]
    assert list(model["encoding/features"]) == [
        "age",
        *(f"ward={x}" for x in wards),
        "dose",
        *(f"stage={x}" for x in stages),
    ]
    assert "withholds rare values of 'outcome'" in result.log and "'patient_id' is left out" in result.log
    assert "plague" not in result.log and "leprosy" not in result.log

    train(files, *flags, "--classes=well,ill,cured,plague", f"--save={tmp_path}/model.npz")
    assert list(np.load(tmp_path / "model.npz")["encoding/classes"]) == ["well", "ill", "cured", "plague"]


def test_measurements_are_no_classes_but_can_be_predicted(tmp_path):
    tables = three_tables()
    for table in tables:
        table["cost"] = 3 * table["age"] + table["dose"] / 50 + 1000
    files = write_sites(tmp_path, tables)
    assert "--regression" in run("train", files, "--label-column=cost").log
    assert train(files, "--label-column=cost", "--regression", "--learning-rate=0.1").lines[-1]["mae"] < 0.5


def test_a_site_tests_on_its_own_test_file(tmp_path):
    table = patients(400, 1)
    wrong = {**table, "outcome": np.where(table["outcome"] == "ill", "well", "ill")}
    test = write_csv(tmp_path / "test.csv", dict(reversed(wrong.items())))
    files, flags = {"west": write_csv(tmp_path / "west.csv", table)}, ["--rounds=3", f"--save={tmp_path}/model.npz"]
    last = train(files, *flags, sites="1", site_flags=[f"--test-data={test}"]).lines[-1]
    assert last["accuracy"] == pytest.approx(np.mean(predict(tmp_path / "model.npz", table) == wrong["outcome"]))
    assert last["accuracy"] < 0.3


def write_png(path, pixels):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2 if pixels.ndim == 3 else 0, 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(np.uint8))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


def test_folders_of_images_differ_in_size_colour_and_classes(tmp_path):
    random = np.random.default_rng(0)
    kinds = [((8, 8), ["left", "top"]), ((8, 8, 3), ["right", "top"]), ((12, 16), ["left", "right"])]
    for name, (shape, classes) in zip(NAMES, kinds, strict=True):
        parts = {"left": np.s_[:, : shape[1] // 2], "right": np.s_[:, shape[1] // 2 :], "top": np.s_[: shape[0] // 2]}
        for number in range(50):
            pixels, label = random.integers(0, 60, shape), classes[number % 2]
            pixels[parts[label]] += 180
            write_png(tmp_path / name / label / f"{number}.png", pixels)
    result = train(
        {name: tmp_path / name for name in NAMES}, "--rounds=10", "--learning-rate=0.02", f"--save={tmp_path}/model.npz"
    )
    assert result.lines[-1]["accuracy"] == 1
    model = np.load(tmp_path / "model.npz")
    assert list(model["encoding/classes"]) == ["left", "right", "top"]
    assert model["weights/0/kernel"].shape == (8 * 8 * 3, 3)


def test_npz_files_in_any_order_and_dtype(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(1000, 50, (3, 200, 4))
    y = (x[..., 0] > x[..., 1]).astype(np.int64)
    np.savez(tmp_path / "east.npz", x=x[0], y=y[0])
    np.savez(tmp_path / "north.npz", y=y[1].astype(np.uint8), x=x[1].astype(np.float32))
    np.savez(tmp_path / "west.npz", x_train=x[2, :150], y_train=y[2, :150], x_test=x[2, 150:], y_test=y[2, 150:])
    assert train({name: tmp_path / f"{name}.npz" for name in NAMES}, "--rounds=10").lines[-1]["accuracy"] > 0.9


def test_sites_that_add_noise_send_only_their_updates(tmp_path):
    (tmp_path / "policy.toml").write_text(
        "[privacy]\nexact_statistics = true\nclip = 1.0\nnoise_multiplier = 0.1\nepsilon = 1000.0\n"
    )
    files = write_sites(tmp_path, three_tables(300))
    flags = ["--rounds=3", f"--save={tmp_path}/model.npz"]
    last = train(files, *flags, site_flags=[f"--policy={tmp_path}/policy.toml"]).lines[-1]
    assert "loss" not in last and "accuracy" not in last
    fresh = patients(2000, 1)
    assert np.mean(predict(tmp_path / "model.npz", fresh) == fresh["outcome"]) > 0.6


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--algorithm=scaffold", "'scaffold' cannot run on sites, because it keeps a state"),
        ("--algorithm=fedbuff", "simulated clock"),
        ("--aggregator=median", "needs each site's update"),
        ("--local=0", "local layers cannot run on sites"),
        ("--epsilon=3", "a site's own policy can clip and add noise"),
        ("--attack=signs", "for simulations"),
        ("--client-test-share=0.1", "only their part in a sum"),
        ("--data=patients.csv", "--data"),
        ("--workers=localhost:1", "--workers"),
        ("--encoding=utf-16", "to `muster site`"),
    ],
)
def test_what_cannot_run_on_sites_is_refused_before_they_join(muster, flag, message):
    result = muster("train", "--accept=127.0.0.1:0", "--sites=3", flag)
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    "flag", ["--algorithm=fednova", "--algorithm=fedprox", "--aggregator=clipped:1,quantized:8", "--cohort=2"]
)
def test_what_needs_only_sums_runs_on_sites(tmp_path, flag):
    secure = [] if "cohort" in flag else ["--secure"]
    last = train(write_sites(tmp_path, three_tables(300)), flag, *secure, "--rounds=5").lines[-1]
    assert last["accuracy"] > 0.65
    assert len(last["sites"]) == (3 if secure else 2)


def test_an_aggregator_with_a_state_at_each_client_is_refused(tmp_path):
    assert (
        "keeps a state for each client"
        in run("train", write_sites(tmp_path, three_tables()), "--aggregator=top-k:0.1").log
    )


@pytest.mark.parametrize("secure", [[], ["--secure"]])
def test_statistics_are_those_of_the_pooled_rows(tmp_path, secure):
    tables = three_tables(500)
    for table in tables:
        table["clock"] = 1.7e9 + table["age"] / 7
    pooled = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    (found,) = run("stats", write_sites(tmp_path, tables), *secure).lines
    assert found["sites"] == dict.fromkeys(NAMES, 500)
    assert found["columns"]["ward"]["categories"] == {
        name: np.sum(pooled["ward"] == name) for name in set(pooled["ward"])
    }
    for name in ("age", "dose", "clock"):
        column, values = found["columns"][name], pooled[name]
        assert column["count"] == column["in_mean"] == 1500
        assert column["mean"] == pytest.approx(values.mean(), rel=1e-12)
        assert column["deviation"] == pytest.approx(values.std(ddof=1), rel=1e-6)
        assert sum(bin["count"] for bin in column["histogram"]) + column["withheld"] == 1500
    bins = found["columns"]["dose"]["histogram"]
    assert [bin["count"] for bin in bins] == list(
        np.histogram(pooled["dose"], [bins[0]["low"], *(bin["high"] for bin in bins)])[0]
    )


@pytest.mark.parametrize("seed", range(2))
def test_no_statistic_and_no_difference_of_them_is_of_a_few_rows(tmp_path, seed):
    random = np.random.default_rng(seed)
    table = {f"number {i}": random.lognormal(0, random.uniform(0.1, 1), 150).round(3) for i in range(20)}
    table |= {
        f"text {i}": random.choice(["a", "b", "c", "d", ""], 150, p=random.dirichlet([0.7] * 5)) for i in range(20)
    }
    table |= {"blood": ["common"] * 100 + ["usual"] * 47 + ["bombay"] * 3, "positive": [0] * 148 + [1] * 2}
    result = run("stats", {"west": write_csv(tmp_path / "west.csv", table)}, sites="1")
    columns = result.lines[0]["columns"]
    for column in columns.values():
        counts = [*column.get("categories", {}).values(), *(bin["count"] for bin in column.get("histogram", []))]
        assert all(count == 0 or count >= 10 for count in [*counts, column["count"] - sum(counts)]), column
    assert columns["blood"] == {"count": 150, "categories": {"common": 100, "usual": 0}, "withheld": 50}
    assert columns["positive"]["mean"] is None
    assert "bombay" not in json.dumps(columns) + result.log


def test_a_file_of_one_column(tmp_path):
    (found,) = run("stats", {"west": write_csv(tmp_path / "west.csv", {"age": range(20, 60)})}, sites="1").lines
    assert found["columns"]["age"]["mean"] == 39.5


def test_the_guides_trial(tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guides/sites.md").read_text(), re.DOTALL))
    script = script.replace("localhost:7000", free_address())
    environment = {**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, start_new_session=True, **pipes
    ) as shell:
        try:
            output = shell.communicate(timeout=180)[0]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, output
    assert "1200 rows: east 400, north 400, west 400" in output
    assert float(re.search(r"round 10/10 .* sites 3 .* accuracy ([\d.]+)%", output)[1]) > 90
    assert list(np.load(tmp_path / "model.npz")["encoding/classes"]) == ["ill", "well"]


def test_the_guides_computation(tmp_path, capsys):
    tables, address = three_tables(), free_address()
    with running_sites(address, write_sites(tmp_path, tables)):
        run_block("docs/guides/sites.md", 2, address, muster=package)
    assert int(capsys.readouterr().out) == sum(np.sum(table["age"] > 65) for table in tables)


def test_python_gets_statistics_and_columns_by_name(tmp_path):
    @package.computation("{<dose=float64,ward=string>*}@CLIENTS")
    def total_dose(rows):
        add = lambda own: package.sequence_reduce(own, np.float64(0), lambda total, row: total + row["dose"])  # noqa: E731
        return package.federated_sum(package.federated_map(add, rows))

    tables = three_tables()
    with package.Sites("127.0.0.1:0", NAMES) as sites, running_sites(sites.address, write_sites(tmp_path, tables)):
        assert sites.wait() == dict.fromkeys(NAMES, 120)
        doses = np.concatenate([table["dose"] for table in tables])
        assert sites.stats("dose")["dose"]["mean"] == pytest.approx(doses.mean())
        assert sites.invoke(total_dose, sites.data("<dose=float64,ward=string>*")) == pytest.approx(doses.sum())
        with pytest.raises(package.Error, match="offers no column 'weight'"):
            sites.invoke(total_dose, sites.data("<dose=float64,ward=string>*", ["weight", "ward"]))
    with pytest.raises(RuntimeError, match="closed"):
        sites.wait()


def test_the_end_of_a_python_program_is_the_end_of_its_run(tmp_path):
    address = free_address()
    with running_sites(address, {"west": write_csv(tmp_path / "west.csv", patients(20, 0))}, "--once") as sites:
        program = f"import muster; sites = muster.Sites('{address}', 1); sites.wait()"
        subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
        assert sites["west"].wait(timeout=120) == 0


def test_a_stored_checkpoint_of_a_run_on_sites_resumes(tmp_path):
    shutil.copytree(ROOT / "tests/sites/format-2", tmp_path / "run")
    files = write_sites(tmp_path, three_tables())
    (line,) = train(files, f"--checkpoint={tmp_path}/run", "--rounds=2").lines
    assert line["round"] == 2
    assert line["loss"] == pytest.approx(train(files, "--rounds=2").lines[1]["loss"], rel=1e-4)
