"""Shows histories and partitions. The plots need Matplotlib, and TensorBoard's files need TensorBoard.

A history is the list of dicts that training gives, or a `pandas.DataFrame` of it.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import math
import numbers
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from muster._examples import plain, source_of

__all__ = ["plot_partition", "plot_runs", "write_tensorboard"]

# Reports give these for their own round. On an axis that stands for progress, they are added up.
_COSTS = ("seconds", "bytes_up", "bytes_down")
_MOST_NAMED_TICKS = 20


def write_tensorboard(history: Any, to: Any) -> None:
    """Writes each number of each round as a scalar, with the round as its step.

    `to` is a folder, or a writer with `add_scalar` such as PyTorch's `SummaryWriter`, which stays open.
    """
    with contextlib.ExitStack() as stack:
        writer = to
        if isinstance(to, (str, os.PathLike)):
            writer = _library("tensorboard.summary").Writer(os.fspath(to))
            stack.callback(writer.close)
        for report in _reports(history):
            for name, value in report.items():
                if name != "round":
                    writer.add_scalar(name, value, int(report["round"]))


def plot_runs(runs: Any, y: str | None = None, *, x: str = "round", axes: Any = None) -> Any:
    """Draws a line for each run, and gives Matplotlib's axes. `axes.figure.savefig(path)` saves the plot.

    Args:
        runs: A dict of histories by name, or one history.
        y: The figure to show. By default, the first of "accuracy", "test_loss" and "loss" that every run has.
        x: Another figure, such as "epsilon". "seconds", "bytes_up" and "bytes_down" are added up over the rounds.
        axes: Where to draw. By default, a new figure.
    """
    named = runs if isinstance(runs, Mapping) else {"run": runs}
    if not named:
        raise ValueError("there are no runs to plot")
    reports = {name: _reports(history) for name, history in named.items()}
    if y is None:
        shared = set.intersection(*({key for report in run for key in report} for run in reports.values()))
        y = next((name for name in ("accuracy", "test_loss", "loss") if name in shared), "loss")
    curves = {name: _curve(name, run, x, y) for name, run in reports.items()}

    axes = _new_axes() if axes is None else axes
    lines = [axes.plot(*zip(*points), marker="." if len(points) < 30 else None)[0] for points in curves.values()]
    labels = [
        f"{name} (seeded noise)" if any(report.get("seeded_noise") for report in run) else str(name)
        for name, run in reports.items()
    ]
    axes.legend(lines, [_literal(label) for label in labels])
    axes.set(xlabel=_literal(f"{x} in all" if x in _COSTS else x), ylabel=_literal(y))
    if x == "round":
        axes.locator_params(axis="x", integer=True)
    return axes


def plot_partition(clients: Any, *, label: str | int | None = None, axes: Any = None) -> Any:
    """Draws how many examples of each label each client has, as a heat map, and gives Matplotlib's axes.

    Args:
        clients: A list or a dict of clients' data, as `muster.data.partition` gives it.
        label: The position or name of the labels' column. By default, the one that `partition` would take.
        axes: Where to draw. By default, a new figure.
    """
    named = clients if isinstance(clients, Mapping) else dict(enumerate(clients))
    counts = [_count_labels(data, label) for data in named.values()]
    labels = sorted(set().union(*counts))
    if not labels:
        raise ValueError("no client has an example")

    axes = _new_axes() if axes is None else axes
    table = np.array([[count[value] for count in counts] for value in labels])
    image = axes.imshow(table, aspect="auto", origin="lower", cmap="Blues", vmin=0, interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, label="examples")
    axes.set(xlabel="client", ylabel="label")
    _name_ticks(axes.xaxis, list(named), rotation=90 if isinstance(clients, Mapping) else 0)
    _name_ticks(axes.yaxis, labels, rotation=0)
    return axes


def _library(name: str) -> Any:
    package = name.partition(".")[0]
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"this needs {package}: pip install {package} ({error})", name=package) from error


def _new_axes() -> Any:
    return _library("matplotlib.pyplot").subplots(layout="constrained")[1]


def _literal(text: object) -> str:
    """Matplotlib would read what is between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def _reports(history: Any) -> list[dict[str, float]]:
    """Each round's numbers. NaN goes, because a DataFrame has it for a figure that a round lacks."""
    rows = history.to_dict("records") if hasattr(history, "to_dict") else history
    if isinstance(rows, Mapping):
        rows = [rows]
    if not all(isinstance(row, Mapping) and "round" in row for row in rows):
        raise TypeError("a history is a list of reports, each a dict with a 'round'; name several in a dict")
    return [
        {name: float(value) for name, value in row.items() if isinstance(value, numbers.Real) and not math.isnan(value)}
        for row in rows
    ]


def _curve(name: object, reports: Sequence[Mapping[str, float]], x: str, y: str) -> list[tuple[float, float]]:
    figures = dict.fromkeys(key for report in reports for key in report)
    for wanted in (x, y):
        if wanted not in figures:
            raise ValueError(f"the run {name!r} has no {wanted!r}; it has {list(figures)}")
    xs = [report.get(x, 0 if x in _COSTS else math.nan) for report in reports]
    positions = itertools.accumulate(xs) if x in _COSTS else xs
    return [(position, report[y]) for position, report in zip(positions, reports) if y in report]


def _count_labels(data: Any, label: str | int | None) -> Counter[Any]:
    if len(data) == 0:
        return Counter()
    source = source_of(data)
    values = np.asarray(plain(source.usual_labels() if label is None else source.column(source.find(label))))
    if values.size != source.rows:
        raise ValueError(f"the labels have the shape {values.shape}, and not one value for each example")
    if values.dtype.kind == "f" and not np.array_equal(values, np.round(values)):
        raise ValueError("the labels are not classes: they have fractions or NaN")
    return Counter(values.ravel().tolist())


def _name_ticks(axis: Any, names: Sequence[Any], rotation: int) -> None:
    positions = range(0, len(names), math.ceil(len(names) / _MOST_NAMED_TICKS))
    axis.set_ticks(positions, [_literal(names[i]) for i in positions], rotation=rotation)
