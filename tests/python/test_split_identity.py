"""Training on what `muster split` wrote: whose data it is, and what happens when it changes or holds NaN."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from processes import MUSTER

SAMPLES = Path(__file__).resolve().parents[1] / "learning"
TRAIN = ["train", "--json", "--model=softmax", "--data-on-workers", "--rounds=2"]
ONE = b"\x3f\x80\x00\x00"
NAN = b"\x7f\xc0\x00\x00"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def split(muster):
    def write(name, seed=0, workers=1, clients=4):
        x = np.random.default_rng(seed).normal(size=(50 * clients, 5))
        np.savez(f"{name}.npz", x=x, y=x[:, :3].argmax(1))
        flags = [f"--data={name}.npz", f"--workers={workers}", f"--clients={clients}", f"--out={name}"]
        assert muster("split", *flags).returncode == 0

    return write


@pytest.fixture
def pool(start_worker):
    """Starts a worker for each folder, and gives their addresses."""
    with contextlib.ExitStack() as stack:
        yield lambda *roots: [stack.enter_context(start_worker("--data-root", root)).address for root in roots]


def listed(addresses):
    return "--workers=" + ",".join(addresses)


def edit(root, client, number=ONE):
    """Replaces the client's last feature."""
    (path,) = Path(root).glob(f"*/{client}/x")
    path.write_bytes(path.read_bytes()[:-4] + number)


