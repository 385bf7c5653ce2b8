"""Stand-ins for the rows of sites, on which a model is traced, since the real ones never come here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import torch

from muster import _core
from muster._sites import Sites
from muster.torch._data import Batches, Examples, Layout, seeded

# A site's last batch may have any size. Most models need one trace for all, and the others get one for each of these.
_LISTED_SIZES = 1024


def _made_up(batch: _core.Type, rows: int) -> tuple[torch.Tensor, ...]:
    """Floats from 0 to 1, and the integers 0 and 1, which nearly any loss or embedding takes."""
    columns = []
    with seeded(0):
        for tensor in batch.elements:
            dtype, shape = getattr(torch, tensor.dtype), (rows, *cast("list[int]", tensor.shape)[1:])
            columns.append((torch.rand(shape) if dtype.is_floating_point else torch.randint(2, shape)).to(dtype))
    return tuple(columns)


def _of_each_size(layout: Layout, given: Examples, largest: int) -> list[Examples]:
    if given.rows == 0:
        raise ValueError(f"{given.name} has no rows")
    rows = min(given.rows, largest)
    columns = [column[torch.arange(largest) % rows] for column in given.read(0, rows)]
    sizes = sorted({*range(1, min(largest, _LISTED_SIZES) + 1), largest})
    return [layout.examples(layout.batch([column[:size] for column in columns]), given.name) for size in sizes]


def agree(
    sites: Sites, layout: Layout, example: Any, batch_size: int, tests: bool, options: Mapping[str, Any]
) -> tuple[_core.SiteClients, list[Examples]]:
    """Has the sites make batches like the example, which may be None. Also gives a stand-in for each size of batch."""
    largest = max(min(batch_size, max(sites.wait().values())), 1)
    if example is None:
        clients = sites._agree(None, tests=tests, checkpoint=options.get("checkpoint"))
        name = "made-up rows in the form of the sites' (the argument `example` chooses another form)"
        return clients, _of_each_size(layout, layout.examples(_made_up(clients.batch, largest), name), largest)
    stand_ins = _of_each_size(layout, layout.examples(example, "the example"), largest)
    batch = Batches(layout, stand_ins, largest).type()
    return sites._agree(batch, tests=tests, checkpoint=options.get("checkpoint")), stand_ins
