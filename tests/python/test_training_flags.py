"""Each flag of `muster train` for the optimiser, the algorithm, privacy and experiments has its effect."""

import json
import re

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
Y = (X @ [1, -2, 0.5] > 0).astype(int)


@pytest.fixture
def train(muster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", x=X, y=Y)

    def run(flags, data="d.npz"):
        done = muster("train", "--json", "--model=softmax", "--rounds=3", f"--data={data}", *flags.split())
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    return run


def test_each_setting_gives_other_weights(train):
    adam, fedadam = "--optimizer=adam ", "--algorithm=fedadam "
    fedbuff, uneven = "--algorithm=fedbuff --cohort=4 --buffer-size=", "--partition=sizes:1 "
    settings = [
        *["", "--momentum=0.5", "--momentum=0.5 --nesterov", "--weight-decay=0.1", "--shuffle"],
        *["--clip-norm=0.1", "--clip-value=0.1", "--schedule=exponential:0.5"],
        *[adam + more for more in ("", "--beta1=0.5", "--beta2=0.5", "--optimizer-epsilon=0.1")],
        *[f"--optimizer={name}" for name in ("adamw", "rmsprop", "adagrad")],
        *[f"--algorithm={name}" for name in ("fedyogi", "fedadagrad", "scaffold")],
        *[
            fedadam,
            fedadam + "--no-bias-correction",
            fedbuff + "2",
            fedbuff + "3",
            fedbuff + "2 --speeds=" + "1,9," * 5,
        ],
        *[uneven, uneven + "--weighting=equal", uneven + "--algorithm=fednova"],
        *["--aggregator=median", "--aggregator=clipped:0.01,median", "--dropout-rate=0.5", "--attack=labels"],
        *["--attack=signs", "--attack=signs --attack-scale=2", "--attack=signs --attack-share=0.4"],
    ]
    by_hash = {train(flags)[0][-1]["weights_hash"]: flags for flags in settings}
    assert list(by_hash.values()) == settings


def test_a_cohort_is_a_count_or_a_share(train):
    sent = {cohort: train(f"--cohort={cohort}")[0][0]["bytes_up"] for cohort in ("1", "0.3", "1.0")}
    assert (sent["0.3"], sent["1.0"]) == (3 * sent["1"], 10 * sent["1"])


def test_a_run_stops_at_its_target(train):
    rounds, log = train("--rounds=100 --eval-every=1 --learning-rate=0.02 --target=accuracy>=0.9")
    assert [report["accuracy"] >= 0.9 for report in rounds] == [False] * (len(rounds) - 1) + [True]
    assert f"stopped after round {len(rounds)} of 100: the target is reached" in log


def test_local_layers_are_tested_at_the_clients(train):
    # Half of the sites have the opposite rule, so no shared model does better than chance.
    site = np.arange(400) % 4
    np.savez("sites.npz", x=X, y=Y ^ (site % 2), site=site)
    flags = "--model=mlp --partition=column:site --rounds=10 "
    shared = train(flags + "--client-test-share=0.2", "sites.npz")[0][-1]
    local = train(flags + "--local=2", "sites.npz")[0][-1]
    assert shared["client_accuracy_mean"] < 0.7 and local["client_accuracy_mean"] > 0.85 and "accuracy" not in local


def test_a_private_run_spends_its_budget_and_says_when_it_is_seeded(muster, train):
    rounds, _ = train("--epsilon=3 --cohort=5 --rounds=4")
    assert rounds[-1]["epsilon"] == pytest.approx(3, rel=0.01) and rounds[-1]["epsilon"] <= 3
    assert not {"loss", "dropped", "bytes_up", "peak_rss_mib", "seeded_noise"} & set(rounds[-1])
    rounds, log = train("--epsilon=3 --noise-multiplier=3 --rounds=100 --privacy-seed=1")
    assert 1 < len(rounds) < 100 and "the privacy budget is spent" in log
    assert all(report["seeded_noise"] for report in rounds)
    plain = muster("train", "--data=d.npz", "--rounds=2", "--noise-multiplier=3", "--privacy-seed=1", "--plot=p.svg")
    with open("p.svg") as plot:
        assert plain.stdout.count("seeded noise") == 2 and "seeded noise" in plot.read()


def test_a_private_run_learns_nothing_of_a_table_outside_the_accounting(train):
    def run(secret):
        rows = [f"{X[i, 0]:.3f},{'ab'[i % 3 > 0]},{i % 10},{'ny'[Y[i]]}\n" for i in range(len(Y))]
        with open("t.csv", "w") as table:
            table.write("x,kind,site,label\n" + "".join(rows) + secret)
        flags = "--client-column=site --noise-multiplier=1 --learning-rate=0 --privacy-seed=1 --save=w.npz"
        (*_, last), log = train(flags, "t.csv")
        with open("w.npz", "rb") as saved:
            return saved.read(), re.sub(r"\[.*?\] ", "", log), last["test_loss"]

    # At a rate of 0 no update depends on the data. Two sites are the public test set, and only they may matter.
    usual = run("")
    assert [run(f"900,rare,{site},odd\n") == usual for site in range(10)].count(True) == 8


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--optimizer=lion", "'lion'"),
        ("--optimizer=adam --momentum=0.9", "momentum"),
        ("--schedule=cosine", "cosine"),
        ("--weighting=size", "examples or equal"),
        ("--attack-share=0.5", "need --attack"),
        ("--attack=labels --regression", "labels that are classes"),
        ("--delta=1e-6", "multiplier"),
        ("--epsilon=1 --min-separation=2", "need --correlated-noise"),
        ("--epsilon=1 --trace=t.json", "would show the cohorts"),
        ("--epsilon=1 --test-share=0", "needs test rows"),
        ("--save=model.pt", "end the name in .safetensors"),
        ("--cohort=2.5", "a count from 1, or a share"),
        ("--image-size=8", "folder of PNG or JPEG"),
    ],
)
def test_a_mistake_is_named(muster, train, flags, cause):
    done = muster("train", "--data=d.npz", *flags.split())
    assert done.returncode == 1 and cause in done.stderr.splitlines()[-1] and not done.stdout
