"""Histories in pandas, Matplotlib and TensorBoard."""

import matplotlib
import numpy as np
import pandas
import pytest
import torch
from federation import accuracy, make_clients, make_model, train
from manual import run_block
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import muster
from muster.results import plot_partition, plot_runs, write_tensorboard

matplotlib.use("agg")


@pytest.fixture(scope="module")
def runs():
    clients = make_clients()
    options = {"test": clients[3], "metrics": {"accuracy": accuracy}, "eval_every": 2}
    privacy = muster.privacy.Gaussian(clip=1, noise_multiplier=1, seed=0)
    return {
        "plain": train(make_model(), clients, 4, **options),
        "_$private$": train(make_model(), clients, 4, privacy=privacy, **options),
    }


def test_pandas_takes_a_history_as_it_is(runs):
    frame = pandas.DataFrame(runs["plain"])
    assert frame["round"].tolist() == [1, 2, 3, 4]
    assert frame["accuracy"].isna().tolist() == [True, False, True, False]


@pytest.mark.parametrize("form", [list, pandas.DataFrame])
def test_tensorboard_reads_back_every_number(runs, form, tmp_path):
    history = runs["_$private$"]
    write_tensorboard(form(history), tmp_path / "run")
    events = EventAccumulator(str(tmp_path / "run")).Reload()
    assert set(events.Tags()["tensors"]) == set(history[-1]) - {"round", "device", "weights_hash"}
    for name in "epsilon", "accuracy", "seeded_noise":
        found = {event.step: make_ndarray(event.tensor_proto).item() for event in events.Tensors(name)}
        assert found == pytest.approx({report["round"]: float(report[name]) for report in history if name in report})


def test_a_plot_has_a_line_for_each_run_and_states_seeded_noise(runs):
    axes = plot_runs(runs)
    assert axes.get_ylabel() == "accuracy"
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["plain", r"_\$private\$ (seeded noise)"]
    for line, history in zip(axes.lines, runs.values(), strict=True):
        assert line.get_xydata().tolist() == [[2, history[1]["accuracy"]], [4, history[3]["accuracy"]]]

    each = runs["plain"][0]["bytes_up"]
    assert list(plot_runs(runs["plain"], x="bytes_up").lines[0].get_xdata()) == [2 * each, 4 * each]
    with pytest.raises(ValueError, match=r"the run '_\$private\$' has no 'loss'; it has .*'epsilon'"):
        plot_runs(runs, "loss")
    with pytest.raises(TypeError, match="name several in a dict"):
        plot_runs(list(runs.values()))


def test_a_partition_shows_each_clients_labels():
    def client(*labels):
        return torch.zeros(len(labels), 2), torch.tensor(labels, dtype=torch.int64)

    clients = [client(5, 5, 9), client(), torch.utils.data.TensorDataset(*client(0, 9))]
    axes = plot_partition(clients)
    assert axes.images[0].get_array().tolist() == [[0, 0, 1], [2, 0, 0], [1, 0, 1]]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["0", "5", "9"]

    axes = plot_partition(
        {"north": {"kind": np.array(["b", "a", "b"])}, "south": {"kind": np.array(["b"])}}, label="kind"
    )
    assert axes.images[0].get_array().tolist() == [[1, 0], [2, 1]]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["north", "south"]
    with pytest.raises(ValueError, match="not classes"):
        plot_partition([(np.zeros((2, 2)), np.array([0.5, 1.0]))])


@pytest.mark.quick
def test_the_manual(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_block(
        "docs/guides/results.md", 1, muster=muster, plain=runs["plain"], robust=runs["plain"], clients=make_clients()
    )
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("runs.png", "labels.png"))
    assert len(list((tmp_path / "logs" / "median").glob("events.*"))) == 1