def rounds_of(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def refusal(result):
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("sizes", [(4, 4, 4), (4, 5, 6)], ids=["same paths", "other paths"])
def test_sites_that_each_ran_split_are_not_taken_for_copies(muster, split, pool, sizes):
    for seed, (name, clients) in enumerate(zip("abc", sizes, strict=True)):
        split(name, seed, clients=clients)
    addresses = pool("a/worker-0", "b/worker-0", "c/worker-0")
    message = refusal(muster(*TRAIN, "--data=a/driver", listed(addresses)))
    assert all(address in message for address in addresses)


def test_true_copies_train_as_one_does(muster, split, pool):
    split("a")
    split("b")
    alone = rounds_of(muster(*TRAIN, "--data=a/driver", "--data-root=a/worker-0"))
    both = rounds_of(muster(*TRAIN, "--data=a/driver", listed(pool("a/worker-0", "b/worker-0"))))
    assert both[-1]["weights_hash"] == alone[-1]["weights_hash"]


def test_data_of_another_split_is_refused(muster, split, pool):
    split("a", 0, workers=2)
    split("b", 1, workers=2)
    a0, b0, b1 = pool("a/worker-0", "b/worker-0", "b/worker-1")
    assert "one run of `muster split`" in refusal(muster(*TRAIN, "--data=a/driver", listed([a0, b1])))
    for data in ["--data=a/driver"], ["--data=a.npz", "--clients=4"]:
        assert "another run of `muster split`" in refusal(muster(*TRAIN, *data, listed([b0, b1])))
    rounds_of(muster(*TRAIN, "--data=b.npz", "--clients=4", listed([b0, b1])))


def test_a_resume_on_changed_files_is_refused(muster, split, pool):
    split("a", workers=2)
    train = [*TRAIN, "--data=a/driver", "--cohort=1", listed(pool("a/worker-0", "a/worker-1"))]
    straight = rounds_of(muster(*train, "--rounds=4"))
    rounds_of(muster(*train, "--checkpoint=run"))
    shutil.copytree("a/worker-1", "original")
    edit("a/worker-1", 3)
    message = refusal(muster(*train, "--checkpoint=run", "--rounds=4"))
    assert "changed since the checkpoint, in '4-clients-iid-seed-0/3'" in message
    shutil.copytree("original", "a/worker-1", dirs_exist_ok=True)
    resumed = rounds_of(muster(*train, "--checkpoint=run", "--rounds=4"))
    assert resumed[-1]["weights_hash"] == straight[-1]["weights_hash"]


def test_each_of_many_clients_is_identified(muster, split):
    split("a", clients=515)
    train = [*TRAIN, "--data=a/driver", "--data-root=a/worker-0", "--checkpoint=run"]
    assert "edited" not in muster(*train).stderr
    edit("a/worker-0", 513)
    assert refusal(muster(*train)).endswith("seed-0/513'")


def test_files_that_change_during_a_run_end_it(split):
    split("a")
    command = [MUSTER, *TRAIN, "--data=a/driver", "--data-root=a/worker-0", "--rounds=1000000"]
    shutil.copytree("a/worker-0", "edited")
    edit("edited", 2)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline()
        Path("edited/4-clients-iid-seed-0/2/x").replace("a/worker-0/4-clients-iid-seed-0/2/x")
        log = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "the files have changed" in log and "seed-0/2" in log


def test_missing_clients_are_checked_when_they_come_back(muster, split, pool):
    split("a", workers=2)
    first, second = pool("a/worker-0", "a/worker-1")
    train = [*TRAIN, "--data=a/driver", "--checkpoint=run", "--allow-missing-clients"]
    assert "2 of 4 clients" in muster(*train, listed([first])).stderr
    rounds_of(muster(*train, "--rounds=3", listed([first, second])))
    edit("a/worker-1", 2)
    assert "changed since the checkpoint" in refusal(muster(*train, "--rounds=4", listed([first, second])))


def test_a_client_with_nan_is_dropped_and_counted(muster, split):
    split("a")
    edit("a/worker-0", 1, NAN)
    train = [*TRAIN, "--data=a/driver", "--data-root=a/worker-0"]
    result = muster(*train, "--save=model.npz", "--checkpoint=run")
    assert [report["dropped"] for report in rounds_of(result)] == [1, 1]
    assert "edited after `muster split`, in '4-clients-iid-seed-0/1'" in result.stderr
    assert np.isfinite(np.load("model.npz")["weights/0/kernel"]).all()
    assert [report["dropped"] for report in rounds_of(muster(*train, "--checkpoint=run"))] == [1]
    train.remove("--json")
    assert muster(*train).stdout.count("  dropped 1") == 2


def test_a_round_without_a_finite_client_ends_the_run_and_loses_nothing(muster, split):
    split("a")
    edit("a/worker-0", 1, NAN)
    Path("model.npz").write_text("old")
    train = [*TRAIN, "--data=a/driver", "--data-root=a/worker-0", "--cohort=1", "--save=model.npz", "--checkpoint=run"]
    result = muster(*train, "--rounds=100")
    assert result.returncode == 1 and "no client is left" in result.stderr
    assert Path("model.npz").read_text() == "old"
    last = json.loads(result.stdout.splitlines()[-1])
    assert rounds_of(muster(*train, f"--rounds={last['round']}"))[-1]["weights_hash"] == last["weights_hash"]
    assert np.isfinite(np.load("model.npz")["weights/0/kernel"]).all()


@pytest.mark.parametrize(("sample", "accuracy"), [("split-format-1", 1), ("split-format-2", 0.75)])
def test_committed_splits_train_and_are_held_to_their_data(muster, sample, accuracy):
    shutil.copytree(SAMPLES / sample, "a")
    train = [*TRAIN, "--data=a/driver", "--data-root=a/worker-0", "--checkpoint=run"]
    result = muster(*train, "--rounds=30")
    assert rounds_of(result)[-1]["accuracy"] == accuracy and "edited" not in result.stderr
    edit("a/worker-0", 0)
    assert "changed since the checkpoint" in refusal(muster(*train, "--rounds=31"))


def on_workers(sample):
    return ["--data-on-workers", f"--data={SAMPLES / sample}/driver", f"--data-root={SAMPLES / sample}/worker-0"]


@pytest.mark.parametrize(
    ("sample", "flags"),
    [
        ("training-0.1/local", ["--data", SAMPLES / "training-0.1/table.csv", "--clients=2"]),
        ("training-0.1/on-workers", on_workers("split-format-1")),
        ("training-with-digests", on_workers("split-format-2")),
    ],
)
def test_committed_checkpoints_resume(muster, sample, flags):
    shutil.copytree(SAMPLES / sample, "run")
    train = ["train", "--json", "--model=softmax", "--algorithm=fedadam", "--rounds=5", *flags]
    resumed = rounds_of(muster(*train, "--checkpoint=run", "--save=resumed.npz"))
    assert [report["round"] for report in resumed] == [4, 5]
    # Beside each sample lie the weights of its run after five unbroken rounds.
    # The sample may come from a processor with other vector instructions.
    kernels = (np.load(name)["weights/0/kernel"] for name in ("resumed.npz", SAMPLES / f"{sample}-round-5.npz"))
    np.testing.assert_allclose(*kernels, rtol=0, atol=1e-5, equal_nan=False)
