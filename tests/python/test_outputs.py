"""The files that commands write: whole or not at all, never over another file, and also after Ctrl-C."""

import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from processes import MUSTER

SUM_OF_SQUARES = Path(__file__).resolve().parents[1] / "serialization" / "data" / "sum_of_squares.muster"
TRAIN = ["train", "--json", "--model=softmax", "--data=data.npz", "--rounds=2"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Makes a folder with every kind of input the current one."""
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(400, 20))
    np.savez("data.npz", x=x, y=x[:, :3].argmax(1))
    shutil.copy(SUM_OF_SQUARES, "function")
    Path("argument").write_text("[1]")
    Path("key").write_text("secret")
    Path("link").symlink_to("data.npz")
    Path("hard").hardlink_to("data.npz")
    Path("dangling").symlink_to("new")
    Path("images").mkdir()
    for part in "train", "t10k":
        Path(f"images/{part}-images-idx3-ubyte").write_bytes(bytes([0, 0, 8, 3, *[0, 0, 0, 2] * 3, *range(8)]))
        Path(f"images/{part}-labels-idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2, 0, 1]))
    Path("images/train-labels-idx1-ubyte").rename("labels")
    Path("images/train-labels-idx1-ubyte").symlink_to("../labels")
    return tmp_path


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(
            ([*TRAIN, flag, name], "would overwrite the data that --data names")
            for flag in ("--save", "--plot", "--trace")
            for name in ("data.npz", "link", "hard", "images/../data.npz")
        ),
        (["train", "--data=images", "--trace=images/t10k-labels-idx1-ubyte"], "that --data names"),
        (["train", "--data=images", "--save=labels"], "that --data names"),
        ([*TRAIN, "--workers=unix:absent", "--tls-key=key", "--plot=key"], "that --tls-key names"),
        (["run", "function", "--arg=[1]", "--trace=function"], "that FILE names"),
        (["run", "function", "--arg=@argument", "--trace=argument"], "that --arg names"),
        (["serve", "--port=0", "f=function", "--trace=function"], "that NAME=FILE names"),
        (["worker", "--port=0", "--data-root=.", "--trace=labels"], "that --data-root names"),
        (["worker", "--port=0", "--tls-client-ca=key", "--trace=key"], "that --tls-client-ca names"),
        ([*TRAIN, "--save=new", "--plot=./new"], "name the same file"),
        ([*TRAIN, "--save=new", "--trace=dangling"], "name the same file"),
        ([*TRAIN, "--save=new", "--checkpoint=new/"], "would both write"),
        ([*TRAIN, "--save=images/unfinished.tmp", "--checkpoint=images"], "would both write"),
        ([*TRAIN, "--trace=images/round-000001.checkpoint", "--checkpoint=images"], "would both write"),
        ([*TRAIN, "--save=model.PT"], ".npz, and not .pt"),
        ([*TRAIN, "--save=model.svg", "--plot=curves.npz"], ".npz, and not .svg"),
        ([*TRAIN, "--plot=curves.png"], ".svg, and not .png"),
        ([*TRAIN, "--trace=trace.csv"], ".json, and not .csv"),
    ],
)
def test_a_harmful_output_is_refused_before_the_work(muster, arguments, cause):
    before = files()
    result = muster(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert files() == before


def test_redirected_standard_output_is_an_output_too():
    with open("rounds", "w") as rounds:
        result = subprocess.run([MUSTER, *TRAIN, "--trace=rounds"], stdout=rounds, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1 and "standard output" in result.stderr


def test_earlier_outputs_in_the_data_folder_are_replaced(muster):
    outputs = ["--save=images/rate-0.1", "--plot=images/curves.svg", "--trace=images/trace.json"]
    saved = []
    for rounds in 1, 2:
        result = muster("train", "--data=images", "--clients=2", "--model=softmax", f"--rounds={rounds}", *outputs)
        assert result.returncode == 0, result.stderr
        saved.append(Path("images/rate-0.1").read_bytes())
    assert saved[0] != saved[1]


@pytest.mark.parametrize("flag", ["--save", "--plot", "--trace"])
def test_a_replaced_file_keeps_its_links_and_permissions(muster, flag):
    Path("new").write_text("old")
    Path("new").chmod(0o640)
    assert muster(*TRAIN, flag, "dangling").returncode == 0
    assert Path("dangling").is_symlink() and Path("new").stat().st_size > 100
    assert Path("new").stat().st_mode & 0o777 == 0o640


def on_a_full_disk(*arguments, room):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    return subprocess.run([MUSTER, *arguments], preexec_fn=limit, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("flag", ["--save", "--plot", "--trace"])
def test_a_write_that_fails_leaves_the_earlier_file(flag):
    Path("new").write_text("old")
    before = files()
    result = on_a_full_disk(*TRAIN, flag, "new", room=200)
    assert result.returncode == 1 and "File too large" in result.stderr
    assert files() == before


def test_a_split_that_fails_or_is_killed_leaves_nothing_in_the_way(muster):
    split = ["split", "--data=data.npz", "--clients=10", "--out=out"]
    # The clients' files fit, and the driver's does not.
    result = on_a_full_disk(*split, room=4000)
    assert result.returncode == 1 and "test.npz" in result.stderr
    assert os.listdir("out") == []
    Path("out/.unfinished-split/worker-7").mkdir(parents=True)
    assert muster(*split).returncode == 0
    assert sorted(os.listdir("out")) == ["driver", "worker-0", "worker-1"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_still_saves_the_last_finished_round(muster, stop):
    command = [MUSTER, *TRAIN, "--rounds=1000000", "--save=stopped.npz", "--plot=stopped.svg", "--trace=trace.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        lines = [process.stdout.readline()]
        process.send_signal(stop)
        lines += process.stdout.readlines()
    assert process.returncode == -stop
    last = json.loads(lines[-1])["round"]
    assert muster(*TRAIN, f"--rounds={last}", "--save=whole.npz").returncode == 0
    assert Path("stopped.npz").read_bytes() == Path("whole.npz").read_bytes()
    losses = ElementTree.parse("stopped.svg").find("{http://www.w3.org/2000/svg}polyline")
    assert len(losses.get("points").split()) == last
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_a_signal_before_the_first_round_ends_the_run_at_once():
    os.mkfifo("pipe")
    Path("model.npz").write_text("old")
    with subprocess.Popen([MUSTER, "train", "--data=pipe", "--save=model.npz"]) as process, open("pipe", "w"):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert Path("model.npz").read_text() == "old"


def test_inspect_prints_a_checkpoints_round_and_settings(muster):
    assert muster(*TRAIN, "--learning-rate=0.25", "--checkpoint=run").returncode == 0
    lines = muster("inspect", "run/round-000001.checkpoint").stdout.splitlines()
    assert lines[0] == "checkpoint of round 1"
    assert {"  model softmax", "  learning-rate 0.25"} <= set(lines)
    assert muster("inspect", "run").stdout.startswith("checkpoint of round 2\n")
    os.truncate("run/round-000002.checkpoint", 100)
    result = muster("inspect", "run")
    assert result.returncode == 1 and "round-000002.checkpoint': its digest does not match" in result.stderr
