"""Writes a model for programs that have no Python."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import torch

from muster import _core
from muster.torch._data import Batches, Layout
from muster.torch._errors import alternative
from muster.torch._model import Model, check_module
from muster.torch._step import Loss

# Most models need one trace for all sizes of batch. The others need one for each, and get them up to this size.
_USUAL_ROWS = 32


def save(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    loss: Loss,
    example: Any,
    metrics: Mapping[str, Loss] | None = None,
) -> None:
    """Writes the model with its weights, its loss and its metrics, for `muster train --model PATH` and for C++.

    `example` is one batch of real data. The file takes batches with its structure and any number of rows. If the
    model's code treats each number of rows apart, the file takes up to 32 rows, or as many as the example has.
    """
    check_module(model)
    layout = Layout()
    given = layout.examples(example, "the example")
    if given.rows == 0:
        raise ValueError("the example has no rows")
    rows = max(given.rows, _USUAL_ROWS)
    columns = [column[torch.arange(rows) % given.rows] for column in given.read(0, given.rows)]
    parts = [
        layout.examples(layout.batch([column[:count] for column in columns]), given.name)
        for count in range(1, rows + 1)
    ]

    batches = Batches(layout, parts, rows)
    with alternative("train it with muster.torch.train(..., eager=True), which needs no file"):
        traced = Model(model, loss, None, batches, open_ended=True)
        _, evaluate = traced.evaluation(metrics or {}, batches)
    _core.save_model(traced.native(evaluate), path)
